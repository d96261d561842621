//! Reports the gauges, since a hold's age grows and a recorder comes with no event to say so.

use std::sync::Arc;
use std::time::Duration;

use super::engine::{Driver, Thread};
use crate::model::Text;
use crate::store::Inbox;
use crate::telemetry;

/// Well under any usual interval between two scrapes.
const INTERVAL: Duration = Duration::from_secs(1);

/// Takes back what it has reported when the service ends.
pub(super) struct Sampler {
    driver: Arc<Driver>,
    client: u64,
    reported: Vec<Text>,
    was_failing: bool,
}

impl Sampler {
    pub async fn run(driver: Arc<Driver>, client: u64) {
        let mut sampler = Self { driver, client, reported: Vec::new(), was_failing: false };
        loop {
            tokio::time::sleep(INTERVAL).await;
            let ages = sampler
                .driver
                .with_state(Thread::Services, |state, now| state.core.oldest_holds(now));
            sampler.report(ages.unwrap_or_default());
            sampler.report_store(sampler.driver.store.is_failing());
            if let Some(repeat) = telemetry::gauges_to_repeat() {
                sampler.driver.log(Box::new(repeat));
            }
        }
    }

    /// A failure is repeated, for a recorder that comes during it.
    fn report_store(&mut self, is_failing: bool) {
        let was_failing = std::mem::replace(&mut self.was_failing, is_failing);
        if is_failing || was_failing {
            let change = i64::from(is_failing) - i64::from(was_failing);
            self.driver.log(Box::new(move || telemetry::report_failing(change)));
        }
    }

    fn report(&mut self, ages: Vec<(Text, Duration)>) {
        let held: Vec<_> = ages.iter().map(|(name, _)| name.clone()).collect();
        let ended = self.reported.drain(..).filter(|name| !held.contains(name));
        for (name, age) in ended.map(|name| (name, Duration::ZERO)).chain(ages) {
            let client = self.client;
            self.driver.log(Box::new(move || telemetry::report_age(client, &name, age)));
        }
        self.reported = held;
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.report(Vec::new());
        self.report_store(false);
    }
}
