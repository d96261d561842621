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
