//! Long lines of callers that are polled once, and never again.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::parts::{Woken, call, client, terms};
use crate::model::{Mode, Terms, Time};
use crate::store::memory::Table;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// Lets a line wait for a key that is free after `taken_for`. Returns when the line is gone, and
/// when its last caller is first woken.
fn run(timeout: Duration, taken_for: Duration) -> (Duration, Duration) {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let (began, last) = (Time::ZERO + Duration::from_secs(1), Arc::<Woken>::default());
    store.write_foreign(began, &"key".into(), "taken", began + taken_for);
    // The next waiter gets its ticket late.
    let first = taken_for.saturating_sub(ROUND_TRIP * 3).max(ROUND_TRIP).min(timeout);
    // With different leases, none can pass its ticket on to the next.
    for seconds in 10..=500 {
        let terms = Terms { ttl: Duration::from_secs(seconds), ..terms(Mode::Exclusive) };
        let timeout = if seconds == 10 { first } else { timeout };
        let waker = if seconds == 500 { last.clone().into() } else { Waker::noop().clone() };
        assert!(call("key", terms, timeout).poll(&mut core, began, &waker).is_pending());
    }
    let (mut now, mut woken_at) = (began, Time::NEVER);
    while !core.is_idle() && now - began < Duration::from_secs(60) {
        while core.tick(now) {}
        core.effects.wakers.drain(..).for_each(Waker::wake);
        if last.take() {
            woken_at = woken_at.min(now);
        }
        let sent = core.next_request(now);
        now = now + ROUND_TRIP;
        if let Some((lane, request)) = sent {
            let reply = store.apply(now, &identity, &request, &mut Vec::new());
            core.on_reply(lane, &request, Ok(reply), now);
        }
    }
    (now - began, woken_at - began)
}

#[test]
fn it_is_gone_within_three_seconds_from_a_distant_store() {
    for timeout in [500, 1500, 2000, 2100, 2700, 3000, u64::MAX].map(Duration::from_millis) {
        for taken_for in [0, 400, 1400, 1900, 2000].map(Duration::from_millis) {
            let (gone_after, _) = run(timeout, taken_for);
            assert!(gone_after < Duration::from_secs(3), "{timeout:?} {taken_for:?}");
        }
    }
}

#[test]
fn only_a_waiter_with_a_long_timeout_is_woken_before_it() {
    let woken_after = |seconds| run(Duration::from_secs(seconds), Duration::from_secs(50)).1;
    assert!(woken_after(2) >= Duration::from_secs(2));
    assert!(woken_after(3) < Duration::from_secs(1));
}
