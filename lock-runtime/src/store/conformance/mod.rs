//! Holds every store to the contract in [`super`], through the [`Store`](super::Store) trait alone.

mod forgetting;
mod subject;
mod values_and_reservations;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::TryStreamExt;

use self::forgetting::*;
use self::subject::{KEY, Subject};
use self::values_and_reservations::*;
use super::Answer::{Blocked, Done, Gone, Granted};
use super::{Answer, Contact, KeySearch, QUEUE_LIFE, Request, Step, Token};
use crate::model::Mode::{self, Exclusive, Permits, Shared};
use crate::model::{Text, TicketNumber};

macro_rules! suite {
    ($($case:ident,)*) => {
        suite!(memory: $($case)*);
        suite!(redis: $($case)*);
    };
    ($store:ident: $($case:ident)*) => {
        mod $store {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::subject::$store()).await;
            })*
        }
    };
}

suite! {
    steps_apply_in_order_and_then_the_head_is_served_while_it_fits,
    a_step_that_runs_twice_or_late_does_no_harm,
    a_lease_lasts_as_long_as_was_asked_and_then_ends,
    only_the_holder_that_was_seen_is_evicted,
    tokens_rise_past_the_floor,
    the_queue_is_in_order_of_arrival,
    an_entry_and_a_lease_that_was_handed_to_it_end_together,
    a_try_holds_nobody_up_and_does_not_jump_the_queue,
    a_look_shows_every_holder_of_a_large_group,
    only_the_holder_stores_a_value_and_it_expires,
    a_late_remember_or_forget_changes_nothing,
    a_reservation_moves_between_tickets_and_its_steps_may_run_twice,
    a_late_resume_changes_nothing,
    a_reservation_outlives_the_lease_that_resumed_it,
    a_list_has_every_held_key_under_its_prefix_and_no_other,
    every_job_gets_one_reply_and_an_outage_is_known,
    in_a_grace_holds_come_back_and_waiters_queue,
    the_newer_of_two_holds_comes_back_and_neither_once_it_has_ended,
}

const LONG: Duration = Duration::from_secs(600);

/// Ticket `number` is described by its number.
fn acquire(number: u64, mode: Mode, lease: Duration, age: Duration, waiters: usize) -> Step {
    let desc = Text::Shared(number.to_string().into());
    Step::Acquire { ticket: TicketNumber(number), mode, lease, age, waiters, desc }
}

fn wait(number: u64, mode: Mode) -> Step {
    acquire(number, mode, LONG, Duration::ZERO, 1)
}

fn try_once(number: u64, mode: Mode) -> Step {
    acquire(number, mode, LONG, Duration::ZERO, 0)
}

fn renew(number: u64, lease: Duration) -> Step {
    Step::Renew { ticket: TicketNumber(number), lease, desc: None }
}

fn release(number: u64) -> Step {
    Step::Release { ticket: TicketNumber(number), min_hold_left: Duration::ZERO }
}

#[track_caller]
fn token(answer: Answer) -> Token {
    let Granted(token) = answer else { panic!("{answer:?}") };
    token
}

async fn steps_apply_in_order_and_then_the_head_is_served_while_it_fits(store: Subject) {
    token(store.answer(wait(1, Exclusive)).await);
    let steps = [wait(2, Permits(2)), wait(3, Permits(2)), wait(4, Permits(2)), release(1)];
    let answers = store.ask(steps).await.answers;
    assert!(matches!(answers[..], [Granted(_), Granted(_), Blocked, Done]), "{answers:?}");
    assert_eq!(store.answer(wait(5, Permits(9))).await, Blocked);
    store.ask([release(2)]).await;
    assert_eq!(store.who().await, ["3 4 5", ""]);
}

async fn a_step_that_runs_twice_or_late_does_no_harm(store: Subject) {
    for _ in 0..2 {
        let answers = store.ask([wait(1, Exclusive), wait(2, Exclusive)]).await.answers;
        assert!(matches!(answers[..], [Granted(_), Blocked]), "{answers:?}");
    }
    assert_eq!(store.who().await, ["1", "2"]);
    assert_eq!(store.answer(release(1)).await, Done);
    token(store.answer(wait(2, Exclusive)).await);
    for late in [release(1), renew(1, LONG)] {
        assert_eq!(store.answer(late).await, Gone);
    }
    store.ask([Step::Release { ticket: TicketNumber(2), min_hold_left: LONG }]).await;
    assert_eq!(store.answer(release(2)).await, Gone);
    assert_eq!(store.who().await, ["2", ""]);
}

async fn a_lease_lasts_as_long_as_was_asked_and_then_ends(mut store: Subject) {
    let brief = Duration::from_millis(50);
    store.ask([acquire(1, Shared, brief, Duration::ZERO, 0), wait(2, Shared)]).await;
    assert_eq!(store.answer(renew(2, brief)).await, Done);
    store.pass(brief * 2).await;
    assert_eq!(store.answer(renew(1, LONG)).await, Gone);
    assert!(store.last_expiry().await > LONG / 2);
    store.ask([renew(2, LONG * 3)]).await;
    assert!(store.last_expiry().await > LONG * 2);
}

