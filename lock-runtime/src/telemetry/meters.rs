//! The metrics. Each is labelled by lock type and never by key, of which there is no end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use metrics::{
    Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, histogram,
};

use super::gauges::{
    Gauges, HOLDERS, Level, OLDEST_HOLD, REDIS_DOWN, WAITERS, labels, report_failing,
};
use super::outcome;
use crate::core::Event;
use crate::model::Text;

const LOST: &str = "business_lock_lost_total";
const DEGRADED: &str = "business_lock_degraded_total";
const UNCONFIRMED: &str = "business_lock_unconfirmed_releases_total";
const CUT_SHORT: &str = "business_lock_cut_short_total";
const UNSTORED: &str = "business_lock_unstored_values_total";
const GRACES: &str = "business_lock_graces_total";
const HOLD_TIME: &str = "business_lock_hold_seconds";
const WAIT_TIME: &str = "business_lock_wait_seconds";
const CALLS: &str = "business_lock_calls_total";

/// The second in which the metrics were last described. A recorder may be installed at any time,
/// and knows only what is described after that.
static DESCRIBED: AtomicU64 = AtomicU64::new(u64::MAX);

pub(crate) fn describe_again() {
    DESCRIBED.store(u64::MAX, Ordering::Relaxed);
}

/// Makes a type's counters exist, so that their first step shows as a rise.
fn register(type_name: &Text, gauges: &Gauges, second: u64) {
    if gauges.registered.load(Ordering::Relaxed) == second {
        return;
    }
    gauges.registered.store(second, Ordering::Relaxed);
    for name in [LOST, DEGRADED, UNCONFIRMED, CUT_SHORT, UNSTORED] {
        counter!(name, labels(type_name)).increment(0);
    }
    for outcome in outcome::ALL {
        counter!(CALLS, [labels(type_name), vec![Label::new("outcome", outcome)]].concat())
            .increment(0);
    }
}

fn describe(second: u64) {
    if DESCRIBED.load(Ordering::Relaxed) == second {
        return;
    }
    DESCRIBED.store(second, Ordering::Relaxed);
    describe_counter!(CALLS, "Calls for a lock, by how their wait ended");
    describe_histogram!(
        WAIT_TIME,
        Unit::Seconds,
        "Time from a call until it had its lock or was refused"
    );
    describe_gauge!(WAITERS, "Calls that have no answer yet");
    describe_gauge!(HOLDERS, "Keys that are held by a running body or a guard");
    describe_histogram!(HOLD_TIME, Unit::Seconds, "Time for which a key was held");
    describe_gauge!(OLDEST_HOLD, Unit::Seconds, "Age of the oldest hold in this process, or 0");
    describe_counter!(LOST, "Leases that ended under their holder");
    describe_counter!(DEGRADED, "Holds that went on without Redis, under fail_open");
    describe_counter!(UNCONFIRMED, "Releases that Redis did not confirm in time");
    describe_counter!(CUT_SHORT, "Async bodies that were dropped before their end");
    describe_counter!(UNSTORED, "Values of remember or cache that later calls may not get");
    describe_gauge!(REDIS_DOWN, "Services in this process that cannot use a Redis server");
    describe_counter!(GRACES, "Times that Redis lost data, and granted nothing for a moment");
    counter!(GRACES).increment(0);
    report_failing(0);
}

pub fn event(type_name: &Text, event: &Event) {
    match event {
        Event::Lost(_) => counter!(LOST, labels(type_name)).increment(1),
        Event::Degraded => counter!(DEGRADED, labels(type_name)).increment(1),
        Event::ReleaseUnconfirmed => counter!(UNCONFIRMED, labels(type_name)).increment(1),
        Event::Started => {
            let gauges = Gauges::of(type_name);
            gauges.holders.add(1);
            // The call that resumes a reservation has not named its type.
            register(type_name, gauges, DESCRIBED.load(Ordering::Relaxed));
        }
        Event::Stopped(held) => {
            Gauges::of(type_name).holders.add(-1);
            histogram!(HOLD_TIME, labels(type_name)).record(*held);
        }
        Event::Waiting | Event::LongHold(_) => {}
    }
}

pub fn grace() {
    counter!(GRACES).increment(1);
}

pub fn cut_short(type_name: &Text) {
    counter!(CUT_SHORT, labels(type_name)).increment(1);
}

pub fn unstored(type_name: &Text) {
    counter!(UNSTORED, labels(type_name)).increment(1);
}

/// Measures a call from its arrival until it has its lock, is refused or is dropped.
pub(crate) struct CallMeter {
    labels: Vec<Label>,
    waiters: &'static Level,
    began: Instant,
    outcome: &'static str,
}

impl CallMeter {
    pub fn start(type_name: &Text) -> Self {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let (began, gauges) = (Instant::now(), Gauges::of(type_name));
        let (second, waiters) = (began.duration_since(*ORIGIN).as_secs(), &gauges.waiters);
        describe(second);
        register(type_name, gauges, second);
        // It comes first, so that its drop undoes the count if the recorder panics.
        let meter = Self { labels: labels(type_name), waiters, began, outcome: outcome::CANCELLED };
        waiters.add(1);
        meter
    }

    pub fn finish(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }
}

impl Drop for CallMeter {
    fn drop(&mut self) {
        // A recorder that panics must not leave a granted lock without its guard.
        drop(catch_unwind(AssertUnwindSafe(|| {
            self.waiters.add(-1);
            let mut labels = std::mem::take(&mut self.labels);
            labels.push(Label::new("outcome", self.outcome));
            histogram!(WAIT_TIME, labels.clone()).record(self.began.elapsed());
            counter!(CALLS, labels).increment(1);
        })));
    }
}
