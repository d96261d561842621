//! How a call's wait can end, as spans and metrics name it.

use crate::model::LockError;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Success {
    Acquired,
    Replayed,
    /// Of a call that takes no lock, such as `extend`.
    Changed,
    Unchanged,
}

pub(super) const CANCELLED: &str = "cancelled";

#[cfg(feature = "metrics")]
pub(super) const ALL: [&str; 15] = [
    "acquired",
    "replayed",
    "changed",
    "unchanged",
    CANCELLED,
    "busy",
    "unavailable",
    "lost",
    "denied",
    "invalid_key",
    "config",
    "would_deadlock",
    "not_replayable",
    "mismatch",
    "shut_down",
];

pub(super) fn of(result: Result<Success, &LockError>) -> &'static str {
    match result {
        Ok(Success::Acquired) => "acquired",
        Ok(Success::Replayed) => "replayed",
        Ok(Success::Changed) => "changed",
        Ok(Success::Unchanged) => "unchanged",
        Err(LockError::Busy { .. }) => "busy",
        Err(LockError::Unavailable { .. }) => "unavailable",
        Err(LockError::Lost { .. }) => "lost",
        Err(LockError::Denied { .. }) => "denied",
        Err(LockError::InvalidKey { .. }) => "invalid_key",
        Err(LockError::Config { .. } | LockError::NotConfigured) => "config",
        Err(LockError::WouldDeadlock { .. }) => "would_deadlock",
        Err(LockError::NotReplayable { .. }) => "not_replayable",
        Err(LockError::Mismatch { .. }) => "mismatch",
        Err(LockError::ShutDown) => "shut_down",
    }
}
