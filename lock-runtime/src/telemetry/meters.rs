//! The metrics. Each is labelled by lock type and never by key, of which there is no end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use metrics::{Gauge, Label, SharedString, counter, gauge, histogram};

use crate::core::Event;
use crate::model::{LockError, Text};

fn labels(type_name: &Text) -> Vec<Label> {
    let name = match type_name {
        Text::Static(name) => SharedString::const_str(name),
        Text::Shared(name) => name.clone().into(),
    };
    vec![Label::new("type", name)]
}

pub fn event(type_name: &Text, event: &Event) {
    match event {
        Event::Lost(_) => counter!("business_lock_lost_total", labels(type_name)).increment(1),
        Event::Degraded => counter!("business_lock_degraded_total", labels(type_name)).increment(1),
        Event::ReleaseUnconfirmed => {
            counter!("business_lock_unconfirmed_releases_total", labels(type_name)).increment(1)
        }
        Event::Started => gauge!("business_lock_holders", labels(type_name)).increment(1),
        Event::Stopped(held) => {
            gauge!("business_lock_holders", labels(type_name)).decrement(1);
            histogram!("business_lock_hold_seconds", labels(type_name)).record(*held);
        }
        Event::Waiting | Event::LongHold(_) => {}
    }
}

/// Measures a call from its arrival until it has its lock, is refused or is dropped.
pub(crate) struct CallMeter {
    labels: Vec<Label>,
    waiters: Gauge,
    began: Instant,
    outcome: &'static str,
}

impl CallMeter {
    pub fn start(type_name: &Text) -> Self {
        let waiters = gauge!("business_lock_waiters", labels(type_name));
        waiters.increment(1);
        Self { labels: labels(type_name), waiters, began: Instant::now(), outcome: "cancelled" }
    }

    pub fn finish(mut self, error: Option<&LockError>) {
        self.outcome = match error {
            None => "acquired",
            Some(LockError::Busy { .. }) => "busy",
            Some(LockError::Unavailable { .. }) => "unavailable",
            Some(LockError::Lost { .. }) => "lost",
            Some(LockError::Denied { .. }) => "denied",
            Some(LockError::InvalidKey { .. }) => "invalid_key",
            Some(LockError::Config { .. } | LockError::NotConfigured) => "config",
            Some(LockError::WouldDeadlock { .. }) => "would_deadlock",
            Some(LockError::NotReplayable { .. }) => "not_replayable",
            Some(LockError::ShutDown) => "shut_down",
        };
    }
}

impl Drop for CallMeter {
    fn drop(&mut self) {
        // A recorder that panics must not leave a granted lock without its guard.
        drop(catch_unwind(AssertUnwindSafe(|| {
            self.waiters.decrement(1);
            let mut labels = std::mem::take(&mut self.labels);
            labels.push(Label::new("outcome", self.outcome));
            histogram!("business_lock_wait_seconds", labels.clone()).record(self.began.elapsed());
            counter!("business_lock_calls_total", labels).increment(1);
        })));
    }
}
