//! The requests that a line for permits spares the store while a crowd waits. The price is an
//! exact count of the waiters.

use std::time::Duration;

use crate::core::records::{Claim, HEARTBEAT, Lane};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

/// More waiting callers than this are a crowd, unless they are all in one service.
pub const CROWD: usize = 256;

/// How long the first renewal waits, in case a release makes it needless.
const RENEWAL_DELAY: Duration = Duration::from_millis(200);

/// Bodies that begin or end this close to each other do so together.
const TOGETHER: Duration = Duration::from_millis(1);

impl Core {
    /// Whether a reply that counts `waiters`, `rivals` among them, shows a crowd. The lane's own
    /// callers count too, or the largest service would not keep places as the rest do.
    pub(super) fn sees_a_crowd(&self, lane: &Lane, waiters: usize, rivals: usize) -> bool {
        let crowd = self.settings.crowd;
        let are_many = if lane.queue().is_some_and(|queue| queue.is_crowd) {
            // Between its turns, the store does not count the lane's callers.
            rivals + lane.waiters() > crowd
        } else {
            // Its own callers that have left since the request look like rivals.
            waiters > crowd.max(lane.line().map_or(0, |line| line.reported()))
        };
        are_many && rivals > 0
    }

    pub(in crate::core) fn is_in_a_crowd(&self, claim: &Claim) -> bool {
        matches!(claim.mode(), Mode::Permits(_))
            && self.lanes[claim.lane()].queue().is_some_and(|queue| queue.is_crowd)
    }

    pub(super) fn waits_in_a_crowd(&self, lane: &Lane) -> bool {
        lane.waiting().next().is_some_and(|first| self.is_in_a_crowd(&self.claims[first]))
    }

    /// A body has ended. Those that began with it mostly end with it too, so their releases wait
    /// for each other. Otherwise the first would go alone, and a turn's permits would drift apart.
    pub(super) fn gather_releases(&mut self, id: ClaimId, now: Time) {
        let (claim, lane) = (&self.claims[id], self.claims[id].lane());
        if !self.is_in_a_crowd(claim) {
            return;
        }
        let began = |id: ClaimId| Some(self.claims[id].run()?.since);
        let oldest_other = self.lanes[lane].admitted.live().find(|other| *other != id);
        match oldest_other.and_then(began).zip(began(id)) {
            Some((a, b)) if a.max(b) - a.min(b) <= TOGETHER => {
                self.lanes[lane].gather_until(now + TOGETHER);
            }
            _ => self.lanes[lane].stop_gathering(now),
        }
    }

    /// Whether the store has lately shown a crowd of rivals beside a waiter. Its last try would be in
    /// vain, and when a fleet's callers time out together, their tries would hold up every hand-over.
    pub(super) fn has_met_a_crowd(&self, claim: &Claim, now: Time) -> bool {
        let lane = &self.lanes[claim.lane()];
        let since = claim.wait().map(|wait| wait.arrived.max(now - HEARTBEAT));
        self.is_in_a_crowd(claim)
            && lane.last_failure().is_none()
            && !claim.terms().fail_open
            && lane.queue().zip(since).is_some_and(|(queue, since)| {
                queue.asked >= since && queue.rivals > self.settings.crowd
            })
    }

    /// When a short lease is first renewed, in a crowd. A brief body then costs no renewal.
    pub(super) fn first_renewal_in_a_crowd(&self, claim: &Claim, now: Time) -> Option<Time> {
        let left = self.holding(claim).filter(|_| self.is_in_a_crowd(claim))?.valid_until() - now;
        Some(now + RENEWAL_DELAY.min(left / 6))
    }
}
