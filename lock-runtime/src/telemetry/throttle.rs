//! Keeps a warning that every call would give from flooding the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Dispatch;

/// How many events of a kind are logged before the rest are counted.
const BURST: u32 = 4;

/// When a flood's count is first logged, and how often after that.
const FIRST_COUNT: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_secs(10);

const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// A message, and the lock type that it is about.
type Kind = (&'static str, String);

static KINDS: Mutex<BTreeMap<Kind, State>> = Mutex::new(BTreeMap::new());

struct State {
    /// When the count starts again, unless a flood is still going on.
    until: Instant,
    events: u32,
    held_back: u64,
    /// The last event that was held back.
    latest: Option<Box<dyn FnOnce(Option<u64>) + Send>>,
}

/// Runs `log`, now or with a count of the events like it that were left out, or never.
pub(crate) fn throttled(
    message: &'static str,
    lock_type: &str,
    log: impl FnOnce(Option<u64>) + Send + 'static,
) {
    let (kind, now) = ((message, lock_type.to_owned()), Instant::now());
    let fresh = || State { until: now + PERIOD, events: 0, held_back: 0, latest: None };
    // In a forked child the mutex may belong to a thread that is gone.
    let Some(mut kinds) = KINDS.try_lock_for(LONGEST_WAIT) else { return log(None) };
    let state = kinds.entry(kind.clone()).or_insert_with(fresh);
    if state.until <= now {
        *state = State { held_back: state.held_back, latest: state.latest.take(), ..fresh() };
    }
    state.events = state.events.saturating_add(1);
    if state.events <= BURST {
        drop(kinds);
        return log(None);
    }
    state.held_back += 1;
    state.latest = Some(Box::new(log));
    if state.events == BURST + 1 {
        state.until = now + PERIOD;
        drop(kinds);
        let dispatch = tracing::dispatcher::get_default(Dispatch::clone);
        let count = move || tracing::dispatcher::with_default(&dispatch, || log_counts(&kind));
        // With no thread to be had, the count waits for the next flood.
        drop(std::thread::Builder::new().name("business-lock-log".into()).spawn(count));
    }
}

fn log_counts(kind: &Kind) {
    std::thread::sleep(FIRST_COUNT);
    loop {
        let mut kinds = KINDS.lock();
        let Some(state) = kinds.get_mut(kind) else { return };
        let Some(log) = state.latest.take() else { return drop(kinds.remove(kind)) };
        let left_out = std::mem::take(&mut state.held_back) - 1;
        state.until = Instant::now() + PERIOD * 2;
        drop(kinds);
        log(Some(left_out));
        std::thread::sleep(PERIOD);
    }
}
