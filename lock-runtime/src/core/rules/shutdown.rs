//! The end of the service, and of its leaders.

use std::task::{Poll, Waker};

use crate::core::records::Dismissal;
use crate::core::{ClaimId, Core, Loss};
use crate::model::{LockError, Time};

impl Core {
    /// Refuses everyone who does not hold yet, and is ready when every hold is released.
    pub fn poll_shutdown(&mut self, now: Time, waker: &Waker) -> Poll<()> {
        if !std::mem::replace(&mut self.shutting_down, true) {
            for id in self.claims.keys().collect::<Vec<_>>() {
                if self.claims[id].wait().is_some_and(|wait| !wait.inside_body) {
                    self.refuse(id, LockError::ShutDown, now);
                } else if self.dismissal(id).is_some() {
                    self.claims[id]
                        .set_dismissal(Some(Dismissal::At(now + self.settings.lead_grace)));
                }
            }
            // A call that is still at its first read has no claim to refuse.
            for id in self.queries.keys().collect::<Vec<_>>() {
                self.queries[id].wake(&mut self.effects);
            }
        }
        self.receipts.poll_finished(waker)
    }

    fn dismissal(&self, id: ClaimId) -> Option<Dismissal> {
        self.claims.get(id)?.run()?.dismissal
    }

    /// Whether a leader's body is to be dropped. Those who watch its claim are woken for that.
    pub fn is_dismissed(&self, id: ClaimId) -> bool {
        self.dismissal(id) == Some(Dismissal::Given)
    }

    /// A leader's body has returned or is being dropped. Any guard that it kept is a plain one.
    pub fn stop_leading(&mut self, id: ClaimId) {
        if self.dismissal(id).is_some() {
            self.claims[id].set_dismissal(None);
        }
    }

    /// First the body is told. The key is taken from it only while no other guard has a share.
    pub(super) fn dismiss(&mut self, id: ClaimId, now: Time) {
        if self.is_dismissed(id) {
            return self.lose(id, Loss::Dismissed, now);
        }
        self.claims[id].set_dismissal(Some(Dismissal::Given));
        self.wake_watchers(id);
    }
}
