//! Why a request has no reply.

use std::sync::Arc;

use crate::model::LockError;

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub reason: Arc<str>,
    /// Whether the store may have applied the request, or may yet.
    pub may_have_arrived: bool,
}

/// What is known. Only an outage opens a `fail_open` lock, and only a refusal ends a waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// A dropped connection or a redirection: the next attempt will probably work.
    Transient,
    /// The primary cannot be reached, or says itself that it can grant nothing to anyone.
    Outage,
    /// Something is in this service's way for now, while the primary may be serving others.
    Hindered,
    /// The user's provider gave no credentials that work. It may next time.
    NoCredentials,
    /// It looks like a mistake in the set-up, but is not known to last.
    Unexplained,
    Denied,
    Config,
}

impl Fault {
    pub fn new(kind: FaultKind, reason: impl Into<Arc<str>>) -> Self {
        Self { kind, reason: reason.into(), may_have_arrived: true }
    }

    pub fn unsent(self) -> Self {
        Self { may_have_arrived: false, ..self }
    }

    /// Whether retrying is pointless until someone changes something.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, FaultKind::Denied | FaultKind::Config)
    }

    /// Whether it is reported as `Config`.
    pub fn blames_setup(&self) -> bool {
        matches!(self.kind, FaultKind::Unexplained | FaultKind::Config)
    }

    pub fn to_error(&self) -> LockError {
        match self.kind {
            FaultKind::Transient | FaultKind::Outage | FaultKind::Hindered => {
                LockError::unavailable(&*self.reason)
            }
            FaultKind::NoCredentials | FaultKind::Denied => LockError::denied(&*self.reason),
            FaultKind::Unexplained | FaultKind::Config => LockError::config(&*self.reason),
        }
    }
}
