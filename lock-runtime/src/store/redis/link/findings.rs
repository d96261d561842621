//! What a store remembers of its endpoint from one connection to the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A trial that was repeated for `CROSSSLOT` is believed for this long. A key that always meets
/// it then adds about two scripts a second.
const RETRIAL_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::store::redis) struct Findings {
    has_connected: AtomicBool,
    hides_servers: AtomicBool,
    retried_at: Mutex<Option<Instant>>,
    /// By their keys.
    epochs: Mutex<HashMap<Arc<str>, KnownEpoch>>,
}

/// Its times are on its server's clock.
#[derive(Clone, Copy)]
pub(super) struct KnownEpoch {
    pub began_micros: u64,
    pub seen_millis: u64,
}

impl Findings {
    pub(super) fn on_connected(&self) {
        self.has_connected.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub(super) fn epoch(&self, key: &str) -> Option<KnownEpoch> {
        self.epochs.lock().get(key).copied()
    }

    /// Returns what was known before.
    pub(super) fn note_epoch(&self, key: &Arc<str>, epoch: KnownEpoch) -> Option<KnownEpoch> {
        self.epochs.lock().insert(key.clone(), epoch)
    }

    pub(super) fn set_hides_servers(&self, hides_servers: bool) {
        self.hides_servers.store(hides_servers, Ordering::Relaxed);
    }

    /// Whether a `SCAN` may pass over some of the servers behind the endpoint.
    pub fn hides_servers(&self) -> bool {
        self.hides_servers.load(Ordering::Relaxed)
    }

    /// Whether a `CROSSSLOT` is worth a new connection and its trial. The endpoint may have been
    /// given more shards, but it may also hash one key in a way that no trial shows.
    pub(super) fn begin_retrial(&self) -> bool {
        let mut retried_at = self.retried_at.lock();
        let is_due = retried_at.is_none_or(|at| at.elapsed() >= RETRIAL_PAUSE);
        if is_due {
            *retried_at = Some(Instant::now());
        }
        is_due
    }
}
