//! How a line for permits spares the store while a crowd of other services' callers waits too.
//! The price is exact order, and an exact count of the waiters.

use std::time::Duration;

use crate::core::records::{Claim, ClaimState, HEARTBEAT, Lane, TicketId, Wait};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

/// More waiting callers of other services than this are a crowd.
pub const CROWD: usize = 256;

/// How long the first renewal waits, in case a release makes it needless.
const RENEWAL_DELAY: Duration = Duration::from_millis(200);

/// A turn is one such part of the permits, so that it takes a small part of a body's time.
const TURNS_AT_ONCE: usize = 8;

/// The most by which a turn moves a waiter up.
const SAME_TURN: Duration = Duration::from_millis(100);

impl Core {
    pub(in crate::core) fn is_in_a_crowd(&self, claim: &Claim) -> bool {
        matches!(claim.mode(), Mode::Permits(_))
            && self.lanes[claim.lane()].queue().is_some_and(|it| it.rivals > self.settings.crowd)
    }

    pub(super) fn waits_in_a_crowd(&self, lane: &Lane) -> bool {
        lane.waiting().next().is_some_and(|first| self.is_in_a_crowd(&self.claims[first]))
    }

    fn is_far_behind(&self, claim: &Claim) -> bool {
        let queue = self.lanes[claim.lane()].queue();
        queue.zip(claim.wait()).is_some_and(|(it, wait)| wait.arrived - it.first_rival > HEARTBEAT)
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

    /// The waiters of a turn that came at about the same time queue side by side. So permits that
    /// are released together go to one service, and come back in one request.
    pub(super) fn join_turn(&mut self, id: ClaimId) {
        let claim = &self.claims[id];
        let first = self.lanes[claim.lane()].waiting().next().map(|first| &self.claims[first]);
        if claim.ticket().is_none()
            && self.is_in_a_crowd(claim)
            && let Some(&Wait { arrived, .. }) = first.and_then(Claim::wait)
            && claim.wait().is_some_and(|wait| wait.arrived <= arrived + SAME_TURN)
        {
            self.claims[id].backdate(arrived);
        }
    }

    /// Whether the store has lately shown a crowd ahead of a waiter. Its last try would be in vain, and
    /// when a fleet's callers time out together, their tries would hold up every hand-over.
    pub(super) fn has_met_a_crowd(&self, claim: &Claim, now: Time) -> bool {
        let lane = &self.lanes[claim.lane()];
        let since = claim.wait().map(|wait| wait.arrived.max(now - HEARTBEAT));
        self.is_in_a_crowd(claim)
            && lane.last_failure().is_none()
            && !claim.terms().fail_open
            && lane.queue().zip(since).is_some_and(|(queue, since)| queue.asked >= since)
    }

    /// When a short lease is first renewed, in a crowd. A brief body then costs no renewal.
    pub(super) fn first_renewal_in_a_crowd(&self, claim: &Claim, now: Time) -> Option<Time> {
        let left = self.holding(claim).filter(|_| self.is_in_a_crowd(claim))?.valid_until() - now;
        Some(now + RENEWAL_DELAY.min(left / 6))
    }

    /// A waiter has left its line. In a crowd, its ticket goes to a later caller with no request.
    /// Otherwise a fleet would keep the store busy with callers that never get the key.
    pub(super) fn pass_place_on(&mut self, id: ClaimId) -> bool {
        let Some((heir, ticket)) = self.heir_to_place(&self.claims[id]) else { return false };
        self.tickets[ticket].pass_to(heir);
        self.claims[heir].give_ticket(ticket);
        true
    }

    fn heir_to_place(&self, claim: &Claim) -> Option<(ClaimId, TicketId)> {
        let ClaimState::Waiting(wait, Some(ticket)) = *claim.state() else { return None };
        if !self.is_in_a_crowd(claim) || self.tickets[ticket].holding().is_some() {
            return None;
        }
        let asks_the_same = |id: &ClaimId| {
            let heir = &self.claims[*id];
            let [theirs, ours] = [heir, claim].map(Claim::terms);
            (theirs.ttl, theirs.min_hold, &*theirs.desc) == (ours.ttl, ours.min_hold, &*ours.desc)
                && heir.wait().is_some_and(|theirs| theirs.last_key == wait.last_key)
        };
        let waiting = self.lanes[claim.lane()].waiting();
        let mut alike = waiting.take_while(|id| self.claims[*id].mode() == claim.mode());
        let heir = alike.find(|id| self.claims[*id].ticket().is_none()).filter(asks_the_same)?;
        Some((heir, ticket))
    }
}
