//! Where a line's waiters queue in a crowd. Services take turns, and the price is exact order.

use std::time::Duration;

use crate::core::records::{Claim, ClaimState, HEARTBEAT, Wait};
use crate::core::{ClaimId, Core};
use crate::model::Time;
use crate::store::LaneId;

/// A turn is one such part of the permits, so that it takes a small part of a body's time.
const TURNS_AT_ONCE: usize = 8;

/// Waiters that came this soon after the first of a turn share its place.
const SAME_TURN: Duration = Duration::from_millis(100);

/// How long a place is kept for a service whose last waiter has given up, in case it tries again.
const PLACE_KEPT: Duration = Duration::from_millis(500);

impl Core {
    /// Where a waiter would queue with the others of its line's turn.
    fn place_in_turn(&self, claim: &Claim) -> Option<Time> {
        let (lane, own) = (&self.lanes[claim.lane()], claim.wait()?);
        let first = self.claims[lane.waiting().next()?].wait()?;
        let joins_first = first.place < first.arrived || own.arrived <= first.arrived + SAME_TURN;
        lane.left_place().or(Some(if joins_first { first.place } else { own.place }))
    }

    fn is_far_behind(&self, claim: &Claim) -> bool {
        let (queue, place) = (self.lanes[claim.lane()].queue(), self.place_in_turn(claim));
        queue.zip(place).is_some_and(|(queue, place)| place - queue.first_rival > HEARTBEAT)
    }

    /// Whether `next` goes without a ticket, after `count` waiters of which `last` is the last.
    /// One ticket keeps a line's place. While its service holds a permit, it takes a turn instead:
    /// tickets for several waiters at once, and no more until those are used.
    pub(super) fn misses_the_turn(&self, last: &Claim, next: ClaimId, count: usize) -> bool {
        self.is_in_a_crowd(last)
            // A ticket that has been given stays in the head, so that all share a heartbeat.
            && self.claims[next].ticket().is_none()
            && (last.ticket().is_some()
                || self.lanes[last.lane()].admitted.len() == 0
                || count > last.mode().capacity().div_ceil(TURNS_AT_ONCE)
                || self.is_far_behind(&self.claims[next]))
    }

    /// The waiters of a turn queue side by side. So permits that are released together go to one
    /// service, and come back in one request.
    pub(super) fn join_turn(&mut self, id: ClaimId) {
        let claim = &self.claims[id];
        if claim.ticket().is_none()
            && self.is_in_a_crowd(claim)
            && let Some(place) = self.place_in_turn(claim)
        {
            self.claims[id].move_up(place);
        }
    }

    /// The lane has been served, so the place that it kept is good for one more turn. Without
    /// that turn, a fleet's timeouts would scatter the permits, one to a service.
    pub(super) fn use_left_place(&mut self, lane: LaneId) {
        let is_without_ticket = |id: &ClaimId| self.claims[*id].ticket().is_none();
        if let Some(place) = self.lanes[lane].take_left_place()
            && let Some(next) = { self.lanes[lane].waiting().find(is_without_ticket) }
            && self.is_in_a_crowd(&self.claims[next])
        {
            self.claims[next].move_up(place);
        }
    }

    /// A waiter has left its line. In a crowd, its ticket goes to a later caller with no request.
    /// Otherwise a fleet would keep the store busy with callers that never get the key.
    pub(super) fn pass_place_on(&mut self, id: ClaimId, now: Time) -> bool {
        let claim = &self.claims[id];
        let ClaimState::Waiting(wait, Some(ticket)) = *claim.state() else { return false };
        if !self.is_in_a_crowd(claim) || self.tickets[ticket].holding().is_some() {
            return false;
        }
        // Not where it had moved up to, or a service could stay at the front for good.
        self.lanes[claim.lane()].keep_place(wait.arrived, now + PLACE_KEPT);
        let Some(heir) = self.heir_to_ticket(claim, &wait) else { return false };
        self.tickets[ticket].pass_to(heir);
        self.claims[heir].give_ticket(ticket);
        true
    }

    fn heir_to_ticket(&self, claim: &Claim, wait: &Wait) -> Option<ClaimId> {
        let asks_the_same = |id: &ClaimId| {
            let heir = &self.claims[*id];
            let [theirs, ours] = [heir, claim].map(Claim::terms);
            (theirs.ttl, theirs.min_hold, &*theirs.desc) == (ours.ttl, ours.min_hold, &*ours.desc)
                && heir.wait().is_some_and(|theirs| theirs.last_key == wait.last_key)
        };
        let waiting = self.lanes[claim.lane()].waiting();
        let mut alike = waiting.take_while(|id| self.claims[*id].mode() == claim.mode());
        alike.find(|id| self.claims[*id].ticket().is_none()).filter(asks_the_same)
    }
}
