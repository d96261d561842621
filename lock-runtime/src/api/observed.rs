//! Begins the span and the count that every call has, whatever it is for.

use super::{LockService, MutexElement};
use crate::model::{LockError, Text};
use crate::telemetry::{Success, WaitSpan};

/// Stands for the type that a reservation's text names, since its bearer could name any number of
/// them. No type can have this name.
pub(super) const UNPROVED: Text = Text::Static("(reservation)");

impl MutexElement {
    pub(super) fn observe(&self, namespace: &str, label: &Text, action: Option<&str>) -> WaitSpan {
        WaitSpan::start(label, action, self.key_count(), || self.redis_keys(namespace).ok()?.next())
    }

    /// Reports a call that is refused before it has asked for its lock.
    pub(super) fn refused(&self, namespace: &str, error: LockError) -> LockError {
        let label = &self.terms().type_name;
        self.observe(namespace, label, None).finish(label, Err(&error));
        error
    }
}

impl LockService {
    /// Runs a call that takes no lock.
    pub(super) async fn observed(
        &self,
        mutex: &MutexElement,
        label: &Text,
        action: &str,
        call: impl Future<Output = Result<Success, LockError>>,
    ) -> Result<Success, LockError> {
        let wait = mutex.observe(&self.0.namespace, label, Some(action));
        let result = call.await;
        wait.finish(label, result.as_ref().copied());
        result
    }
}
