//! Callers that are polled late, or once and never again.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{call, client, exchange, terms};
use crate::core::{Acquisition, WantedKey};
use crate::model::{Mode, Purpose, Terms, Time};
use crate::store::memory::Table;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// Lets a line wait for a key that is free after `taken_for`. Returns when the line is gone.
fn run(timeout: Duration, taken_for: Duration) -> Duration {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let began = Time::ZERO + Duration::from_secs(1);
    store.write_foreign(began, &"key".into(), "taken", began + taken_for);
    // The next waiter gets its ticket late.
    let first = taken_for.saturating_sub(ROUND_TRIP * 3).max(ROUND_TRIP).min(timeout);
    // With different leases, none can pass its ticket on to the next.
    for seconds in 10..=500 {
        let terms = Terms { ttl: Duration::from_secs(seconds), ..terms(Mode::Exclusive) };
        let timeout = if seconds == 10 { first } else { timeout };
        assert!(call("key", terms, timeout).poll(&mut core, began, Waker::noop()).is_pending());
    }
    let mut now = began;
    while !core.is_idle() && now - began < Duration::from_secs(60) {
        now = exchange(&mut core, &mut store, &identity, now, ROUND_TRIP);
    }
    now - began
}

#[test]
fn it_is_gone_within_three_seconds_from_a_distant_store() {
    for timeout in [500, 1500, 2000, 2100, 2700, 3000, u64::MAX].map(Duration::from_millis) {
        for taken_for in [0, 400, 1400, 1900, 2000].map(Duration::from_millis) {
            let gone_after = run(timeout, taken_for);
            assert!(gone_after < Duration::from_secs(3), "{timeout:?} {taken_for:?}");
        }
    }
}

#[test]
fn a_caller_that_comes_too_late_for_a_free_key_asks_once_more() {
    let is_served = |keys: &[&str], purpose, pauses: &[u64]| {
        let ((identity, mut core), mut store) = (client(1), Table::default());
        let keys = keys.iter().map(|key| WantedKey { key: (*key).into(), outer: None });
        let terms = Terms { purpose, ..terms(Mode::Exclusive) };
        let mut call = Acquisition::new(keys, terms, ROUND_TRIP * 5, false);
        let (mut now, mut pauses) = (Time::ZERO + Duration::from_secs(1), pauses.iter());
        loop {
            if let Poll::Ready(outcome) = call.poll(&mut core, now, Waker::noop()) {
                return outcome.is_ok();
            }
            let next_poll = now + Duration::from_millis(*pauses.next().unwrap_or(&40));
            while now < next_poll {
                now = exchange(&mut core, &mut store, &identity, now, ROUND_TRIP);
            }
        }
    };
    for (keys, purpose) in [
        (&["a"][..], Purpose::Work),
        (&["a", "b"], Purpose::Work),
        (&["a"], Purpose::Once),
        (&["a"], Purpose::Cache),
    ] {
        for pause in [800, 1500, 3000] {
            for pauses in [&[pause][..], &[40, pause], &[40, 40, pause]] {
                assert!(is_served(keys, purpose, pauses), "{keys:?} {purpose:?} {pauses:?}");
            }
        }
        assert!(!is_served(keys, purpose, &[3000, 3000]), "{keys:?} {purpose:?}");
    }
}
