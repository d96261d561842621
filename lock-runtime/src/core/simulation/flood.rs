//! One service with more calls for free keys than its window has room for.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{TTL, call, client, exchange, terms};
use crate::core::records::Outbox;
use crate::core::{Acquired, WINDOW};
use crate::model::{LockError, Mode, Purpose, Terms, Time};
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
fn run(window: usize, ticks: impl Iterator<Item = (usize, usize)>) -> Counts {
    let (identity, mut core) = client(1);
    core.outbox = Outbox::new(window);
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
    let counts = run(64, repeat_n((12, 8), 1000));
    assert!(counts.started > 3600 && counts.started * 20 > counts.store_grants * 19, "{counts:?}");
}

/// Each phase has its new calls and served requests in a tick, and its number of ticks.
fn refusals(phases: &[(usize, usize, usize)]) -> usize {
    let ticks = phases.iter().flat_map(|&(calls, served, ticks)| repeat_n((calls, served), ticks));
    let Counts { started, refused, .. } = run(WINDOW, ticks.clone().chain(repeat_n((0, 100), 50)));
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

#[test]
fn a_slow_store_gets_no_more_at_once_than_lets_a_renewal_through() {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let (mut now, mut in_flight) = (Time::ZERO + Duration::from_secs(60), VecDeque::new());
    for key in 0..12_000 {
        let mut call = call(&key.to_string(), terms(Mode::Exclusive), 100 * TTL);
        assert!(call.poll(&mut core, now, Waker::noop()).is_pending());
    }
    // It serves a thousand a second, so it would take two seconds over a full window.
    for _ in 0..800 {
        in_flight.extend(std::iter::from_fn(|| core.next_request(now)));
        now = now + TICK;
        for (lane, request) in in_flight.drain(..10) {
            let reply = store.apply(now, &identity, &request, &mut Vec::new());
            core.on_reply(lane, &request, Ok(reply), now);
        }
    }
    assert!((200..500).contains(&in_flight.len()), "{}", in_flight.len());
}

#[test]
fn calls_are_refused_once_more_callers_have_been_woken_than_can_come_in_time() {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let now = Time::ZERO + Duration::from_secs(60);
    let admitted = (0..100_000).take_while(|key| {
        let mut call = call(&key.to_string(), terms(Mode::Exclusive), Duration::ZERO);
        let is_admitted = call.poll(&mut core, now, Waker::noop()).is_pending();
        exchange(&mut core, &mut store, &identity, now, Duration::ZERO);
        is_admitted
    });
    let admitted = admitted.count();
    assert!((2 * WINDOW..30_000).contains(&admitted), "{admitted}");
}

#[test]
fn a_cache_reads_for_as_long_as_the_store_answers() {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let terms = Terms { purpose: Purpose::Cache, ..terms(Mode::Exclusive) };
    let mut calls = Vec::from_iter((0..300).map(|key| call(&key.to_string(), terms.clone(), TTL)));
    let mut now = Time::ZERO + Duration::from_secs(60);
    // The reads alone take six times `answer_timeout`.
    while !calls.is_empty() {
        calls.retain_mut(|call| match call.poll(&mut core, now, Waker::noop()) {
            Poll::Pending => true,
            Poll::Ready(outcome) => outcome.map(|_| false).unwrap(),
        });
        now = exchange(&mut core, &mut store, &identity, now, TICK);
    }
}

#[test]
fn the_renewals_of_many_groups_are_spread_over_their_leases() {
    let ((identity, mut core), mut store) = (client(1), Table::default());
    let mut calls =
        Vec::from_iter((0..2000).map(|key| call(&key.to_string(), terms(Mode::Shared), TTL)));
    let (mut now, mut renewals) = (Time::ZERO + Duration::from_secs(60), Vec::new());
    for _ in 0..300 {
        calls.retain_mut(|call| call.poll(&mut core, now, Waker::noop()).is_pending());
        while core.tick(now) {}
        let requests = Vec::from_iter(std::iter::from_fn(|| core.next_request(now)));
        renewals.push(if calls.is_empty() { requests.len() } else { 0 });
        for (lane, request) in requests {
            let reply = store.apply(now, &identity, &request, &mut Vec::new());
            core.on_reply(lane, &request, Ok(reply), now);
        }
        now = now + TTL / 300;
    }
    let (most, all) = (renewals.iter().max().unwrap(), renewals.iter().sum::<usize>());
    assert!(*most < 60 && (5800..6200).contains(&all), "{most} of {all} at once");
}
