//! `fail_open` opens only while Redis is known to be away, and only for calls that ask for it.

use std::future::pending;

use futures_util::future::join_all;
use lock_harness::Flow;
use lock_runtime::Lease;
use lock_tests::*;
use tokio::time::{sleep, timeout};

use crate::puppet::Puppet;
use crate::{PROMPTLY, Rig};

#[tokio::test]
async fn a_pause_that_only_a_question_met_opens_nothing_afterwards() {
    let pause_during = async |question| {
        let mut rig = Rig::start().await;
        let _holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
        let ours = rig.locks.lock(&key("b"), NOW).await.unwrap();
        rig.server.process.freeze();
        let ask = async {
            match question {
                "ping" => rig.locks.ping().await,
                "inspect" => rig.locks.inspect(&key("a")).await.map(drop),
                _ => ours.verify().await,
            }
        };
        assert_error!(tokio::join!(ask, sleep(ms(1200))).0, Unavailable);
        rig.server.process.thaw();
        sleep(ms(700)).await;
        assert_error!(rig.locks.lock(&key("a").fail_open(true), NOW).await, Busy);
    };
    join_all(["ping", "inspect", "verify"].map(pause_during)).await;
}

#[tokio::test]
async fn a_holder_that_is_frozen_in_mid_renewal_is_lost_and_not_degraded() {
    // The freeze outlasts the first `io_timeout`, and not the second.
    for io_timeout in ["1000", "20000"] {
        let rig = Rig::start().await;
        let mut frozen = Puppet::start(&rig.proxy.url(), &["--io-timeout", io_timeout]);
        frozen.expect("lock a --ttl 2400 --fail-open", "held");
        rig.proxy.set(Flow::HoldReplies);
        let before = script_calls(&rig.server);
        until("a renewal is in flight", async || script_calls(&rig.server) > before).await;
        frozen.0.freeze();
        let _successor = rig.rival.lock(&key("a"), PROMPTLY).await.unwrap();

        frozen.0.say("status a");
        frozen.0.thaw();
        assert_eq!(frozen.0.line(), "lost");
        rig.proxy.set(Flow::Open);
        frozen.expect("unlock a", "Lost");
    }
}

#[tokio::test]
async fn several_keys_do_not_pass_a_holder_of_any_of_them() {
    let wait_behind = async |held| {
        let (rig, all) = (Rig::start().await, keys(["a", "b", "c"]).fail_open(true));
        let _holder = rig.rival.lock(&key(held), NOW).await.unwrap();
        let (result, ()) = tokio::join!(rig.locks.lock(&all, ms(6000)), async {
            await_waiters(&rig.rival, &key(held), 1).await;
            sleep(ms(700)).await;
            rig.proxy.set(Flow::Cut);
        });
        assert_error!(result, Unavailable);
    };
    join_all(["a", "b", "c"].map(wait_behind)).await;
}

#[tokio::test]
async fn a_strict_call_inside_a_hold_that_degrades_is_lost() {
    let (rig, strict) = (Rig::start().await, key("a"));
    let body = async |outer: Lease| {
        let inner = rig.locks.run(&strict, NOW, async |_| {
            rig.proxy.set(Flow::Cut);
            pending::<()>().await;
        });
        assert_error!(timeout(PROMPTLY, inner).await.expect("the strict body ran on"), Lost);
        outer.is_degraded()
    };
    assert!(rig.locks.run(&key("a").ttl(ms(1500)).fail_open(true), NOW, body).await.unwrap());
}

#[tokio::test]
async fn a_strict_guard_inside_a_hold_that_degrades_is_lost() {
    let rig = Rig::start().await;
    let body = async |outer: Lease| {
        let inner = rig.locks.lock(&key("a").shared(), NOW).await.unwrap();
        rig.proxy.set(Flow::Cut);
        until("the outer hold is degraded", async || outer.is_degraded()).await;
        assert!(!inner.is_degraded() && !inner.is_held());
        assert_error!(inner.unlock().await, Lost);
    };
    rig.locks.run(&key("a").ttl(ms(1500)).fail_open(true), NOW, body).await.unwrap();
}

#[tokio::test]
async fn a_waiter_that_may_open_does_not_keep_a_strict_holder_from_renewing() {
    let beside_a_waiter_for = async |(name, calm)| {
        let (rig, lease) = (Rig::start().await, ms(3500));
        let _theirs = rig.rival.lock(&key("theirs"), NOW).await.unwrap();
        let guard = rig.locks.lock(&key("a").ttl(lease), NOW).await.unwrap();
        let _waiter = enqueue(&rig.locks, &key(name).fail_open(true)).await;
        sleep(ms(calm)).await;
        rig.proxy.set(Flow::BlackHole);
        rig.proxy.open_new_connections();
        sleep(lease + ms(1000)).await;
        assert!(guard.is_held(), "beside a waiter for {name}, after {calm} ms");
    };
    // The silence is first met by the waiter's request, or by the renewal.
    join_all(
        [("a", 0), ("a", 600), ("a", 1000), ("theirs", 0), ("theirs", 1000)]
            .map(beside_a_waiter_for),
    )
    .await;
}
