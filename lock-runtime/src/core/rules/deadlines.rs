//! What a claim's timer does.

use super::fail_open::Moment;
use crate::core::records::{Claim, Ending, State};
use crate::core::{ClaimId, Core};
use crate::model::Time;
use crate::store::FaultKind;

impl Core {
    /// The next of a claim's deadlines.
    pub(in crate::core) fn claim_deadline(&self, claim: &Claim) -> Time {
        match claim.state() {
            // The answers to its heartbeats nudge it, and they slow down under load.
            State::Waiting(wait, Some(_)) => wait.deadline,
            State::Waiting(wait, None) => wait.deadline.min(wait.nudge_at()),
            State::Trying(wait, _) => wait.give_up,
            State::Offered { wait, .. } => {
                let give_up =
                    if self.awaits_full_lease(claim) { wait.give_up } else { Time::NEVER };
                give_up.min(wait.nudge_at()).min(wait.ignored_at())
            }
            State::Running(_) => claim.max_hold_ends().min(claim.dismissal_due()),
            State::Cooling { until } => *until,
            State::Ended { .. } => Time::NEVER,
        }
    }

    pub(in crate::core) fn on_claim_timer(&mut self, id: ClaimId, now: Time) {
        self.claims.mark(id);
        let (claim, lane) = (&self.claims[id], self.claims[id].lane());
        match *claim.state() {
            _ if self.claim_deadline(claim) > now => {}
            State::Waiting(wait, _) if wait.deadline <= now => self.on_deadline(id, now),
            State::Trying(..) => self.give_up(id, now),
            State::Offered { wait, .. } if wait.ignored_at() <= now => {
                self.end(id, Ending::Ignored, now)
            }
            State::Offered { wait, .. } if wait.give_up <= now && self.awaits_full_lease(claim) => {
                self.give_up(id, now);
            }
            State::Waiting(..) | State::Offered { .. } | State::Ended { .. } => {
                self.effects.wake(self.claims[id].nudge(now));
            }
            State::Running(_) if claim.max_hold_ends() <= now => self.expire(id, now),
            State::Running(_) => self.dismiss(id, now),
            State::Cooling { .. } => {
                self.lanes[lane].holders.remove(self.claims[id].serial());
                self.remove_claim(id);
            }
        }
    }

    fn on_deadline(&mut self, id: ClaimId, now: Time) {
        let (claim, lane) = (&self.claims[id], self.claims[id].lane());
        let failing = self.lanes[lane]
            .trouble()
            .is_some_and(|trouble| trouble.fault.kind != FaultKind::Passing);
        // `fail_open` needs to know whether the store is still failing.
        if failing && !claim.terms().fail_open || self.is_blocked(claim, true) {
            return self.turn_away(id, now);
        }
        // The key may be free, and a short timeout must not turn that into `Busy`.
        self.lanes[lane].stop_waiting(claim.serial());
        self.claims[id].stop_waiting();
    }

    /// The store has decided nothing, and the caller can wait no longer.
    fn give_up(&mut self, id: ClaimId, now: Time) {
        if self.may_open(id, Moment::LastChance, now) {
            return self.offer_without_store(id, now);
        }
        let lane = self.claims[id].lane();
        let fault = self.why_unanswered(lane, self.lanes[lane].trouble());
        self.refuse(id, fault.to_error(), now);
    }
}
