//! How a line for permits spares the store while a crowd of other services' callers waits too.
//! The price is exact order, and an exact count of the waiters.

use std::time::Duration;

use crate::core::records::{Claim, ClaimState, HEARTBEAT, Lane, TicketId};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

/// How long a step may wait for a request that goes anyway.
pub(super) const CROWD_DELAY: Duration = Duration::from_millis(200);

impl Core {
    pub(super) fn is_in_a_crowd(&self, claim: &Claim) -> bool {
        matches!(claim.mode(), Mode::Permits(_))
            && self.lanes[claim.lane()].queue().is_some_and(|it| it.rivals > self.settings.crowd)
    }

    pub(in crate::core) fn waits_in_a_crowd(&self, lane: &Lane) -> bool {
        lane.waiting().next().is_some_and(|first| self.is_in_a_crowd(&self.claims[first]))
    }

    /// Whether `count` tickets will do, of which `last` has the last. A service may double the permits
    /// that it holds in each round trip. One ticket keeps the place of callers that are far behind.
    pub(super) fn has_enough_in_a_crowd(&self, last: &Claim, count: usize) -> bool {
        let lane = &self.lanes[last.lane()];
        let behind = lane.queue().zip(last.wait()).map(|(it, wait)| wait.arrived - it.first_rival);
        self.is_in_a_crowd(last) && (count > lane.admitted.len() || behind > Some(HEARTBEAT))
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
        Some(now + CROWD_DELAY.min(left / 6))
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
