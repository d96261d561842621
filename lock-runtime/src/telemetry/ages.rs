//! The gauge of each type's oldest hold, which is the oldest in any service of the process.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics::gauge;
use parking_lot::Mutex;

use super::meters::{OLDEST_HOLD, labels};
use crate::model::Text;

/// Ages are counted in these parts of a second, which a float adds and subtracts exactly.
const PARTS: f64 = 1024.0;

/// For each type, the age that each service last reported.
static AGES: Mutex<BTreeMap<String, BTreeMap<u64, u64>>> = Mutex::new(BTreeMap::new());

/// Replaces what a service last reported of one type.
pub(crate) fn report_age(client: u64, type_name: &Text, age: Duration) {
    let oldest = |ages: &BTreeMap<u64, u64>| ages.values().max().map_or(0.0, |age| *age as f64);
    let mut types = AGES.lock();
    let ages = types.entry(type_name.to_string()).or_default();
    let before = oldest(ages);
    match (age.as_secs_f64() * PARTS) as u64 {
        0 => ages.remove(&client),
        age => ages.insert(client, age),
    };
    let change = (oldest(ages) - before) / PARTS;
    drop(types);
    gauge!(OLDEST_HOLD, labels(type_name)).increment(change);
}
