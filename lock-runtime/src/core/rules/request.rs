//! When a lane's tickets next need the store, and what it says for them.

use std::time::Duration;

use smallvec::SmallVec;

use super::head::LONGEST_HEAD;
use crate::core::Core;
use crate::core::records::{Lane, TicketId};
use crate::model::{Mode, Time};
use crate::store::{LaneId, Request, ReservationStep, Step};

/// The most tickets in one request, during which the store does nothing else: a few milliseconds.
pub(super) const STEPS: usize = 256;

/// How soon the store hears that the number of waiters has changed, which is quick enough for an
/// operator's eye. Where many wait there is more time for each, so that a fleet sends at most 500
/// recounts a second for one key.
const COUNT_DELAY: Duration = Duration::from_millis(50);
const COUNT_DELAY_EACH: Duration = Duration::from_millis(2);

impl Core {
    pub(in crate::core) fn tickets_due(&self, id: LaneId, now: Time) -> Time {
        let lane = &self.lanes[id];
        let wanted = match lane.line() {
            _ if lane.is_in_flight() || lane.is_nested() => Time::NEVER,
            _ if lane.due_count() > 0 => now,
            None => Time::NEVER,
            Some(line) if line.has_question() => now,
            Some(line) if line.is_count_reported() => self.head_due(lane),
            Some(_) => self.head_due(lane).min(self.recount_due(lane)),
        };
        lane.after_backoff(wanted)
    }

    fn recount_due(&self, lane: &Lane) -> Time {
        let Some(queue) = lane.queue().filter(|queue| queue.is_contended) else {
            return Time::NEVER;
        };
        let each = COUNT_DELAY_EACH * u32::try_from(queue.rivals).unwrap_or(u32::MAX);
        self.asking(lane).next().map_or(Time::NEVER, |_| lane.last_sent() + each.max(COUNT_DELAY))
    }

    /// The lane's one waiting ticket, if the store's entry for it needs no change.
    fn only_stays(&self, lane: &Lane, now: Time) -> Option<TicketId> {
        let id = lane.due().next().filter(|id| self.tickets[*id].may_stay())?;
        let line = lane.line().filter(|line| line.is_count_reported() && !line.has_question())?;
        let is_unchanged =
            self.tickets[id].queued_callers() == Some(line.waiters()) && self.head_due(lane) > now;
        (is_unchanged && lane.due_count() == 1 && self.asking(lane).eq([id])).then_some(id)
    }

    pub(super) fn compose(&mut self, id: LaneId, now: Time) -> Request {
        if let Some(ticket) = self.only_stays(&self.lanes[id], now) {
            let (lane, number) = (&mut self.lanes[id], self.tickets[ticket].number());
            lane.unmark_due(number);
            return Request::single(lane.key().name.clone(), Step::Stay(number));
        }
        let mut steps = SmallVec::<[Step; 1]>::new();
        let mut last_waiter = None;
        if self.lanes[id].line().is_some() {
            last_waiter = self.list_head(id, now);
            self.list_tries(id);
            let unknown_ticket = self.lanes[id].line_mut().on_request();
            if let Some(ticket) = unknown_ticket {
                steps.push(Step::Reservation(ReservationStep::GiveBack { ticket, voucher: None }));
            }
        }
        let (lane, mut is_plain) = (&mut self.lanes[id], true);
        for _ in 0..STEPS {
            let Some(id) = lane.due().next() else { break };
            let ticket = &mut self.tickets[id];
            let callers = last_waiter.filter(|(last, _)| *last == id).map_or(1, |(_, count)| count);
            let claim = ticket.claim().map(|id| &self.claims[id]);
            steps.push(ticket.send(claim, callers, now));
            is_plain &= ticket.is_plain();
            lane.unmark_due(ticket.number());
            // After a fault, tries may fill the request before `list_tries` has counted any.
            if let Some(claim) = claim.filter(|claim| claim.is_pending()) {
                lane.line_mut().mark_asked(claim.serial());
            }
        }
        // Waiters that the store has not heard of are no reason to look at its queue.
        let renews = matches!(steps[..], [Step::Renew { .. }]);
        let contended = lane.has_rivals() || !is_plain || !renews && lane.claims() > 1;
        Request { key: lane.key().name.clone(), steps, contended, holds: Vec::new() }
    }

    /// Lists the head's tickets that belong in this request. Returns the last one, and the number
    /// of callers that it stands for: its own, and all those that have no ticket.
    fn list_head(&mut self, id: LaneId, now: Time) -> Option<(TicketId, usize)> {
        if self.head_due(&self.lanes[id]) <= now {
            for claim in Vec::from_iter(self.head(&self.lanes[id]).map(|(id, _)| id)) {
                self.issue_ticket(claim);
            }
        }
        let asking = SmallVec::<[_; 4]>::from_iter(self.asking(&self.lanes[id]));
        let (&last, others) = asking.split_last()?;
        let last_count = self.lanes[id].waiters() - others.len();
        let asking_anyway = self.asking_anyway(&self.lanes[id], &asking, now);
        for (place, &ticket) in asking.iter().enumerate() {
            let callers = if ticket == last { last_count } else { 1 };
            if place < asking_anyway || self.tickets[ticket].queued_callers() != Some(callers) {
                self.lanes[id].mark_due(self.tickets[ticket].number(), ticket);
            }
        }
        Some((last, last_count))
    }

    /// How many of the head's first tickets go in this request even if their entries are right.
    fn asking_anyway(&self, lane: &Lane, asking: &[TicketId], now: Time) -> usize {
        let mut tickets = asking.iter().map(|id| &self.tickets[*id]);
        // Heartbeats go together.
        if tickets.any(|ticket| ticket.queued_callers().is_some() && ticket.due() <= now) {
            return asking.len();
        }
        // Each release may let a waiter in on the spot.
        lane.due().take(LONGEST_HEAD).filter(|id| self.tickets[*id].claim().is_none()).count()
    }

    /// One answer serves all the exclusive callers that only try: at most one of them can win.
    fn list_tries(&mut self, lane: LaneId) {
        let room = STEPS.saturating_sub(self.lanes[lane].due_count());
        let (mut askers, mut count, mut represented) = (SmallVec::<[_; 4]>::new(), 0, false);
        for id in self.lanes[lane].line_mut().unasked() {
            if askers.len() == room {
                break;
            }
            let claim = &self.claims[id];
            let shares = claim.mode() == Mode::Exclusive
                && claim.voucher().is_none()
                && std::mem::replace(&mut represented, true);
            if !shares || claim.ticket().is_some() {
                askers.push(id);
            }
            count += 1;
        }
        self.lanes[lane].line_mut().mark_first_asked(count);
        for id in askers {
            let ticket = self.issue_ticket(id);
            self.lanes[lane].mark_due(self.tickets[ticket].number(), ticket);
        }
    }
}
