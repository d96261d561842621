//! Measures how long a server has sent nothing, in time during which this process ran.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use boot_time::Instant;
use tokio::task::unconstrained;
use tokio::time::Sleep;

/// A quarter of [`NEWS_LIFETIME`], so that news is told again before it lapses even if a tick is late.
const TICK: Duration = Duration::from_millis(25);

/// What was seen within this long still tells of the present, as `Contact::Down` promises.
pub(crate) const NEWS_LIFETIME: Duration = Duration::from_millis(100);

/// A process that stood still for this long starts to count afresh. It is the default
/// `io_timeout`, and far more than a busy scheduler delays a tick.
const FROZEN: Duration = Duration::from_secs(1);

/// What a connection waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Awaiting {
    AddressMap,
    Lookup,
    Credentials,
    /// An answer that some endpoints never give.
    Subscription,
    #[default]
    Server,
}

/// Shared by a connection and whoever times it.
#[derive(Default)]
pub(crate) struct Activity {
    progressed: AtomicBool,
    reads: AtomicU64,
    awaiting: Mutex<Awaiting>,
}

impl Activity {
    pub fn note_progress(&self) {
        self.progressed.store(true, Ordering::Relaxed);
    }

    /// The server itself has sent something. That a port takes a connection shows less.
    pub fn note_read(&self) {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.note_progress();
    }

    pub fn reads(&self) -> u64 {
        self.reads.load(Ordering::Relaxed)
    }

    /// Whether there has been progress since this was last called.
    pub fn take_progress(&self) -> bool {
        self.progressed.swap(false, Ordering::Relaxed)
    }

    pub fn enter(&self, awaiting: Awaiting) {
        *self.awaiting.lock().unwrap_or_else(PoisonError::into_inner) = awaiting;
        self.note_progress();
    }

    pub fn awaiting(&self) -> Awaiting {
        *self.awaiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tick {
    /// The process has not run for a while, and an answer may be lying unread.
    ProcessStalled,
    Silent(Duration),
    /// Silent for the limit, and the socket has been read since.
    Overdue,
}

/// Ticks only while it is polled, which is while an answer is owed.
pub(crate) struct Silence {
    limit: Duration,
    length: Duration,
    /// All the time that has been counted, silent or not.
    age: Duration,
    counted_to: Instant,
    was_stalled: bool,
    timer: Pin<Box<Sleep>>,
    /// The timer has been polled since it was set.
    is_armed: bool,
}

impl Silence {
    pub fn new(limit: Duration) -> Self {
        let (length, age) = Default::default();
        let timer = Box::pin(tokio::time::sleep(TICK.min(limit)));
        Self {
            limit,
            length,
            age,
            counted_to: Instant::now(),
            was_stalled: false,
            timer,
            is_armed: false,
        }
    }

    pub fn length(&self) -> Duration {
        self.length
    }

    pub fn age(&self) -> Duration {
        self.age
    }

    /// Whether its owner is going to be woken for another tick.
    pub fn will_tick(&self) -> bool {
        self.is_armed && !self.timer.is_elapsed()
    }

    /// The server has just spoken, or has just come to owe an answer.
    pub fn restart(&mut self) {
        (self.length, self.counted_to) = (Duration::ZERO, Instant::now());
    }

    /// `progressed` says whether anything has come since it was last asked.
    pub fn poll_tick(&mut self, cx: &mut Context, progressed: impl FnOnce() -> bool) -> Poll<Tick> {
        // Out of budget, a timer would be pending without having been armed.
        self.is_armed = pin!(unconstrained(self.timer.as_mut())).poll(cx).is_pending();
        if self.is_armed {
            return Poll::Pending;
        }
        let now = Instant::now();
        let tick = self.count(now.duration_since(self.counted_to), progressed());
        self.counted_to = now;
        let to_limit = self.limit.saturating_sub(self.length).max(Duration::from_millis(1));
        let pause = if tick == Tick::Overdue { TICK } else { TICK.min(to_limit) };
        self.timer.as_mut().reset(tokio::time::Instant::now() + pause);
        Poll::Ready(tick)
    }

    fn count(&mut self, gap: Duration, progressed: bool) -> Tick {
        // After a thaw, timers fire before sockets are read. So the tick that reaches the limit
        // decides nothing, and the next one does.
        let had_reached_limit = self.length >= self.limit;
        let counted = gap.min(2 * TICK);
        self.age += counted;
        self.length =
            if progressed || gap >= FROZEN { Duration::ZERO } else { self.length + counted };
        // A machine so busy that every tick is late must still come to a verdict.
        self.was_stalled = gap > NEWS_LIFETIME && !self.was_stalled;
        match self.length {
            _ if self.was_stalled => Tick::ProcessStalled,
            length if had_reached_limit && length >= self.limit => Tick::Overdue,
            length => Tick::Silent(length),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(gaps: &[u64]) -> Vec<Tick> {
        let mut silence = Silence::new(2 * TICK);
        gaps.iter().map(|&gap| silence.count(Duration::from_millis(gap), false)).collect()
    }

    #[tokio::test]
    async fn time_in_which_the_process_stood_still_is_not_silence() {
        let silent = |count| Tick::Silent(TICK * count);
        assert_eq!(ticks(&[25, 25, 1]), [silent(1), silent(2), Tick::Overdue]);
        assert_eq!(ticks(&[25, 25, 500]), [silent(1), silent(2), Tick::ProcessStalled]);
        assert_eq!(
            ticks(&[25, 25, 6000, 25]),
            [silent(1), silent(2), Tick::ProcessStalled, silent(1)]
        );
    }

    #[tokio::test]
    async fn a_starved_process_still_comes_to_a_verdict() {
        assert!(ticks(&[300; 4]).contains(&Tick::Overdue));
    }
}
