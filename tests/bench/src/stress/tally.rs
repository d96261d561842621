//! Calls on keys of their own, and a count of their answers that does not grow with their number.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lock_runtime::{LockError, LockService};

use super::stage::{RUNTIME, key, ms};

const TIMEOUT: Duration = ms(100);

/// Answers are counted by the step in which they came.
pub const STEP: Duration = ms(250);
const STEPS: usize = 400;

#[derive(Clone, Copy)]
pub enum Answer {
    Granted,
    Degraded,
    Unavailable,
    /// No free key should get any other error.
    Other,
}

pub struct Tally {
    locks: LockService,
    began: Instant,
    counts: Vec<[AtomicU64; 4]>,
    calls: AtomicU64,
    live: AtomicU64,
    most_live: AtomicU64,
    longest_micros: AtomicU64,
    refusal_micros: AtomicU64,
}

impl Tally {
    /// It lives as long as the process, as some of its calls may.
    pub fn start(locks: &LockService) -> &'static Self {
        Box::leak(Box::new(Self {
            locks: locks.clone(),
            began: Instant::now(),
            counts: (0..STEPS).map(|_| Default::default()).collect(),
            calls: 0.into(),
            live: 0.into(),
            most_live: 0.into(),
            longest_micros: 0.into(),
            refusal_micros: 0.into(),
        }))
    }

    /// Takes a lock that nobody else wants, and drops it.
    pub async fn call(&self, timeout: Duration, fail_open: bool) {
        self.calls.fetch_add(1, Relaxed);
        let (mutex, called) = (key(fastrand::u64(..)).fail_open(fail_open), Instant::now());
        let answer = match self.locks.lock(&mutex, timeout).await {
            Ok(guard) if guard.is_degraded() => Answer::Degraded,
            Ok(_) => Answer::Granted,
            Err(LockError::Unavailable { .. }) => Answer::Unavailable,
            Err(_) => Answer::Other,
        };
        let micros = called.elapsed().as_micros() as u64;
        self.longest_micros.fetch_max(micros, Relaxed);
        if let Answer::Unavailable = answer {
            self.refusal_micros.fetch_add(micros, Relaxed);
        }
        self.counts[step(self.began.elapsed())][answer as usize].fetch_add(1, Relaxed);
    }

    /// Starts a call in a task of its own, as a server would for a request.
    pub fn arrive(&'static self, fail_open: bool) {
        self.most_live.fetch_max(self.live.fetch_add(1, Relaxed) + 1, Relaxed);
        RUNTIME.spawn(async move {
            self.call(TIMEOUT, fail_open).await;
            self.live.fetch_sub(1, Relaxed);
        });
    }

    /// Calls arrive whether or not earlier ones are answered. Returns the rate that was reached.
    pub fn arrive_at(&'static self, per_second: f64, length: Duration) -> f64 {
        let (began, mut arrived) = (Instant::now(), 0.0);
        while began.elapsed() < length {
            if arrived < began.elapsed().as_secs_f64() * per_second {
                (0..10).for_each(|_| self.arrive(false));
                arrived += 10.0;
            } else {
                std::thread::sleep(ms(1));
            }
        }
        arrived / length.as_secs_f64()
    }

    /// Between two times since the start.
    pub fn per_second(&self, answer: Answer, span: Range<Duration>) -> f64 {
        let steps = step(span.start)..step(span.end);
        self.count(answer, steps.clone()) / (STEP * steps.len() as u32).as_secs_f64()
    }

    pub fn total(&self, answer: Answer) -> f64 {
        self.count(answer, 0..STEPS)
    }

    fn count(&self, answer: Answer, steps: Range<usize>) -> f64 {
        self.counts[steps].iter().map(|counts| counts[answer as usize].load(Relaxed) as f64).sum()
    }

    pub fn calls(&self) -> f64 {
        self.calls.load(Relaxed) as f64
    }

    /// Arrivals that have no answer yet.
    pub fn live(&self) -> f64 {
        self.live.load(Relaxed) as f64
    }

    pub fn most_live(&self) -> f64 {
        self.most_live.load(Relaxed) as f64
    }

    /// From a call's first poll to its answer.
    pub fn longest_millis(&self) -> f64 {
        self.longest_micros.load(Relaxed) as f64 / 1e3
    }

    pub fn mean_refusal_millis(&self) -> f64 {
        self.refusal_micros.load(Relaxed) as f64 / 1e3 / self.total(Answer::Unavailable)
    }
}

fn step(time: Duration) -> usize {
    (time.div_duration_f64(STEP) as usize).min(STEPS - 1)
}
