use std::sync::Weak;
use std::time::Duration;

use super::{CallSpan, Mode, Text, Voucher};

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
    Leader,
    /// The key is wanted only if no value is remembered for it.
    Once,
    /// The same, for a caller that would rather do without the store than wait for it.
    Cache,
    /// The keys come from this reservation.
    Resume(Voucher),
}

impl Purpose {
    pub fn wants_value(self) -> bool {
        matches!(self, Self::Once | Self::Cache)
    }
}

impl Terms {
    /// Whether a lease that the store gave under these terms will do for `heir`'s.
    pub fn can_pass_to(&self, heir: &Self) -> bool {
        // Every field is named, so that a new one has to be judged here.
        let Self {
            mode,
            ttl,
            min_hold,
            // The store hears of it with the next renewal.
            desc: _,
            // The service alone sees to these.
            type_name: _,
            max_hold: _,
            max_waiters: _,
            fail_open: _,
            purpose: _,
            span: _,
        } = self;
        [*mode, heir.mode] == [Mode::Exclusive; 2]
            && [*min_hold, heir.min_hold] == [Duration::ZERO; 2]
            && *ttl == heir.ttl
    }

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
}
