//! Locks that have nothing to do with a stress, and should not feel it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lock_runtime::{LockGuard, LockService};

use super::figure::Figure;
use super::stage::{SECOND, SetOnDrop, key, meanwhile, ms, take_all};

/// Leases of 1 s, which need a renewal three times a second. One that was refused counts as lost.
pub struct Leases {
    wanted: usize,
    guards: Vec<LockGuard>,
}

impl Leases {
    pub fn hold(locks: &LockService, count: usize) -> Self {
        let mutexes = (0..count).map(|index| key(format!("lease-{index}")).ttl(SECOND));
        Self { wanted: count, guards: take_all(locks, mutexes) }
    }

    pub fn lost(self) -> Figure {
        let lost = self.wanted - self.guards.iter().filter(|guard| guard.is_held()).count();
        let figure = Figure::new(format!("1 s leases lost, of {}", self.wanted), lost as f64);
        // Each would wait for its release, from a service that may be swamped.
        std::mem::forget(self);
        figure.at_most(0.0)
    }
}

/// Tries a free lock every 10 ms while `work` runs. A refusal counts with the time that it took.
pub fn beside<T>(locks: &LockService, work: impl FnOnce() -> T) -> (T, [Figure; 3]) {
    let is_over = AtomicBool::new(false);
    let probe = || {
        let (mut waits, mut refused) = (Vec::new(), 0);
        while waits.is_empty() || !is_over.load(Relaxed) {
            let called = Instant::now();
            let guard = locks.lock_blocking(&key("unrelated"), Duration::ZERO);
            waits.push(called.elapsed());
            refused += u32::from(guard.map(drop).is_err());
            std::thread::sleep(ms(10));
        }
        waits.sort();
        let percentile = |percent: usize| {
            let wait = waits[((waits.len() - 1) * percent).div_ceil(100)];
            Figure::new(format!("an unrelated lock: p{percent} wait, ms"), wait.as_secs_f64() * 1e3)
        };
        let refused = Figure::new("an unrelated lock: refusals", refused.into());
        [percentile(50), percentile(99), refused.at_most(0.0)]
    };
    std::thread::scope(|scope| {
        let probe = scope.spawn(probe);
        let result = {
            let _end = SetOnDrop(&is_over);
            work()
        };
        (result, probe.join().unwrap())
    })
}

/// Runs a flood, and says what other locks of the service felt of it.
pub fn beside_leases(locks: &LockService, flood: impl FnOnce() -> Vec<Figure>) -> Vec<Figure> {
    let (leases, degraded) = (Leases::hold(locks, 100), AtomicUsize::new(0));
    let probe = || {
        let guard = locks.lock_blocking(&key("fails-open").fail_open(true), Duration::ZERO);
        degraded.fetch_add(guard.is_ok_and(|guard| guard.is_degraded()).into(), Relaxed);
        std::thread::sleep(ms(10));
    };
    let mut figures = meanwhile(1, probe, flood);
    std::thread::sleep(SECOND);
    let degraded = Figure::new("unrelated calls degraded", degraded.into_inner() as f64);
    figures.extend([degraded.at_most(0.0), leases.lost()]);
    figures
}
