//! A new claim: every reason to refuse it at once, and then its place in a line.

use std::sync::Arc;

use super::max_waiters;
use super::overload::overloaded;
use crate::core::records::{Claim, ClaimState, Wait};
use crate::core::{ClaimId, Core, Event, Standing};
use crate::model::{BusyReason, LockError, Mode, Terms, Time};

pub struct NewClaim<'a> {
    pub key: &'a Arc<str>,
    /// The running claim that it re-enters.
    pub outer: Option<ClaimId>,
    pub terms: &'a Terms,
    pub wait: Wait,
    /// Until when a holder that the caller has already seen may have its lease.
    pub taken_until: Time,
}

impl Core {
    /// Makes a claim. Its caller must [`close`](Self::close) it whatever becomes of it.
    pub(in crate::core) fn new_claim(
        &mut self,
        new: NewClaim<'_>,
        now: Time,
    ) -> Result<ClaimId, LockError> {
        let mode = match new.outer {
            Some(outer) => self.reentry_mode(outer, new.key, new.terms, now)?,
            None => new.terms.mode,
        };
        let (lane, mut wait) = (self.lane_for(new.key, new.outer), new.wait);
        let state = if wait.deadline > now && max_waiters::may_wait(new.terms) {
            ClaimState::Waiting(wait, None)
        } else {
            wait.give_up = wait.give_up.min(now + self.settings.answer_timeout);
            ClaimState::Trying(wait, None)
        };
        let waits = matches!(state, ClaimState::Waiting(..));
        let claim = Claim::new(lane, self.next_serial(), new.terms.clone(), mode, new.outer, state);
        let blocked = self.is_blocked(&claim, waits);

        if wait.deadline > now && self.is_one_too_many(&claim, blocked) {
            return Err(self.busy(lane, BusyReason::TooManyWaiters, now));
        } else if blocked && !waits {
            return Err(self.not_free(&claim, now));
        } else if !blocked
            && new.outer.is_none()
            && self.is_overloaded(lane, new.wait.give_up, new.terms.fail_open, now)
        {
            return Err(overloaded().to_error());
        }

        self.check_for_surplus(&claim);
        let id = self.claims.insert(claim);
        self.lanes[lane].join(id, &self.claims[id]);
        self.lanes[lane].line_mut().note_taken_until(new.taken_until);
        if blocked && self.reports_waiting {
            self.notify(id, Event::Waiting);
        }
        self.admit(lane, now);
        Ok(id)
    }

    /// The mode in which a claim inside `outer` takes turns with its siblings.
    pub(super) fn reentry_mode(
        &mut self,
        outer: ClaimId,
        key: &str,
        terms: &Terms,
        now: Time,
    ) -> Result<Mode, LockError> {
        match self.standing(outer, now) {
            Standing::Lost(loss) => return Err(loss.to_error(key)),
            Standing::Degraded if !terms.fail_open => {
                let reason =
                    "the enclosing call runs without its lock, and this one is not fail_open";
                return Err(LockError::unavailable(reason));
            }
            Standing::Held | Standing::Degraded => {}
        }
        match self.claims[outer].terms().mode {
            held if !held.covers(terms.mode) => {
                Err(LockError::WouldDeadlock { key: key.to_owned() })
            }
            // The siblings have one permit between them.
            Mode::Permits(_) => Ok(Mode::Exclusive),
            _ => Ok(terms.mode),
        }
    }
}
