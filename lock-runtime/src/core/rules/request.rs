//! When a lane's tickets next need the store, and what it says for them.

use std::time::Duration;

use smallvec::SmallVec;

use super::head::LONGEST_HEAD;
use crate::core::Core;
use crate::core::records::{Lane, Need, TicketId};
use crate::model::{Mode, Time};
use crate::store::{LaneId, Request, ReservationStep, Step};

/// The most tickets in one request, during which the store does nothing else.
pub(super) const STEPS: usize = 256;

/// How soon the store hears that the number of waiters has changed. Where many wait, there is more
/// time for each of them, and the next heartbeat may come first.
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
        lane.after_backoff(wanted.max(lane.gathers_until()))
    }

    fn recount_due(&self, lane: &Lane) -> Time {
        let Some(queue) = lane.queue().filter(|queue| queue.is_contended) else {
            return Time::NEVER;
        };
        let each = COUNT_DELAY_EACH * u32::try_from(queue.rivals).unwrap_or(u32::MAX);
        self.asking(lane).next().map_or(Time::NEVER, |_| lane.last_sent() + each.max(COUNT_DELAY))
    }

    /// Whether the next request would only keep the lane's entries in the queue up to date.
    pub(super) fn needs_only_upkeep(&self, lane: &Lane, now: Time) -> bool {
        lane.line().is_none_or(|line| !line.has_question())
            && lane.due().all(|id| self.tickets[id].need() != Need::Answer)
            && self.head_due(lane) > now
    }

    /// The lane's one waiting ticket, if the store's entry for it needs no change.
    fn only_stays(&self, lane: &Lane, now: Time) -> Option<TicketId> {
        let is_unchanged = lane.line()?.is_count_reported() && self.needs_only_upkeep(lane, now);
        let ticket = lane.due().next().filter(|_| is_unchanged && lane.due_count() == 1)?;
        let counts_all = self.tickets[ticket].queued_callers() == Some(lane.waiters());
        (self.tickets[ticket].need() == Need::Stay && counts_all && self.asking(lane).eq([ticket]))
            .then_some(ticket)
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
        Request { key: lane.key().name.clone(), steps, contended }
    }

    /// Lists the head's tickets that belong in this request. Returns the last one, and the number
    /// of callers that it stands for: its own, and all those that have no ticket.
    fn list_head(&mut self, id: LaneId, now: Time) -> Option<(TicketId, usize)> {
        let lane = &self.lanes[id];
        let is_in_a_crowd = self.waits_in_a_crowd(lane);
        if self.head_due(lane) <= now || is_in_a_crowd {
            for claim in Vec::from_iter(self.head(&self.lanes[id]).map(|(id, _)| id)) {
                self.join_turn(claim);
                self.issue_ticket(claim);
            }
        }
        let asking = SmallVec::<[_; 4]>::from_iter(self.asking(&self.lanes[id]));
        let ((&last, others), lane) = (asking.split_last()?, &mut self.lanes[id]);
        // Heartbeats go together, and a release may let the first waiters in on the spot.
        let mut tickets = asking.iter().map(|id| &self.tickets[*id]);
        let heartbeat =
            tickets.any(|ticket| ticket.queued_callers().is_some() && ticket.due() <= now);
        let releases =
            lane.due().take(LONGEST_HEAD).filter(|id| self.tickets[*id].claim().is_none()).count();
        // In a crowd, only a heartbeat is worth the writing of an entry that is there already.
        let may_rewrite = heartbeat || !is_in_a_crowd;
        let counted = |id: &TicketId| self.tickets[*id].queued_callers().filter(|_| !may_rewrite);
        let in_others: usize = others.iter().map(|id| counted(id).unwrap_or(1)).sum();
        let last_count = lane.waiters().saturating_sub(in_others).max(1);
        for (place, &id) in asking.iter().enumerate() {
            let callers = if id == last { last_count } else { 1 };
            let queued = self.tickets[id].queued_callers();
            let is_wanted = heartbeat || place < releases || queued != Some(callers);
            if queued.is_none() || may_rewrite && is_wanted {
                lane.mark_due(self.tickets[id].number(), id);
            }
        }
        Some((last, last_count))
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
