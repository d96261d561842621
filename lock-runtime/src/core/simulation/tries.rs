//! More callers than one request has room for, which the seeded histories never have.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{call, client, terms};
use super::timing::HOP;
use crate::model::{LockError, Mode, Time};
use crate::store::memory::Table;
use crate::store::{Fault, FaultKind};

/// Lets callers of these modes try a key that is taken, while the first request fails. Expects
/// each to get `Busy`, and returns the number of requests that the store answered.
fn requests_to_refuse(modes: impl Iterator<Item = Mode>) -> usize {
    let (identity, mut core) = client(1);
    let (mut store, mut now) = (Table::default(), Time::ZERO + Duration::from_secs(1));
    store.write_foreign(now, &"key".into(), "taken", Time::NEVER);

    let mut calls: Vec<_> = modes.map(|mode| call("key", terms(mode), Duration::ZERO)).collect();
    let mut fault = Some(Fault::new(FaultKind::Transient, "closed").unsent());
    let mut answered = 0;
    while !calls.is_empty() {
        calls.retain_mut(|call| match call.poll(&mut core, now, Waker::noop()) {
            Poll::Pending => true,
            Poll::Ready(Err(LockError::Busy { .. })) => false,
            Poll::Ready(other) => panic!("{:?} after {answered} answers", other.err()),
        });
        while core.tick(now) {}
        let sent = core.next_request(now);
        now = now + HOP;
        if let Some((lane, request)) = sent {
            let result = match fault.take() {
                Some(fault) => Err(fault),
                None => Ok(store.apply(now, &identity, &request, &mut Vec::new())),
            };
            answered += usize::from(result.is_ok());
            core.on_reply(lane, &request, result, now);
        }
    }
    answered
}

#[test]
fn many_tries_are_asked_for_once_after_a_fault() {
    for tries in [1, 200, 256, 257, 3000] {
        let requests = usize::div_ceil(tries, 256);
        for mode in [Mode::Shared, Mode::Permits(5)] {
            assert_eq!(requests_to_refuse((0..tries).map(|_| mode)), requests, "{tries} {mode:?}");
        }
        assert_eq!(requests_to_refuse((0..tries).map(|_| Mode::Exclusive)), 1, "{tries}");
        let mixed = [Mode::Exclusive, Mode::Shared].into_iter().cycle().take(tries);
        assert!(requests_to_refuse(mixed) <= requests + 1, "{tries} mixed");
    }
}
