use std::sync::Weak;
use std::time::Duration;

use super::{CallSpan, Mode, Text, Time};

/// Everything that a caller asks of a lock, but for its keys and its timeout.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub type_name: Text,
    pub desc: Text,
    pub mode: Mode,
    pub ttl: Duration,
    pub min_hold: Duration,
    pub max_hold: Duration,
    pub max_waiters: u32,
    pub fail_open: bool,
    pub purpose: Purpose,
    /// Where its events belong.
    pub span: Weak<CallSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Work,
    /// A leader's, which is meant to be long, and which `shutdown` ends.
    Reign,
    /// The store knows its ticket as a reservation's, so no other caller may inherit that.
    Resumed,
    /// The key is on its way from a reservation, which a release by the ticket would end.
    Resuming,
    /// The key is on its way to a reservation.
    Detaching,
}

impl Purpose {
    /// Whether the ticket may not have the key.
    pub fn is_in_transit(self) -> bool {
        matches!(self, Self::Resuming | Self::Detaching)
    }
}

impl Terms {
    /// A plain exclusive lock.
    pub fn new(type_name: Text, ttl: Duration) -> Self {
        Self {
            desc: type_name.clone(),
            type_name,
            mode: Mode::Exclusive,
            ttl,
            min_hold: Duration::ZERO,
            max_hold: Duration::MAX,
            max_waiters: u32::MAX,
            fail_open: false,
            purpose: Purpose::Work,
            span: Weak::new(),
        }
    }

    /// Whether the caller joins the queue, or only tries.
    pub fn may_wait(&self, deadline: Time, now: Time) -> bool {
        deadline > now && self.max_waiters > 0
    }
}
