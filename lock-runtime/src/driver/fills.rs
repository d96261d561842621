//! The callers of one service that wait for a key's value to be remembered, and get it together.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::engine::Driver;
use super::handle::{Handle, exchange_in_time};
use crate::store::{MemoStep, Request, Step};

/// How often the store is asked, in case it could not tell.
const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Fills(Mutex<HashMap<Arc<str>, Weak<Fill>>>);

/// Its waiters own it.
struct Fill {
    key: Arc<str>,
    driver: Arc<Driver>,
    found: watch::Sender<Option<Found>>,
    told: Arc<Notify>,
}

#[derive(Clone)]
struct Found {
    value: Arc<[u8]>,
    /// A call that began after this may have begun after the value was forgotten.
    asked: Instant,
}

impl Fills {
    fn of(&self, key: &str) -> Option<Arc<Fill>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// Gives the key's waiters a value that the store had at some time after `asked`.
    pub fn share(&self, key: &str, value: &Arc<[u8]>, asked: Instant) {
        if let Some(fill) = self.of(key) {
            fill.found.send_replace(Some(Found { value: value.clone(), asked }));
        }
    }

    /// The store says that it has a value for the key.
    pub(super) fn on_told(&self, key: &str) {
        self.of(key).into_iter().for_each(|fill| fill.told.notify_one());
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        let mut fills = self.driver.fills.0.lock();
        if fills.get(&self.key).is_some_and(|fill| fill.strong_count() == 0) {
            fills.remove(&self.key);
        }
        self.told.notify_one();
    }
}

impl Handle {
    /// The next value for `key` that is good for a call that `began` then. It may never come.
    pub async fn next_value(&self, key: &Arc<str>, began: Instant) -> Arc<[u8]> {
        let fill = self.join(key);
        let mut found = fill.found.subscribe();
        let value = async {
            let is_fresh =
                |found: &Option<Found>| found.as_ref().is_some_and(|it| it.asked >= began);
            let found = found.wait_for(is_fresh).await.ok().and_then(|found| found.clone());
            found.expect("the fill has the sender").value
        };
        if self.driver.store.abilities().answers_at_once {
            value.await
        } else {
            self.driver.wakers.shield(value).await
        }
    }

    fn join(&self, key: &Arc<str>) -> Arc<Fill> {
        let mut fills = self.driver.fills.0.lock();
        if let Some(fill) = fills.get(key).and_then(Weak::upgrade) {
            return fill;
        }
        let (key, driver, told) = (key.clone(), self.driver.clone(), Arc::<Notify>::default());
        let fill =
            Arc::new(Fill { key, driver, found: watch::Sender::new(None), told: told.clone() });
        fills.insert(fill.key.clone(), Arc::downgrade(&fill));
        // A store that answers at once has no other client.
        if !self.driver.store.abilities().answers_at_once {
            self.runtime.spawn(look_out(Arc::downgrade(&fill), told));
        }
        fill
    }
}

/// Fetches the value once for all the waiters, until they have gone.
async fn look_out(fill: Weak<Fill>, told: Arc<Notify>) {
    loop {
        let _ = tokio::time::timeout(POLL, told.notified()).await;
        let Some(fill) = fill.upgrade() else { return };
        let recall = Request::single(fill.key.clone(), Step::Memo(Box::new(MemoStep::Recall)));
        let (asked, reply) = (Instant::now(), exchange_in_time(&fill.driver, recall).await);
        if let Some(value) = reply.ok().and_then(|reply| reply.snapshot?.remembered) {
            fill.found.send_replace(Some(Found { value, asked }));
        }
    }
}
