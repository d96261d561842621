use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_harness::Flow;
use lock_runtime::LockService;
use lock_tests::*;
use tokio::time::sleep;

use crate::{PROMPTLY, Rig};

async fn commands_per_second(rig: &Rig) -> f64 {
    let (began, before) = (Instant::now(), rig.server.commands());
    sleep(ms(3000)).await;
    (rig.server.commands() - before) as f64 / began.elapsed().as_secs_f64()
}

/// Beside its calls' own, a service that holds a lock sends one script a second.
#[track_caller]
fn assert_scripts(sent: u64, needed: u64, began: Instant) {
    assert!(
        (needed..=needed + began.elapsed().as_secs() + 1).contains(&sent),
        "{sent} for {needed}"
    );
}

#[tokio::test]
async fn nothing_outlives_ten_thousand_calls() {
    let rig = Rig::start().await;
    let locks = LockService::builder(rig.server.url()).io_timeout(PROMPTLY).build().unwrap();
    for round in 0..50 {
        let spawn = |index: u32| {
            let (locks, mutex) = (locks.clone(), key((round * 200 + index) / 3).ttl(ms(3000)));
            let body = move |_| async move {
                match index % 40 {
                    0 => std::panic::resume_unwind(Box::new("on purpose")),
                    1..10 => std::future::pending().await,
                    10..20 => Err(()),
                    _ => Ok(()),
                }
            };
            tokio::spawn(async move {
                tokio::time::timeout(ms(index.into()) / 8, locks.run(&mutex, PROMPTLY, body)).await
            })
        };
        join_all((0..200).map(spawn)).await;
    }
    until("no key is left", async || rig.server.lock_keys().is_empty()).await;
    sleep(ms(500)).await;
    let before = script_calls(&rig.server);
    sleep(ms(3000)).await;
    assert_eq!(script_calls(&rig.server), before);
    assert_eq!(rig.server.call::<u32>(&["DBSIZE"]), 2, "the counter and the epoch");
}

#[tokio::test]
async fn an_uncontended_lock_takes_two_round_trips() {
    let rig = Rig::start().await;
    for mutex in [key("a"), key("a").shared(), key("a").permits(2)] {
        let (before, began) = (script_calls(&rig.server), Instant::now());
        for _ in 0..20 {
            rig.locks.run(&mutex, PROMPTLY, |_| sleep(ms(20))).await.unwrap();
        }
        assert_scripts(script_calls(&rig.server) - before, 2 * 20, began);
    }
}

#[tokio::test]
async fn a_refusal_and_a_first_hand_over_take_one_round_trip_each() {
    let rig = Rig::start().await;
    let (began, mut refusals, mut hand_overs) = (Instant::now(), 0, 0);
    for index in 0..50 {
        let mutex = key(index);
        let guard = rig.rival.lock(&mutex, NOW).await.unwrap();
        let before = script_calls(&rig.server);
        assert_error!(rig.locks.lock(&mutex, NOW).await, Busy);
        refusals += script_calls(&rig.server) - before;

        // A waiter that never answers, so that every script is the holder's.
        let (seconds, _): (u64, u64) = rig.server.call(&["TIME"]);
        let (arrived, ends) = (seconds * 1_000_000, (seconds + 60) * 1000);
        let waiter =
            format!("{arrived} {ends} x 30000 1 00000000000000aa.{} 1 host heir", 10_u64.pow(18));
        rig.server.run(&["SET", &format!("~bl:queue:T:{index}"), &waiter]);
        // Any look marks the holder's line, as the waiter's own script would have.
        assert_eq!(rig.locks.inspect(&mutex).await.unwrap().waiters, 1);
        let before = script_calls(&rig.server);
        guard.unlock().await.unwrap();
        hand_overs += script_calls(&rig.server) - before;
        assert_eq!(rig.locks.inspect(&mutex).await.unwrap().holders[0].description(), "heir");
    }
    assert_scripts(refusals, 50, began);
    assert_scripts(hand_overs, 50, began);
}

#[tokio::test]
async fn waiters_are_nearly_idle_with_redis_up_or_down() {
    let rig = Rig::start().await;
    let guard = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let wait = |_| {
        let locks = rig.locks.clone();
        tokio::spawn(async move { locks.lock(&key("a"), Duration::MAX).await.map(drop) })
    };
    let waiters: Vec<_> = (0..200).map(wait).collect();
    await_waiters(&rig.rival, &key("a"), 200).await;
    assert!(commands_per_second(&rig).await < 20.0);

    // A server that refuses every write shows how often a client retries in an outage.
    rig.server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    assert!(commands_per_second(&rig).await < 50.0);
    rig.server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    rig.proxy.set(Flow::Cut);
    drop(guard);
    sleep(ms(500)).await;
    rig.proxy.set(Flow::Open);
    assert!(soon(join_all(waiters)).await.into_iter().all(|result| result.unwrap().is_ok()));
}

#[tokio::test]
async fn a_dropped_service_closes_its_connection() {
    let rig = Rig::start().await;
    let channels = || {
        rig.server.call::<Vec<String>>(&["PUBSUB", "CHANNELS", "~bl:wake:????????????????"]).len()
    };
    let guard = crate::connect(&rig.server.url()).await.lock(&key("a"), NOW).await.unwrap();
    assert_eq!(channels(), 3);
    guard.verify().await.unwrap();
    drop(guard);
    until("its subscription has gone", async || channels() == 2).await;
    assert!(!rig.has_lock());
}
