//! One service with more calls for free keys than its window or its runtime has room for.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{call, client, terms};
use crate::core::{Acquired, Acquisition, Core};
use crate::model::{LockError, Mode, Time};
use crate::store::Answer;
use crate::store::memory::Table;

const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
struct Counts {
    store_grants: usize,
    started: usize,
    refused: usize,
}

/// Each tick has a number of new calls, and a number of requests that the store can serve.
fn run(ticks: impl Iterator<Item = (usize, usize)>) -> Counts {
    let (identity, mut core) = client(1);
    let (mut store, mut counts) = (Table::default(), Counts::default());
    let (mut calls, mut in_flight) = (Vec::new(), VecDeque::new());
    let (mut now, mut names) = (Time::ZERO + Duration::from_secs(60), 0..);
    for (arrivals, served) in ticks {
        for name in names.by_ref().take(arrivals) {
            calls.push(call(&name.to_string(), terms(Mode::Exclusive), Duration::ZERO));
        }
        calls.retain_mut(|call| {
            match call.poll(&mut core, now, Waker::noop()) {
                Poll::Pending => return true,
                Poll::Ready(Ok(Acquired::Keys(keys, _))) => {
                    core.close_unawaited(keys[0].claim, now);
                    counts.started += 1;
                }
                Poll::Ready(Err(LockError::Unavailable { .. })) => counts.refused += 1,
                Poll::Ready(other) => panic!("{:?}", other.err()),
            }
            false
        });
        while core.tick(now) {}
        in_flight.extend(std::iter::from_fn(|| core.next_request(now)));
        now = now + TICK;
        for (lane, request) in in_flight.drain(..served.min(in_flight.len())) {
            let reply = store.apply(now, &identity, &request, &mut Vec::new());
            counts.store_grants += usize::from(matches!(reply.answers[0], Answer::Granted(_)));
            core.on_reply(lane, &request, Ok(reply), now);
        }
    }
    counts
}

#[test]
fn a_slow_store_grants_hardly_any_key_to_a_caller_that_has_given_up() {
    let counts = run(repeat_n((12, 8), 1000));
    assert!(counts.started > 3600 && counts.started * 50 > counts.store_grants * 49, "{counts:?}");
}

/// Each phase has its new calls and served requests in a tick, and its number of ticks.
fn refusals(phases: &[(usize, usize, usize)]) -> usize {
    let ticks = phases.iter().flat_map(|&(calls, served, ticks)| repeat_n((calls, served), ticks));
    let Counts { started, refused, .. } = run(ticks.clone().chain(repeat_n((0, 100), 50)));
    assert_eq!(started + refused, ticks.map(|(calls, _)| calls).sum::<usize>());
    refused
}

#[test]
fn a_backlog_from_one_stall_is_served() {
    assert_eq!(refusals(&[(10, 100, 10), (500, 0, 1), (1, 0, 27), (1, 1000, 50)]), 0);
}

#[test]
fn a_burst_is_served_to_its_end_although_replies_are_slow() {
    let round_trip = [(0, 0, 11), (0, 2000, 1)];
    let lone = [&[(1, 0, 1)], &round_trip[..]].concat().repeat(2);
    assert_eq!(refusals(&[lone, vec![(3000, 0, 1)], round_trip.repeat(9)].concat()), 0);
}

/// A service whose runtime has a million other tasks to run, and the calls that it has taken on.
struct BehindTasks {
    core: Core,
    calls: Vec<Acquisition>,
    now: Time,
}

impl BehindTasks {
    fn new() -> Self {
        let (_, mut core) = client(1);
        core.settings.queued_tasks = || 1_000_000;
        Self { core, calls: Vec::new(), now: Time::ZERO }
    }

    fn takes_on(&mut self, timeout: Duration) -> bool {
        let mut call = call(&self.calls.len().to_string(), terms(Mode::Exclusive), timeout);
        match call.poll(&mut self.core, self.now, Waker::noop()) {
            Poll::Pending => self.calls.push(call),
            Poll::Ready(Err(LockError::Unavailable { .. })) => return false,
            Poll::Ready(other) => panic!("{:?}", other.err()),
        }
        true
    }

    /// Makes calls until one is refused.
    fn flood(&mut self) -> Option<usize> {
        (0..10_000).find(|_| !self.takes_on(Duration::ZERO))
    }
}

#[test]
fn queued_tasks_refuse_only_the_calls_of_a_flood_that_cannot_outwait_them() {
    let mut service = BehindTasks::new();
    assert_eq!(service.flood(), Some(1024));
    assert!(!service.takes_on(Duration::from_secs(5)));
    assert!(service.takes_on(Duration::from_secs(15)));
    service.core.settings.queued_tasks = || 1000;
    assert!(service.takes_on(Duration::ZERO));
}

#[test]
fn bodies_that_are_running_are_no_flood() {
    let (mut service, mut store) = (BehindTasks::new(), Table::default());
    for _ in 0..2000 {
        assert!(service.takes_on(Duration::ZERO));
        let BehindTasks { core, calls, now } = &mut service;
        core.review(*now);
        let (lane, request) = core.next_request(*now).unwrap();
        let reply = store.apply(*now, &core.settings.identity, &request, &mut Vec::new());
        core.on_reply(lane, &request, Ok(reply), *now);
        let started = calls.last_mut().unwrap().poll(core, *now, Waker::noop());
        assert!(matches!(started, Poll::Ready(Ok(_))));
    }
}

#[test]
fn a_flood_lasts_for_as_long_as_its_calls_keep_coming() {
    let mut service = BehindTasks::new();
    service.flood();
    for mut call in service.calls.drain(..) {
        call.retreat(&mut service.core, 0, service.now);
    }
    for _ in 0..50 {
        service.now = service.now + TICK;
        assert!(!service.takes_on(Duration::ZERO));
    }
    service.now = service.now + TICK * 11;
    assert!(service.takes_on(Duration::ZERO));
}
