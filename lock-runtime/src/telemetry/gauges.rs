//! The gauges, which are counted here for the whole process and then set.
//!
//! A recorder may be installed at any time. If it were told only of changes, it would miss the
//! start of a hold and see its end.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use metrics::{Gauge, Label, SharedString, gauge};
use parking_lot::Mutex;

use crate::model::Text;

pub(super) const HOLDERS: &str = "business_lock_holders";
pub(super) const WAITERS: &str = "business_lock_waiters";
pub(super) const OLDEST_HOLD: &str = "business_lock_oldest_hold_seconds";
pub(super) const REDIS_DOWN: &str = "business_lock_redis_down";

/// Beside a slow recorder a busy level changes during every `set`, and the caller must get on.
const MOST_SETS: usize = 4;

/// A hash table that only grows. Callers take no mutex for it, which a forked child could find
/// locked for ever.
static TYPES: [OnceLock<Box<Gauges>>; 64] = [const { OnceLock::new() }; 64];

/// Those of one lock type.
pub(super) struct Gauges {
    type_name: Text,
    pub holders: Level,
    pub waiters: Level,
    /// The second in which its counters were last registered.
    pub registered: AtomicU64,
    oldest_millis: Level,
    /// The age that each service last reported.
    ages: Mutex<BTreeMap<u64, Duration>>,
    next: OnceLock<Box<Self>>,
}

pub(super) struct Level {
    name: &'static str,
    type_name: Text,
    per_unit: f64,
    value: AtomicI64,
}

impl Gauges {
    pub fn of(type_name: &Text) -> &'static Self {
        let hash = crc16::State::<crc16::XMODEM>::calculate(type_name.as_bytes());
        let mut slot = &TYPES[usize::from(hash) % TYPES.len()];
        loop {
            let gauges = slot.get_or_init(|| Box::new(Self::new(type_name)));
            if *gauges.type_name == **type_name {
                return gauges;
            }
            slot = &gauges.next;
        }
    }

    fn new(type_name: &Text) -> Self {
        let level = |name, per_unit| Level {
            name,
            type_name: type_name.clone(),
            per_unit,
            value: 0.into(),
        };
        Self {
            type_name: type_name.clone(),
            holders: level(HOLDERS, 1.0),
            waiters: level(WAITERS, 1.0),
            oldest_millis: level(OLDEST_HOLD, 1000.0),
            registered: u64::MAX.into(),
            ages: Mutex::default(),
            next: OnceLock::new(),
        }
    }
}

impl Level {
    pub fn add(&self, change: i64) {
        self.value.fetch_add(change, SeqCst);
        self.show();
    }

    fn show(&self) {
        show(&gauge!(self.name, labels(&self.type_name)), &self.value, self.per_unit);
    }
}

/// Threads may set a gauge out of order, so each looks again afterwards.
fn show(gauge: &Gauge, level: &AtomicI64, per_unit: f64) {
    let mut value = level.load(SeqCst);
    for _ in 0..MOST_SETS {
        // The end of a hold can be reported by one thread before its start is by another.
        gauge.set(value.max(0) as f64 / per_unit);
        if std::mem::replace(&mut value, level.load(SeqCst)) == value {
            break;
        }
    }
}

pub(super) fn labels(type_name: &Text) -> Vec<Label> {
    let name = match type_name {
        Text::Static(name) => SharedString::const_str(name),
        Text::Shared(name) => name.clone().into(),
    };
    vec![Label::new("type", name)]
}

/// Replaces what a service last reported of the oldest hold of one type.
pub(crate) fn report_age(client: u64, type_name: &Text, age: Duration) {
    let gauges = Gauges::of(type_name);
    let mut ages = gauges.ages.lock();
    match age {
        Duration::ZERO => ages.remove(&client),
        age => ages.insert(client, age),
    };
    let oldest = ages.values().max().map_or(0, |age| age.as_millis() as i64);
    gauges.oldest_millis.value.store(oldest, SeqCst);
    drop(ages);
    gauges.oldest_millis.show();
}

/// Changes the count of services that cannot use their store, and shows it.
pub(crate) fn report_failing(change: i64) {
    static FAILING: AtomicI64 = AtomicI64::new(0);
    FAILING.fetch_add(change, SeqCst);
    show(&gauge!(REDIS_DOWN), &FAILING, 1.0);
}

/// What tells a new recorder of the holders and waiters that there are, if there are any.
pub(crate) fn gauges_to_repeat() -> Option<impl FnOnce() + Send> {
    let chain = |first: &'static OnceLock<_>| {
        std::iter::successors(first.get().map(Box::as_ref), |it: &&'static Gauges| {
            it.next.get().map(Box::as_ref)
        })
    };
    let levels = TYPES.iter().flat_map(chain).flat_map(|it| [&it.holders, &it.waiters]);
    let raised: Vec<_> = levels.filter(|level| level.value.load(SeqCst) > 0).collect();
    (!raised.is_empty()).then_some(move || raised.into_iter().for_each(Level::show))
}
