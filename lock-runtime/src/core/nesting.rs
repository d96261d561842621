//! The rules for a claim that re-enters a hold.

use super::claim::Phase;
use super::{ClaimId, Core, Standing};
use crate::model::{LockError, Mode, Terms, Time};

impl Core {
    /// The mode in which a call inside `outer` takes turns with its siblings.
    pub(super) fn reentry_mode(
        &mut self,
        outer: ClaimId,
        key: &str,
        terms: &Terms,
        now: Time,
    ) -> Result<Mode, LockError> {
        self.check_reentry(outer, key, terms.fail_open, now)?;
        match self.claims[outer].strength {
            held if !held.covers(terms.mode) => {
                Err(LockError::WouldDeadlock { key: key.to_owned() })
            }
            // The siblings have one permit between them.
            Mode::Permits(_) => Ok(Mode::Exclusive),
            _ => Ok(terms.mode),
        }
    }

    pub(super) fn check_reentry(
        &mut self,
        outer: ClaimId,
        key: &str,
        fail_open: bool,
        now: Time,
    ) -> Result<(), LockError> {
        match self.standing(outer, now) {
            Standing::Lost(loss) => Err(loss.to_error(key)),
            Standing::Degraded if !fail_open => Err(LockError::unavailable(
                "the enclosing call runs without its lock, and this one is not fail_open",
            )),
            _ => Ok(()),
        }
    }

    /// Gives a hold the `min_hold` of a call that is nested in it.
    pub(super) fn prolong(&mut self, root: ClaimId, until: Time, now: Time) {
        let claim = &mut self.claims[root];
        if let Phase::Started { keep_until, .. } = &mut claim.phase {
            *keep_until = until.max(*keep_until);
        }
        let lane = claim.lane;
        if let Some(ticket) = claim.ticket {
            self.tickets[ticket].due = now;
            self.advance(lane, now);
        }
    }
}

#[cfg(test)]
impl Core {
    pub(super) fn reenters(&self, id: ClaimId) -> bool {
        self.claims[id].outer.is_some()
    }
}
