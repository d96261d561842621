use std::time::Duration;

/// Pauses that double, each cut by up to a quarter so that a fleet does not retry in step.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn millis(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_millis(first), longest: Duration::from_millis(longest) }
    }

    pub fn after(self, failures: u32) -> Duration {
        let full = self.first.saturating_mul(2_u32.saturating_pow(failures)).min(self.longest);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}
