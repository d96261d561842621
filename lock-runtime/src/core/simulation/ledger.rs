//! What the checks remember of keys, values and reservations.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Mode, Owner, Proof, Time};

#[derive(Default)]
pub struct KeyHistory {
    pub fences: Vec<(Mode, i64)>,
    /// The end of the last exclusive holder's `min_hold` or cancel delay, at the earliest.
    pub kept_until: Time,
    pub evicted: Vec<(Owner, Time)>,
}

impl KeyHistory {
    pub fn has_evictions(&self) -> bool {
        !self.evicted.is_empty()
    }

    pub fn note_eviction(&mut self, owner: &Owner, now: Time) {
        self.kept_until = Time::ZERO;
        self.evicted.push((owner.clone(), now));
    }
}

/// What became of the value of one body.
pub struct Value {
    pub key: Arc<str>,
    pub made: Time,
    pub span: Duration,
    /// When the store first had it, and when it last did.
    pub stored: Time,
    pub gone: Time,
    /// Its caller has been told that it is stored.
    pub confirmed: bool,
}

/// A reservation that was asked for.
pub struct Seat {
    /// Sorted.
    pub keys: Vec<Arc<str>>,
    pub proof: Proof,
    /// Its owner has its text, and has not used it up.
    pub is_given_out: bool,
    /// Until when the key is certain to be its owner's.
    pub promised_until: Time,
    /// The last call that has begun to detach it, when, and for how long.
    pub detach: (usize, Time, Duration),
    /// Its owner or an operator may have ended it.
    pub is_let_go: bool,
    /// A release that was being waited for has ended it.
    pub is_cancelled: bool,
}

impl Seat {
    pub fn let_go(&mut self) {
        self.is_let_go = true;
    }

    pub fn is_promised(&self, now: Time) -> bool {
        !self.is_let_go && now < self.promised_until
    }
}
