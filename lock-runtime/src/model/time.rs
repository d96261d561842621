use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::{Add, Sub};
use std::time::Duration;

/// A reading of a service's monotonic clock, in nanoseconds. Arithmetic saturates, so
/// `Duration::MAX` from any moment is [`Time::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// A duration up to `most` that looks random, but depends only on this moment and `salt`.
    pub fn jitter(self, salt: impl Hash, most: Duration) -> Duration {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((self, salt));
        most / 256 * u32::from(hash as u8)
    }

    /// The next multiple of `step`, so that timers which need no precision fire together.
    pub fn round_up(self, step: Duration) -> Self {
        let rounded = self.0.checked_next_multiple_of(nanos(step));
        rounded.map_or(Self::NEVER, Self)
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
