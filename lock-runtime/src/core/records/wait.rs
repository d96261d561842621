//! What a claim knows of its caller until it starts: its deadlines, and whether it is still polled.

use std::time::Duration;

use crate::model::Time;

/// A claim that has not started is woken this long after a poll, to see if it is still polled.
/// With [`NUDGE_GRID`] and [`IGNORED_AFTER`], that stays within the 3 s that such waiters may cost.
const NUDGE_AFTER: Duration = Duration::from_millis(700);

/// Nudges fall on multiples of this, so that many share one wake-up of the service's thread.
const NUDGE_GRID: Duration = Duration::from_millis(100);

/// A claim that ignores a wake-up for this long loses its place, as a dead waiter's queue entry
/// does. The time runs while it waits, so any number of such claims cost this much once.
const IGNORED_AFTER: Duration = crate::store::QUEUE_LIFE;

#[derive(Clone, Copy)]
pub struct Wait {
    pub arrived: Time,
    pub deadline: Time,
    /// When to stop waiting for the store's answer.
    pub give_up: Time,
    pub stage: Stage,
    /// Made inside a body of this service, so `shutdown` lets it through.
    pub inside_body: bool,
    attention: Attention,
}

/// What stands between the offer of a key and the start of the body. It decides the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Nothing: the call has one key, and no value to read.
    Alone,
    /// The call may go on to wait for another key. Its lease is short, as a waiter's entry is.
    MayWait,
    /// The call has other keys to try, or a value to read. It may not start, so it has no `min_hold`.
    Preparing,
    /// The call has done all that, and starts once the store has its full lease.
    Prepared,
}

/// Whether anyone still polls a claim.
#[derive(Clone, Copy)]
enum Attention {
    Polled(Time),
    /// Woken at this time, and not polled since.
    Nudged(Time),
}

impl Stage {
    pub fn is_last(self) -> bool {
        matches!(self, Self::Alone | Self::Prepared)
    }
}

impl Wait {
    pub fn new(deadline: Time, give_up: Time, stage: Stage, inside_body: bool, now: Time) -> Self {
        Self {
            arrived: now,
            deadline,
            give_up,
            stage,
            inside_body,
            attention: Attention::Polled(now),
        }
    }

    pub fn nudge_at(&self) -> Time {
        match self.attention {
            Attention::Polled(at) => (at + NUDGE_AFTER).round_up(NUDGE_GRID),
            Attention::Nudged(_) => Time::NEVER,
        }
    }

    pub fn ignored_at(&self) -> Time {
        match self.attention {
            Attention::Polled(_) => Time::NEVER,
            Attention::Nudged(at) => at + IGNORED_AFTER,
        }
    }

    pub(super) fn on_poll(&mut self, now: Time) {
        self.attention = Attention::Polled(now);
    }

    /// Only the first nudge that goes unanswered starts the clock.
    pub(super) fn on_nudge(&mut self, now: Time) {
        if let Attention::Polled(_) = self.attention {
            self.attention = Attention::Nudged(now);
        }
    }
}
