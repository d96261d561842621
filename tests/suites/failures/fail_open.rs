use std::time::{Duration, Instant};

use lock_harness::Flow;
use lock_runtime::{Lease, LockService, MutexElement};
use lock_tests::*;

use crate::{PROMPTLY, Rig};

fn open() -> MutexElement {
    key("a").fail_open(true)
}

#[tokio::test]
async fn callers_of_one_service_still_exclude_each_other() {
    let rig = Rig::start().await;
    rig.proxy.set(Flow::Cut);
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Unavailable);
    let guard = rig.locks.lock(&open(), NOW).await.unwrap();
    assert!(guard.is_degraded() && !guard.is_held() && guard.fence() == 0);
    assert_error!(rig.locks.lock(&open(), ms(50)).await, Busy);

    rig.proxy.set(Flow::Open);
    until("Redis is back", async || rig.locks.ping().await.is_ok()).await;
    assert_error!(rig.locks.lock(&key("a"), ms(200)).await, Busy);
    guard.unlock().await.unwrap();
    assert!(rig.locks.lock(&open(), NOW).await.unwrap().is_held());
}

#[tokio::test]
async fn it_does_not_replace_busy_or_pass_a_holder_that_was_seen() {
    let rig = Rig::start().await;
    let _holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    assert_error!(rig.locks.lock(&open(), NOW).await, Busy);
    let mutex = open();
    let (result, ()) = tokio::join!(rig.locks.lock(&mutex, ms(3000)), async {
        await_waiters(&rig.rival, &mutex, 1).await;
        tokio::time::sleep(ms(700)).await;
        rig.proxy.set(Flow::Cut);
    });
    assert_error!(result, Unavailable);
}

#[tokio::test]
async fn a_holder_that_is_cut_off_becomes_degraded() {
    let (rig, mutex) = (Rig::start().await, open().ttl(ms(900)));
    let body = async |lease: Lease| {
        rig.proxy.set(Flow::Cut);
        until("it is degraded", async || lease.is_degraded()).await;
        assert_error!(lease.verify().await, Unavailable);
        assert_error!(rig.locks.lock(&key("a"), NOW).await, Unavailable);
        rig.locks.lock(&mutex, NOW).await.unwrap().is_degraded()
    };
    assert!(rig.locks.run(&mutex, NOW, body).await.unwrap());
}

#[tokio::test]
async fn calls_do_not_each_wait_for_a_known_outage() {
    let rig = Rig::start().await;
    let locks = LockService::builder(rig.proxy.url()).fail_open(true).connect().await.unwrap();
    rig.proxy.set(Flow::BlackHole);
    let began = Instant::now();
    for name in 0..100 {
        assert!(
            locks
                .run(&key(name), Duration::MAX, |lease| async move { lease.is_degraded() })
                .await
                .unwrap()
        );
    }
    assert!(began.elapsed() < PROMPTLY);
    assert_error!(locks.lock(&key("a").fail_open(false), NOW).await, Unavailable);
}

#[tokio::test]
async fn min_hold_holds_within_the_service() {
    let (rig, job) = (Rig::start().await, open().min_hold(ms(30_000)));
    rig.proxy.set(Flow::Cut);
    rig.locks.run(&job, NOW, |_| async {}).await.unwrap();
    assert_error!(rig.locks.lock(&job, NOW).await, Busy);
}

#[tokio::test]
async fn an_outage_that_has_ended_opens_no_lock() {
    let (rig, reader) = (Rig::start().await, open().shared().ttl(ms(900)));
    let degraded = rig.locks.lock(&reader, NOW).await.unwrap();
    rig.proxy.set(Flow::Cut);
    until("it is degraded", async || degraded.is_degraded()).await;
    rig.proxy.set(Flow::Open);
    until("Redis is back", async || rig.locks.ping().await.is_ok()).await;
    let _writer = rig.rival.lock(&key("a"), PROMPTLY).await.unwrap();
    assert_error!(rig.locks.lock(&reader, NOW).await, Busy);
}

#[tokio::test]
async fn a_key_that_was_let_through_is_asked_for_again_after_a_long_wait_for_another() {
    let (rig, both) = (Rig::start().await, keys(["a", "b"]).fail_open(true));
    let obstacle = rig.locks.lock(&key("b"), NOW).await.unwrap();
    rig.proxy.set(Flow::Cut);
    let (result, _rival) = tokio::join!(rig.locks.lock(&both, ms(5000)), async {
        tokio::time::sleep(ms(500)).await;
        let rival = rig.rival.lock(&key("a"), NOW).await.unwrap();
        rig.proxy.set(Flow::Open);
        tokio::time::sleep(ms(2000)).await;
        drop(obstacle);
        rival
    });
    assert_error!(result, Busy, "T:a");
}

#[tokio::test]
async fn several_keys_are_let_through_once_a_local_holder_has_gone() {
    let (rig, both) = (Rig::start().await, keys(["a", "b"]).fail_open(true));
    rig.proxy.set(Flow::Cut);
    let obstacle = rig.locks.lock(&key("b").fail_open(true), NOW).await.unwrap();
    let (result, ()) = tokio::join!(rig.locks.lock(&both, PROMPTLY), async {
        tokio::time::sleep(ms(1500)).await;
        drop(obstacle);
    });
    assert!(result.unwrap().is_degraded());
}

#[tokio::test]
async fn full_memory_does_not_hide_a_holder() {
    let rig = Rig::start().await;
    let _holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_error!(rig.locks.lock(&open(), ms(300)).await, Busy);
}

#[tokio::test]
async fn calls_do_not_each_wait_for_a_server_that_connects_but_stalls() {
    for (acks, pause) in [(1, "0"), (0, "60000")] {
        let rig = Rig::start().await;
        let builder = LockService::builder(rig.server.url()).replica_acks(acks).fail_open(true);
        let (locks, began) = (builder.connect().await.unwrap(), Instant::now());
        rig.server.run(&["CLIENT", "PAUSE", pause, "WRITE"]);
        for name in 0..100 {
            assert!(locks.lock(&key(name), NOW).await.unwrap().is_degraded());
            tokio::time::sleep(ms(10)).await;
        }
        assert!(began.elapsed() < PROMPTLY);
    }
}
