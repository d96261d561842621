//! More callers than one request has room for, which the seeded histories never have.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::network::Connection;
use super::world::{ANSWER_TIMEOUT, HOP};
use crate::core::{Acquisition, Core, Settings, WantedKey, WindowSizes};
use crate::model::{Identity, LockError, Mode, Terms, Text, Time};
use crate::store::memory::Table;
use crate::store::{Fault, FaultKind};

pub fn core_of(identity: &Identity) -> Core {
    let settings = Settings {
        identity: identity.clone(),
        answer_timeout: ANSWER_TIMEOUT,
        lead_grace: ANSWER_TIMEOUT,
        confirm_offers: false,
        saves_round_trips: true,
        window: WindowSizes::default(),
        crowd: 256,
    };
    Core::new(settings, Arc::<Connection>::default())
}

/// Lets callers of these modes try a key that is taken, while the first request fails. Expects
/// each to get `Busy`, and returns the number of requests that the store answered.
fn requests_to_refuse(modes: impl Iterator<Item = Mode>) -> usize {
    let identity = Identity { client: 1, host: "host".into(), pid: 1 };
    let mut core = core_of(&identity);
    let (key, mut now) = (Arc::<str>::from("key"), Time::ZERO + Duration::from_secs(1));
    let mut store = Table::default();
    store.write_foreign(now, &key, "taken", Time::NEVER);

    let call = |mode| {
        let terms = Terms { mode, ..Terms::new(Text::Static("TYPE"), Duration::from_secs(30)) };
        let wanted = WantedKey { key: key.clone(), outer: None };
        Acquisition::new([wanted].into_iter(), terms, Duration::ZERO, false)
    };
    let mut calls: Vec<_> = modes.map(call).collect();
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
fn a_crowd_of_tries_is_asked_for_once_after_a_fault() {
    for crowd in [1, 200, 256, 257, 3000] {
        let requests = usize::div_ceil(crowd, 256);
        for mode in [Mode::Shared, Mode::Permits(5)] {
            assert_eq!(requests_to_refuse((0..crowd).map(|_| mode)), requests, "{crowd} {mode:?}");
        }
        assert_eq!(requests_to_refuse((0..crowd).map(|_| Mode::Exclusive)), 1, "{crowd}");
        let mixed = [Mode::Exclusive, Mode::Shared].into_iter().cycle().take(crowd);
        assert!(requests_to_refuse(mixed) <= requests + 1, "{crowd} mixed");
    }
}

#[test]
fn a_line_that_is_not_polled_is_gone_within_three_seconds_from_a_distant_store() {
    let identity = Identity { client: 1, host: "host".into(), pid: 1 };
    let (mut core, mut store) = (core_of(&identity), Table::default());
    let (key, began) = (Arc::<str>::from("key"), Time::ZERO + Duration::from_secs(1));
    // With different leases, none can pass its ticket on to the next.
    for seconds in 10..500 {
        let terms = Terms::new(Text::Static("TYPE"), Duration::from_secs(seconds));
        let wanted = [WantedKey { key: key.clone(), outer: None }].into_iter();
        let mut call = Acquisition::new(wanted, terms, Duration::MAX, false);
        assert!(call.poll(&mut core, began, Waker::noop()).is_pending());
    }
    let mut now = began;
    while !core.is_idle() {
        assert!(now - began < Duration::from_secs(3));
        while core.tick(now) {}
        let sent = core.next_request(now);
        now = now + Duration::from_millis(20);
        if let Some((lane, request)) = sent {
            let reply = store.apply(now, &identity, &request, &mut Vec::new());
            core.on_reply(lane, &request, Ok(reply), now);
        }
    }
}
