//! When a lane next talks to the store, and what it says.

use std::time::Duration;

use smallvec::SmallVec;

use super::admission::LAZY_WRITE;
use super::claim::Phase;
use super::ticket::{Stage, Trace};
use super::{ClaimId, Core, LaneId, Standing, TicketId};
use crate::model::{Mode, Time};
use crate::store::{Request, Step};

/// The most waiters of one lane that have tickets. The rest get theirs as the line moves up,
/// and their age puts them in their rightful place in the store's queue.
const WINDOW: usize = 64;

/// The most readers and permit holders that try in one request, during which Redis does nothing else.
const TRIES: usize = 256;

/// How soon the store hears that the number of waiters has changed.
const COUNT_DELAY: Duration = Duration::from_millis(50);

/// How many lanes have a request at each stage.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub ready: usize,
    pub in_flight: usize,
}

impl Core {
    pub fn traffic(&self) -> Traffic {
        Traffic { ready: self.ready.len(), in_flight: self.in_flight }
    }

    /// The next request to send. Its result must come back through [`on_reply`](Self::on_reply).
    pub fn next_request(&mut self, now: Time) -> Option<(LaneId, Request)> {
        while let Some(id) = self.ready.pop_front() {
            let Some(lane) = self.lanes.get_mut(id) else { continue };
            lane.ready = false;
            if self.next_send(id, now) <= now {
                return Some((id, self.compose(id, now)));
            }
            self.advance(id, now);
        }
        None
    }

    pub fn is_impatient(&self, id: LaneId) -> bool {
        self.lanes[id].line.as_ref().is_some_and(|line| line.fail_open > 0)
    }

    pub(super) fn next_send(&self, id: LaneId, now: Time) -> Time {
        let lane = &self.lanes[id];
        if lane.in_flight || lane.is_nested() {
            return Time::NEVER;
        }
        let dues = lane.tickets.iter().map(|ticket| self.due(*ticket));
        let mut at = dues.min().unwrap_or(Time::NEVER);
        if let Some(line) = &lane.line {
            at = at.min(self.window_due(id));
            if line.unasked && !line.trying.is_empty() || line.orphan.is_some() {
                at = now;
            }
            let queued = lane.waiting().next().is_some_and(|id| self.is_asking(id));
            if queued && line.reported != line.waiting.len() {
                at = at.min(lane.last_sent + COUNT_DELAY);
            }
        }
        lane.trouble.as_ref().map_or(at, |trouble| at.max(trouble.retry_at))
    }

    fn is_asking(&self, id: ClaimId) -> bool {
        self.claims[id].ticket.is_some() && self.tenure_of(id).is_none()
    }

    fn due(&self, id: TicketId) -> Time {
        let ticket = &self.tickets[id];
        let given_up = ticket.claim.is_some_and(|id| self.claims[id].standing != Standing::Held);
        if given_up { Time::NEVER } else { ticket.due }
    }

    /// The waiters that the store could admit before it hears from this lane again, and the
    /// first one that it could not.
    fn window(&self, id: LaneId) -> impl Iterator<Item = ClaimId> {
        let mut full = false;
        self.lanes[id].waiting().take(WINDOW).zip(1..).map_while(move |(id, count)| {
            let last = count >= self.claims[id].terms.mode.capacity();
            (!std::mem::replace(&mut full, last)).then_some(id)
        })
    }

    fn first_without_ticket(&self, id: LaneId) -> Option<ClaimId> {
        self.window(id).find(|id| self.claims[*id].ticket.is_none())
    }

    /// When the waiters in the window should all have tickets.
    fn window_due(&self, id: LaneId) -> Time {
        let Some(waiter) = self.first_without_ticket(id) else {
            return Time::NEVER;
        };
        let arrived = self.claims[waiter].arrived();
        // Nobody can overtake while this service holds the key alone, and a quick holder will
        // pass its ticket on or send the waiter's along with its release.
        let &[holder] = &self.lanes[id].holders[..] else { return arrived };
        let claim = &self.claims[holder];
        match (self.tenure_of(holder), claim.terms.mode, claim.standing) {
            (Some(_), Mode::Exclusive, Standing::Held) => match claim.phase {
                Phase::Started { since, .. } => since.max(arrived) + LAZY_WRITE,
                _ if claim.is_firm() => Time::NEVER,
                _ => arrived + LAZY_WRITE,
            },
            _ => arrived,
        }
    }

