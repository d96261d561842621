//! The failure of a request, and when to try again.

use std::time::Duration;

use crate::model::Time;
use crate::store::{Fault, FaultKind};

/// A passing fault is retried at once, and then after this much more each time: about as long as a
/// new connection or a redirection takes.
const PASSING_PAUSE: Duration = Duration::from_millis(5);

/// The pause after any other fault starts here and doubles, so an outage costs a lane few attempts.
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub struct LastFailure {
    pub fault: Fault,
    pub at: Time,
    /// How long the lane means to wait before it tries again.
    pub pause: Duration,
    failures: u32,
    retry_at: Time,
}

/// The failures in a row of one kind of request, until one succeeds.
#[derive(Default)]
pub struct Retries(Option<Box<LastFailure>>);

impl Retries {
    pub fn last_failure(&self) -> Option<&LastFailure> {
        self.0.as_deref()
    }

    /// Backs off, for at most `longest`.
    pub fn fail(&mut self, fault: Fault, longest: Duration, key: &str, now: Time) {
        let failures = self.last_failure().map_or(0, |failure| failure.failures.saturating_add(1));
        let pause = longest.min(match fault.kind {
            FaultKind::Transient => PASSING_PAUSE * failures.min(20),
            _ => FIRST_PAUSE * (1 << failures.min(5)),
        });
        // Lanes that failed together should not come back together.
        let retry_at = now + pause - now.jitter(key, pause / 4);
        self.0 = Some(Box::new(LastFailure { fault, at: now, pause, failures, retry_at }));
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// For a caller that cannot wait, which deserves an attempt of its own.
    pub(super) fn cut(&mut self) {
        if let Some(failure) = &mut self.0 {
            failure.retry_at = failure.at;
        }
    }

    /// When a request that is wanted at `wanted` may go.
    pub fn allows(&self, wanted: Time) -> Time {
        self.last_failure().map_or(wanted, |failure| wanted.max(failure.retry_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_to_its_limit_and_can_be_cut() {
        let mut retries = Retries::default();
        let (now, longest) = (Time::ZERO + Duration::from_secs(1), Duration::from_millis(100));
        for most in [20, 40, 80, 100, 100].map(Duration::from_millis) {
            retries.fail(Fault::new(FaultKind::Outage, "down"), longest, "a", now);
            assert!((most * 3 / 4..=most).contains(&(retries.allows(now) - now)));
        }
        retries.cut();
        assert_eq!(retries.allows(now), now);
    }
}
