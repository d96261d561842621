//! What a simulated caller is there for.

use std::time::Duration;

use fastrand::Rng;

use super::timing::millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Lock,
    /// Remembers a value of this size, for this long.
    Once(usize, Duration),
    Lead,
    /// Locks, and then detaches for this long.
    Reserve(Duration),
    /// Resumes a reservation, and then detaches for this long or unlocks.
    Resume(usize, Option<Duration>),
    /// Resumes a reservation, which ends only if its body succeeds.
    Redeem(usize, bool),
    Ask(Question),
}

/// What a caller with no claim asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Forget,
    /// Of its parent's hold.
    Verify,
    Extend(usize, Duration),
    Cancel(usize),
}

/// The kinds of call that a history has, beside plain locks.
#[derive(Clone, Copy, Default)]
pub struct CallKinds {
    pub values: bool,
    pub reservations: bool,
    pub leaders: bool,
}

impl CallKinds {
    pub fn random(rng: &mut Rng) -> Self {
        let [values, reservations, leaders] = [3, 4, 10].map(|one_in| rng.u32(..one_in) == 0);
        Self { values, reservations, leaders }
    }
}

pub fn random_span(rng: &mut Rng) -> Duration {
    millis(rng, &[10, 300, 2000, 6000])
}

impl CallKind {
    /// The reservation that it resumes.
    pub fn seat(self) -> Option<usize> {
        if let Self::Resume(seat, _) | Self::Redeem(seat, _) = self { Some(seat) } else { None }
    }

    pub fn random(rng: &mut Rng, kinds: CallKinds) -> Self {
        match rng.u32(..12) {
            0..6 if kinds.values => {
                Self::Once(rng.choice([8, 8, 8, 100_000]).unwrap(), random_span(rng))
            }
            6 if kinds.values => Self::Ask(Question::Forget),
            7..9 if kinds.reservations => Self::Reserve(random_span(rng)),
            9 | 10 if kinds.leaders => Self::Lead,
            _ => Self::Lock,
        }
    }
}
