//! Records the whole process's log and metrics, since some come from a service's own thread.
//! Tests stay apart by using a lock type each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};

use lock_tests::Log;
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

static SAMPLES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static HERE: RefCell<BTreeMap<String, f64>> = RefCell::default();
}

/// The calls that this thread has made since it last asked, as `type=A outcome=busy`.
pub fn take_own_calls() -> Vec<String> {
    let repeat = |(series, count): (String, f64)| {
        let labels = series.strip_prefix("business_lock_calls_total ")?;
        Some(vec![labels.to_owned(); count as usize])
    };
    HERE.take().into_iter().filter_map(repeat).flatten().collect()
}

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(|| Log).init();
        assert!(metrics::set_global_recorder(Samples).is_ok());
    });
}

/// How many events have all of `parts`.
pub fn logged(parts: &[&str]) -> usize {
    Log::lines_with(parts).len()
}

/// `series` is a name without `business_lock_`, and all of its labels: `holders type=A`.
pub fn samples(series: &str) -> Vec<f64> {
    SAMPLES.lock().unwrap().get(&format!("business_lock_{series}")).cloned().unwrap_or_default()
}

/// The value of a counter or a gauge.
pub fn total(series: &str) -> f64 {
    samples(series).iter().sum()
}

pub fn all_series() -> Vec<String> {
    SAMPLES.lock().unwrap().keys().cloned().collect()
}

struct Samples;

impl Recorder for Samples {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Series::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        Arc::new(Self(format!("{}{}", key.name(), labels.collect::<String>())))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        SAMPLES.lock().unwrap().entry(self.0.clone()).or_default().push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.record(value as f64);
        _ = HERE
            .try_with(|here| *here.borrow_mut().entry(self.0.clone()).or_default() += value as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("services share a counter, so none may set it");
    }
}

impl GaugeFn for Series {
    fn increment(&self, value: f64) {
        self.record(value);
    }

    fn decrement(&self, value: f64) {
        self.record(-value);
    }

    fn set(&self, value: f64) {
        SAMPLES.lock().unwrap().insert(self.0.clone(), vec![value]);
    }
}
