//! Keeps a warning that every call would give from flooding the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

/// How many events of a kind are logged before the rest are counted.
const BURST: u32 = 4;

/// When a flood's count is first logged, and how often after that.
const FIRST_COUNT: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_secs(10);

/// In a forked child the mutex may belong to a thread that is gone.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// A message, and the lock type that it is about.
type Kind = (&'static str, String);

static KINDS: Mutex<BTreeMap<Kind, Tally>> = Mutex::new(BTreeMap::new());

struct Tally {
    /// When what is held back is logged. If there is none by then, the tally starts again.
    due: Instant,
    events: u32,
    held_back: Option<HeldBack>,
}

/// The last of the events that wait to be counted. Dropping it can run the user's code.
struct HeldBack {
    log: Box<dyn FnOnce(Option<u64>) + Send>,
    dispatch: Dispatch,
    earlier: u64,
}

impl Tally {
    fn is_over(&self, now: Instant) -> bool {
        self.due <= now && self.held_back.is_none()
    }

    fn take_due(&mut self, now: Instant) -> Option<HeldBack> {
        let held_back = self.held_back.take_if(|_| self.due <= now)?;
        self.due = now + PERIOD;
        Some(held_back)
    }
}

impl HeldBack {
    fn log(self) {
        let log = || (self.log)(Some(self.earlier));
        // Once any default has been set, `tracing` never again passes an event on to `log`.
        if self.dispatch.is::<NoSubscriber>() {
            log()
        } else {
            tracing::dispatcher::with_default(&self.dispatch, log)
        }
    }
}

/// Runs `log`, now or with a count of the events like it that were left out, or never.
pub(crate) fn throttled(
    message: &'static str,
    lock_type: &str,
    log: impl FnOnce(Option<u64>) + Send + 'static,
) {
    let (kind, now) = ((message, lock_type.to_owned()), Instant::now());
    let fresh = || Tally { due: now + PERIOD, events: 0, held_back: None };
    let Some(mut kinds) = KINDS.try_lock_for(LONGEST_WAIT) else { return log(None) };
    let tally = kinds.entry(kind).or_insert_with(fresh);
    if tally.is_over(now) {
        *tally = fresh();
    }
    tally.events = tally.events.saturating_add(1);
    if tally.events <= BURST {
        drop(kinds);
        return log(None);
    }
    if tally.events == BURST + 1 {
        tally.due = now + FIRST_COUNT;
    }
    let earlier = tally.held_back.as_ref().map_or(0, |last| last.earlier + 1);
    let dispatch = tracing::dispatcher::get_default(Dispatch::clone);
    let _replaced = tally.held_back.replace(HeldBack { log: Box::new(log), dispatch, earlier });
    let due = tally.take_due(now);
    drop(kinds);
    due.into_iter().for_each(HeldBack::log);
}

/// What logs the counts that are due, of floods that have no later event to bring them.
pub(crate) fn counts_to_log() -> Option<impl FnOnce() + Send> {
    let (mut kinds, now) = (KINDS.try_lock()?, Instant::now());
    kinds.retain(|_, tally| !tally.is_over(now));
    let due: Vec<_> = kinds.values_mut().filter_map(|tally| tally.take_due(now)).collect();
    (!due.is_empty()).then_some(move || due.into_iter().for_each(HeldBack::log))
}
