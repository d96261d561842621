//! What every stress sets up. The main thread directs and measures, and the callers are tasks.

use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lock_harness::Server;
use lock_runtime::{LockGuard, LockService, LockType, MutexElement};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::meter::{redis_cpu, resident_bytes};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub const SECOND: Duration = Duration::from_secs(1);

pub const MEGABYTE: f64 = 1e6;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn key(name: impl Display) -> MutexElement {
    MutexElement::new(LockType::new("BENCH"), name)
}

pub fn service(url: &str) -> LockService {
    RUNTIME.block_on(LockService::connect(url)).unwrap()
}

pub fn services(url: &str, count: usize) -> Vec<LockService> {
    (0..count).map(|_| service(url)).collect()
}

/// Asks for all of them at once, and keeps those that are granted.
pub fn take_all(
    locks: &LockService,
    mutexes: impl Iterator<Item = MutexElement>,
) -> Vec<LockGuard> {
    let mut calls = JoinSet::new();
    for mutex in mutexes {
        let locks = locks.clone();
        calls.spawn_on(async move { locks.lock(&mutex, SECOND).await }, RUNTIME.handle());
    }
    RUNTIME.block_on(calls.join_all()).into_iter().flatten().collect()
}

/// Waits until `condition` holds, or for `limit`.
pub fn wait_up_to(limit: Duration, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() && began.elapsed() < limit {
        std::thread::sleep(ms(2));
    }
}

/// What a server spends while `work` runs.
pub struct Cost {
    pub cpu_seconds: f64,
    pub seconds: f64,
}

impl Cost {
    pub fn of(server: &Server, work: impl FnOnce()) -> Self {
        let cpu = || redis_cpu(std::slice::from_ref(server));
        let (before, began) = (cpu(), Instant::now());
        work();
        Self { cpu_seconds: cpu() - before, seconds: began.elapsed().as_secs_f64() }
    }

    /// The share of one core.
    pub fn load(&self) -> f64 {
        self.cpu_seconds / self.seconds
    }
}

/// Runs `work`, and meanwhile `step` again and again on each of `threads` threads.
pub fn meanwhile<T>(threads: usize, step: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _end = SetOnDrop(&is_over);
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    step();
                }
            });
        }
        work()
    })
}

/// How far resident memory rises while `work` runs, in bytes.
pub fn memory_growth(work: impl FnOnce()) -> f64 {
    let before = resident_bytes();
    peak_memory(work) - before
}

/// The most resident memory while `work` runs, in bytes.
pub fn peak_memory(work: impl FnOnce()) -> f64 {
    let peak = std::sync::Mutex::new(0.0_f64);
    let sample = || {
        std::thread::sleep(ms(50));
        let mut peak = peak.lock().unwrap();
        *peak = peak.max(resident_bytes());
    };
    meanwhile(1, sample, work);
    peak.into_inner().unwrap()
}

/// Stops a scoped thread, even if the scope ends in a panic.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
