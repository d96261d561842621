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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// A dropped connection or a redirection: the next attempt will probably work.
    Transient,
    Outage,
    /// The user's provider gave no credentials. It may next time, but this is no outage.
    NoCredentials,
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

    pub fn to_error(&self) -> LockError {
        match self.kind {
            FaultKind::Transient | FaultKind::Outage => LockError::unavailable(&*self.reason),
            FaultKind::NoCredentials | FaultKind::Denied => LockError::denied(&*self.reason),
            FaultKind::Config => LockError::config(&*self.reason),
        }
    }
}
