//! `max_waiters`. Nothing else reads it.

use crate::core::Core;
use crate::core::records::{Claim, ClaimState};
use crate::model::{BusyReason, Terms, Time};
use crate::store::LaneId;

/// Whether a caller with time to spare joins the queue, or only tries.
pub(in crate::core) fn may_wait(terms: &Terms) -> bool {
    terms.max_waiters > 0
}

impl Core {
    /// Whether a newcomer is certain to be past its limit.
    pub(super) fn is_one_too_many(&self, claim: &Claim, blocked: bool) -> bool {
        // Until the store answers, the head of the line may yet turn out to be holders.
        let undecided = if blocked { 0 } else { claim.mode().capacity() };
        self.lanes[claim.lane()].waiters() >= undecided.saturating_add(limit(claim))
    }

    /// Notes a newcomer that may prove to be past its limit when the store answers.
    pub(super) fn check_for_surplus(&mut self, claim: &Claim) {
        if matches!(claim.state(), ClaimState::Waiting(..)) && self.is_one_too_many(claim, true) {
            self.lanes[claim.lane()].line_mut().note_surplus();
        }
    }

    /// The store has not let the line in, so those newcomers are refused after all.
    pub(super) fn shed_surplus(&mut self, lane: LaneId, now: Time) {
        if self.lanes[lane].waiters() == 0 || !self.lanes[lane].line_mut().take_surplus() {
            return;
        }
        let mut ahead = 0;
        for id in self.lanes[lane].waiting().collect::<Vec<_>>() {
            if ahead < limit(&self.claims[id]) {
                ahead += 1;
            } else {
                self.refuse(id, self.busy(lane, BusyReason::TooManyWaiters, now), now);
            }
        }
    }
}

fn limit(claim: &Claim) -> usize {
    claim.terms().max_waiters as usize
}
