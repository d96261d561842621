//! What a claim's timer does.

use super::fail_open::Moment;
use crate::core::records::{Claim, ClaimState, Ending};
use crate::core::{ClaimId, Core};
use crate::model::Time;
use crate::store::FaultKind;

impl Core {
    /// The next of a claim's deadlines.
    pub(in crate::core) fn claim_deadline(&self, claim: &Claim) -> Time {
        match claim.state() {
            ClaimState::Waiting(wait, _) => wait.deadline.min(wait.nudge_at()),
            ClaimState::Trying(wait, _) => wait.give_up,
            ClaimState::Offered { wait, .. } => {
                let give_up =
                    if self.awaits_full_lease(claim) { wait.give_up } else { Time::NEVER };
                give_up.min(wait.nudge_at()).min(wait.ignored_at())
            }
            ClaimState::Running(_) => claim.max_hold_ends().min(claim.dismissal_due()),
            ClaimState::Cooling { until } => *until,
            ClaimState::Ended { .. } => Time::NEVER,
        }
    }

    pub(in crate::core) fn on_claim_timer(&mut self, id: ClaimId, now: Time) {
        self.claims.mark(id);
        let (claim, lane) = (&self.claims[id], self.claims[id].lane());
        match *claim.state() {
            _ if self.claim_deadline(claim) > now => {}
            ClaimState::Waiting(wait, _) if wait.deadline <= now => self.on_deadline(id, now),
            ClaimState::Trying(..) => self.give_up(id, now),
            ClaimState::Offered { wait, .. } if wait.ignored_at() <= now => {
                self.on_ignored(id, now)
            }
            ClaimState::Offered { wait, .. }
                if wait.give_up <= now && self.awaits_full_lease(claim) =>
            {
                self.give_up(id, now);
            }
            ClaimState::Waiting(..) | ClaimState::Offered { .. } | ClaimState::Ended { .. } => {
                self.effects.wake(self.claims[id].nudge(now));
            }
            ClaimState::Running(_) if claim.max_hold_ends() <= now => self.expire(id, now),
            ClaimState::Running(_) => self.dismiss(id, now),
            ClaimState::Cooling { .. } => {
                self.lanes[lane].admitted.remove(self.claims[id].serial());
                self.remove_claim(id);
            }
        }
    }

    /// Those next in line that are not polled either go too, or each would cost a round trip.
    fn on_ignored(&mut self, id: ClaimId, now: Time) {
        let is_ignored =
            |id: &ClaimId| self.claims[*id].wait().is_some_and(|wait| wait.ignored_at() <= now);
        let behind = self.lanes[self.claims[id].lane()].waiting().take_while(is_ignored);
        for id in behind.chain([id]).collect::<Vec<_>>() {
            self.end(id, Ending::Ignored, now);
        }
    }

    fn on_deadline(&mut self, id: ClaimId, now: Time) {
        let (claim, lane) = (&self.claims[id], self.claims[id].lane());
        let failing = self.lanes[lane]
            .last_failure()
            .is_some_and(|failure| failure.fault.kind != FaultKind::Transient);
        // `fail_open` needs to know whether the store is still failing.
        if failing && !claim.terms().fail_open || self.is_blocked(claim, true) {
            return self.turn_away(id, now);
        }
        // The key may be free, and a short timeout must not turn that into `Busy`.
        self.lanes[lane].stop_waiting(self.claims[id].serial());
        self.claims[id].stop_waiting();
    }

    /// The store has decided nothing, and the caller can wait no longer.
    fn give_up(&mut self, id: ClaimId, now: Time) {
        if self.may_fail_open(id, Moment::LastChance, now) {
            return self.offer_without_store(id, now);
        }
        let lane = self.claims[id].lane();
        let fault = self.why_unanswered(lane, self.lanes[lane].last_failure());
        self.refuse(id, fault.to_error(), now);
    }
}
