//! How long a claim that has not started may wait, and may keep others waiting.

use std::time::Duration;

use super::claim::{Attention, Claim, Phase};
use super::{ClaimId, Core, Timer};
use crate::model::{LockError, Time};
use crate::store::FaultKind;

/// A claim that has not started is woken after one to two of these, to see if it is still polled.
const NUDGE_STEP: Duration = Duration::from_millis(250);

/// A claim that ignores a wake-up for this long loses its turn. The time runs while it waits, so
/// any number of such claims cost this much once.
const NUDGE_PATIENCE: Duration = Duration::from_secs(2);

impl Core {
    /// Makes sure that the claim's timer fires no later than its next deadline.
    pub(super) fn arm(&mut self, id: ClaimId) {
        let claim = &self.claims[id];
        let Some(wait) = &claim.wait else { return };
        let (nudge_at, skip_at) = match wait.attention {
            Attention::Polled(at) => ((at + NUDGE_STEP).round_up(NUDGE_STEP), Time::NEVER),
            Attention::Nudged(at) => (Time::NEVER, at + NUDGE_PATIENCE),
        };
        let at = match claim.phase {
            Phase::Waiting(_) => wait.deadline.min(nudge_at),
            Phase::Trying { .. } => wait.give_up,
            Phase::Offered if self.awaits_pledge(id) => wait.give_up.min(nudge_at).min(skip_at),
            Phase::Offered => nudge_at.min(skip_at),
            _ => Time::NEVER,
        };
        self.fire_by(Timer::Claim(id), at);
    }

    pub(super) fn on_claim_timer(&mut self, id: ClaimId, now: Time) {
        let claim = &self.claims[id];
        let Some(wait) = &claim.wait else { return };
        let (lane, attention) = (claim.lane, wait.attention);
        match (&claim.phase, attention) {
            (Phase::Refused(_) | Phase::Skipped, _) => return,
            (Phase::Waiting(_), _) if wait.deadline <= now => self.on_deadline(id, now),
            (Phase::Trying { .. }, _) if wait.give_up <= now => self.on_silence(id, now),
            (Phase::Offered, Attention::Nudged(at)) if at + NUDGE_PATIENCE <= now => {
                self.end(id, Phase::Skipped, now);
            }
            (Phase::Offered, _) if wait.give_up <= now && self.awaits_pledge(id) => {
                self.on_silence(id, now);
            }
            (_, Attention::Polled(at)) if at + NUDGE_STEP <= now => {
                self.nudge(id, now);
                return self.arm(id);
            }
            _ => return self.arm(id),
        }
        self.arm(id);
        self.advance(lane, now);
    }

    pub(super) fn nudge(&mut self, id: ClaimId, now: Time) {
        if let Some(wait) = &mut self.claims[id].wait
            && let Attention::Polled(_) = wait.attention
        {
            wait.attention = Attention::Nudged(now);
        }
        self.wake(id);
    }

    fn on_deadline(&mut self, id: ClaimId, now: Time) {
        let Claim { lane, phase: Phase::Waiting(number), ref terms, .. } = self.claims[id] else {
            return;
        };
        let failing = self.lanes[lane].fault_kind().is_some_and(|kind| kind != FaultKind::Passing);
        if failing || self.is_blocked(lane, terms.mode, true) {
            return self.turn_away(id, now);
        }
        // The key may be free, and a short timeout must not turn that into `Busy`.
        let line = self.lanes[lane].line.get_or_insert_default();
        line.waiting.remove(&number);
        line.trying.insert(number, id);
        line.unasked = true;
        self.claims[id].phase = Phase::Trying { number, asked: false };
    }

    /// The store has decided nothing, and the caller can wait no longer.
    fn on_silence(&mut self, id: ClaimId, now: Time) {
        let lane = &self.lanes[self.claims[id].lane];
        let fault = lane.trouble.as_ref().map(|trouble| trouble.fault.to_error());
        let stalled = lane.in_flight && now - lane.last_sent >= self.settings.grace / 2;
        if (fault.is_some() || stalled) && self.may_degrade(id, now) {
            return self.degrade(id, now);
        }
        let silence = || LockError::unavailable("no answer from Redis within io_timeout");
        self.refuse(id, fault.unwrap_or_else(silence), now);
    }
}
