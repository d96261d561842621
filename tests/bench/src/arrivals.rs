//! The calls of a service in production: at random moments, on keys of which a few are popular.

use std::time::Duration;

/// Over all processes. At an exponent of 1, bodies then fill two thirds of the top key's time.
const PER_SECOND: f64 = 1100.0;
const KEYS: u32 = 10_000;
/// A few queries to a database.
const BODY_MICROS: std::ops::RangeInclusive<u64> = 2000..=10_000;

pub struct Arrival {
    /// Since the start of the turn.
    pub at: Duration,
    pub key: u64,
    pub body: Duration,
}

/// The share of one of `processes`: a Poisson process, with keys by Zipf's law.
pub fn draw(seed: u64, exponent: f64, processes: usize, length: Duration) -> Vec<Arrival> {
    let mut total = 0.0;
    let weights_so_far = Vec::from_iter((1..=KEYS).map(|rank| {
        total += f64::from(rank).powf(-exponent);
        total
    }));
    let mean_gap = Duration::from_secs_f64(processes as f64 / PER_SECOND);
    let (mut random, mut at) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
    let next = || {
        at += mean_gap.mul_f64(-(1.0 - random.f64()).ln());
        let point = random.f64() * total;
        let key = weights_so_far.partition_point(|&weight| weight < point) as u64;
        Arrival { at, key, body: Duration::from_micros(random.u64(BODY_MICROS)) }
    };
    std::iter::repeat_with(next).take_while(|arrival| arrival.at < length).collect()
}
