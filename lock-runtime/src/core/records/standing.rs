//! Whether a running claim still has its key, and why not.

use std::fmt;

use crate::model::LockError;

/// How a running claim stands, as its holder sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// Running under `fail_open`, with nothing in the store to rely on.
    Degraded,
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Expired,
    Removed,
    MaxHold,
    Dismissed,
    Released,
    Forked,
    ServiceFailed,
}

impl Loss {
    pub fn to_error(self, key: &str) -> LockError {
        LockError::Lost { key: key.to_owned(), reason: self.to_string() }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease ran out before it could be renewed",
            Self::Removed => "its key was deleted or taken over",
            Self::MaxHold => "it was held for longer than max_hold",
            Self::Dismissed => "its leader did not return in time at shutdown",
            Self::Released => "it has been released",
            Self::Forked => "it belongs to the process that this one was forked from",
            Self::ServiceFailed => "the lock service has failed",
        })
    }
}
