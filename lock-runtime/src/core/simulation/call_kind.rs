//! What a simulated caller is there for.

use std::time::Duration;

use fastrand::Rng;

use super::call::{Call, Habits, millis};
use crate::model::{Mode, Purpose, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Lock,
    /// Remembers a value of this size, for this long.
    Once(usize, Duration),
    Lead,
    /// Locks, and then detaches for this long.
    Reserve(Duration),
    /// Resumes a reservation, and then detaches for this long or releases.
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

/// The jobs that a history has, beside plain locks.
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

    pub fn random(rng: &mut Rng, Habits { jobs, .. }: Habits) -> Self {
        match rng.u32(..12) {
            0..6 if jobs.values => {
                Self::Once(rng.choice([8, 8, 8, 100_000]).unwrap(), random_span(rng))
            }
            6 if jobs.values => Self::Ask(Question::Forget),
            7..9 if jobs.reservations => Self::Reserve(random_span(rng)),
            9 | 10 if jobs.leaders => Self::Lead,
            _ => Self::Lock,
        }
    }
}

impl Call {
    /// Gives it a job, and only the terms that the API allows for that.
    pub fn with_job(mut self, kind: CallKind, rng: &mut Rng) -> Self {
        self.kind = kind;
        match kind {
            CallKind::Lock => return self,
            CallKind::Lead => {
                (self.terms.fail_open, self.terms.max_waiters) = (false, u32::MAX);
                (self.terms.purpose, self.timeout) = (Purpose::Leader, Duration::MAX);
                self.body = millis(rng, &[20, 900, 9000]);
                return self;
            }
            CallKind::Once(..) if rng.u32(..3) == 0 => {
                (self.terms.purpose, self.terms.fail_open) = (Purpose::Cache, false)
            }
            CallKind::Once(..) => self.terms.purpose = Purpose::Once,
            CallKind::Resume(..) | CallKind::Redeem(..) => {
                self.terms = Terms::new(self.terms.type_name.clone(), self.terms.ttl);
                self.timeout = Duration::ZERO;
            }
            CallKind::Reserve(_) => {
                self.terms.mode = Mode::Exclusive;
                return self;
            }
            CallKind::Ask(_) => {}
        }
        self.keys.truncate(1);
        self.terms.mode = Mode::Exclusive;
        self
    }
}