    fn compose(&mut self, id: LaneId, now: Time) -> Request {
        if self.window_due(id) <= now {
            while let Some(claim) = self.first_without_ticket(id) {
                self.issue_ticket(claim, now);
            }
        }
        self.ask_for_tries(id, now);

        // The last queued ticket also counts the waiters that have none.
        let queued = self.window(id).filter(|id| self.is_asking(*id));
        let (queued, last) =
            queued.fold((0, None), |(count, _), claim| (count + 1, self.claims[claim].ticket));
        let lane = &mut self.lanes[id];
        let waiters = lane.waiters();
        let mut request =
            Request { key: lane.key.name.clone(), steps: SmallVec::new(), contended: false };
        let mut claims = lane.holders.len();
        if let Some(line) = &mut lane.line {
            claims += waiters + line.trying.len();
            line.reported = waiters;
            if let Some(ticket) = line.orphan.take() {
                request.steps.push(Step::Release { ticket, min_hold_left: Duration::ZERO });
            }
        }
        request.contended = lane.contended || lane.grouped || claims > 1;
        (lane.in_flight, lane.last_sent) = (true, now);
        self.in_flight += 1;

        for index in 0..self.lanes[id].tickets.len() {
            let ticket = self.lanes[id].tickets[index];
            let behind = if last == Some(ticket) { waiters - queued } else { 0 };
            if let Some(step) = self.step_for(ticket, behind, now) {
                request.steps.push(step);
            }
        }
        request
    }

    /// One answer serves all the exclusive callers that only try: at most one of them can win.
    fn ask_for_tries(&mut self, lane: LaneId, now: Time) {
        let line = self.lanes[lane].line.as_mut();
        let Some(line) = line.filter(|line| !line.trying.is_empty()) else { return };
        line.unasked = false;
        let (mut represented, mut room) = (false, TRIES);
        for id in self.lanes[lane].trying().collect::<Vec<_>>() {
            let claim = &mut self.claims[id];
            if room == 0 && claim.ticket.is_none() {
                self.lanes[lane].line.iter_mut().for_each(|line| line.unasked = true);
                continue;
            }
            if let Phase::Trying { asked, .. } = &mut claim.phase {
                *asked = true;
            }
            if claim.terms.mode != Mode::Exclusive || !std::mem::replace(&mut represented, true) {
                room = room.saturating_sub(1);
                self.issue_ticket(id, now);
            }
        }
    }

    fn step_for(&mut self, id: TicketId, behind: usize, now: Time) -> Option<Step> {
        let due = self.due(id);
        let ticket = &mut self.tickets[id];
        if let Stage::Closing(closing) = &ticket.stage {
            return Some(Step::Release {
                ticket: ticket.number,
                min_hold_left: closing.keep_until - now,
            });
        }
        let claim = &self.claims[ticket.claim?];
        if let Stage::Holding(tenure) = &mut ticket.stage {
            let committed = match claim.phase {
                Phase::Offered => claim.needs_pledge(),
                _ => !claim.is_pending(),
            };
            let lease = if committed { claim.full_lease(now) } else { claim.short_lease() };
            // Holders of one key share its value, so they had better renew together.
            let early = if claim.terms.mode == Mode::Exclusive {
                Duration::ZERO
            } else {
                claim.terms.ttl / 6
            };
            let number = ticket.number;
            return (due <= now + early).then(|| {
                // The reply sets the next renewal; anything sooner is asked for in the meantime.
                ticket.due = Time::NEVER;
                let desc = std::mem::take(&mut tenure.passed_on).then(|| claim.terms.desc.clone());
                Step::Renew { ticket: number, lease, desc }
            });
        }
        if ticket.trace == Trace::None {
            ticket.trace = Trace::InFlight;
        }
        Some(Step::Acquire {
            ticket: ticket.number,
            mode: claim.terms.mode,
            lease: if claim.is_firm() { claim.full_lease(now) } else { claim.short_lease() },
            age: now - claim.arrived(),
            waiters: if matches!(claim.phase, Phase::Waiting(_)) { 1 + behind } else { 0 },
            desc: claim.terms.desc.clone(),
        })
    }
}