async fn only_the_holder_that_was_seen_is_evicted(mut store: Subject) {
    store.ask([wait(1, Exclusive)]).await;
    let earlier = store.look().await.holders.remove(0);
    store.pass(Duration::from_millis(1)).await;
    let desc = Some(Text::Static("next"));
    token(store.answer(Step::Renew { ticket: TicketNumber(1), lease: LONG, desc }).await);
    assert_eq!(store.answer(Step::Evict(earlier)).await, Gone);
    let current = store.look().await.holders.remove(0);
    assert_eq!(store.answer(Step::Evict(current)).await, Done);
    assert_eq!(store.answer(renew(1, LONG)).await, Gone);
}

async fn tokens_rise_past_the_floor(store: Subject) {
    let mut floor = Token(0);
    for (number, mode) in (1..40).zip([Exclusive, Shared, Permits(2)].into_iter().cycle()) {
        let request = Request {
            contended: number % 2 == 0,
            ..Request::single(KEY.into(), wait(number, mode))
        };
        let granted = token(store.submit(vec![request]).await.remove(0).unwrap().answers.remove(0));
        assert!(granted > floor);
        floor = store.ask([release(number)]).await.snapshot.unwrap().floor;
        assert!(floor >= granted);
    }
}

async fn the_queue_is_in_order_of_arrival(store: Subject) {
    store.ask([wait(0, Exclusive)]).await;
    // Number n arrived n minutes ago.
    let join = |number| acquire(number, Exclusive, LONG, Duration::from_secs(number * 60), 2);
    let everyone = |last| (1..=last).map(join);
    store.ask((1..=30).map(|n| join(n * 7 % 31))).await;
    for number in (1..=30).rev() {
        let snapshot = store.ask(everyone(number)).await.snapshot.unwrap();
        assert_eq!(snapshot.waiters as u64, number * 2);
        store.ask([release((number + 1) % 31), join(number)]).await;
        assert_eq!(store.look().await.holders[0].description(), number.to_string());
    }
}

async fn an_entry_and_a_lease_that_was_handed_to_it_end_together(mut store: Subject) {
    store.ask((0..100).map(|number| wait(number, Exclusive))).await;
    let snapshot = store.ask([release(0)]).await.snapshot.unwrap();
    assert!(snapshot.last_expiry <= QUEUE_LIFE);
    store.pass(QUEUE_LIFE + Duration::from_millis(5)).await;
    token(store.answer(try_once(100, Exclusive)).await);
    assert_eq!(store.look().await.waiters, 0);
}

async fn a_try_holds_nobody_up_and_does_not_jump_the_queue(store: Subject) {
    store.ask([wait(1, Shared)]).await;
    let steps = [try_once(2, Exclusive), try_once(3, Shared), wait(4, Shared)];
    let answers = store.ask(steps).await.answers;
    assert!(matches!(answers[..], [Blocked, Granted(_), Granted(_)]), "{answers:?}");
    let reply = store.ask([wait(5, Exclusive), try_once(6, Shared)]).await;
    assert_eq!(reply.answers[..], [Blocked, Blocked]);
    assert_eq!(reply.snapshot.unwrap().blocker.unwrap().description(), "1");
    assert_eq!(store.who().await, ["1 3 4", "5"]);
}

async fn a_look_shows_every_holder_of_a_large_group(store: Subject) {
    for first in (0..1000).step_by(250) {
        store.ask((first..first + 250).map(|number| wait(number, Shared))).await;
    }
    let numbers: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    assert_eq!(store.who().await[0], numbers.join(" "));
}

async fn a_list_has_every_held_key_under_its_prefix_and_no_other(store: Subject) {
    let request = |key: String| Request::single(key.into(), wait(1, Exclusive));
    let many = (0..1500).map(|number| format!("T*:{number}"));
    store.submit(many.clone().map(request).collect()).await;
    // A large group of readers, with a queue behind it.
    store
        .ask((0..40).map(|number| wait(number, if number < 20 { Shared } else { Exclusive })))
        .await;
    for takes_foreign in [false, true] {
        let keys = async |prefix: &str| -> BTreeSet<String> {
            let pages = store.store.list(KeySearch { prefix: prefix.into(), takes_foreign });
            let pages: Vec<_> = pages.try_collect().await.unwrap();
            pages.iter().flat_map(|page| &page.keys).map(ToString::to_string).collect()
        };
        assert_eq!(keys("T*").await, many.clone().collect());
        assert_eq!(keys("").await, many.clone().chain([KEY.into()]).collect());
    }
}

async fn every_job_gets_one_reply_and_an_outage_is_known(mut store: Subject) {
    let requests = || {
        let request = |key| Request::single(format!("T:{key}").into(), wait(1, Exclusive));
        (0..300).map(|key| Request { contended: key % 2 == 0, ..request(key) }).collect()
    };
    assert_eq!(store.answer(Step::Check).await, Done);
    assert!(store.submit(requests()).await.iter().all(Result::is_ok));
    let server = store.store.server_of(KEY);
    assert_ne!(store.store.contact(server), Contact::Down);

    (store.stop)();
    for result in store.submit(requests()).await {
        assert!(!result.unwrap_err().is_refusal());
    }
    lock_harness::eventually("the store is down", || store.store.contact(server) == Contact::Down);
}
