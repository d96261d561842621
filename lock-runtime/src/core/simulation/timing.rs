//! How long things take in the simulation.

use std::time::Duration;

use fastrand::Rng;

pub const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
pub const STORE_TIMEOUT: Duration = Duration::from_millis(450);
pub const LEAD_GRACE: Duration = Duration::from_secs(2);
pub const GRACE: Duration = Duration::from_secs(2);
pub const CANCEL_DELAY: Duration = Duration::from_millis(300);

/// The longest that a message or a woken task takes when nothing is wrong.
pub const HOP: Duration = Duration::from_micros(300);

pub fn millis(rng: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(choices[rng.usize(..choices.len())])
}
