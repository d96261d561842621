use std::time::Instant;

use futures_util::future::join_all;
use lock_harness::{Flow, PATIENCE, Proxy, Server};
use lock_runtime::{LockService, MutexElement};
use lock_tests::*;
use tokio::time::sleep;

use crate::{PROMPTLY, Rig};

#[tokio::test]
async fn renewal_goes_on_after_a_failure() {
    let (rig, lease) = (Rig::start().await, ms(1800));
    let guard = rig.locks.lock(&key("a").ttl(lease), NOW).await.unwrap();
    // The cut spans the first renewal.
    sleep(lease / 9).await;
    rig.proxy.set(Flow::Cut);
    sleep(lease / 3).await;
    rig.proxy.set(Flow::Open);
    sleep(lease * 3).await;
    assert_error!(rig.rival.lock(&key("a"), NOW).await, Busy);
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_holder_that_is_cut_off_knows_before_its_rival_enters() {
    let rig = Rig::start().await;
    // The reply is slow, so a lease that was counted from it would outlast the one in Redis.
    let locks = LockService::builder(rig.proxy.url()).io_timeout(PROMPTLY).connect().await.unwrap();
    rig.proxy.set(Flow::Delayed(ms(900)));
    let guard = locks.lock(&key("a").ttl(ms(3000)), NOW).await.unwrap();
    rig.proxy.set(Flow::BlackHole);
    assert!(guard.is_held());

    let next = rig.rival.lock(&key("a"), PROMPTLY).await.unwrap();
    assert!(!guard.is_held());
    soon(guard.lost()).await;
    rig.proxy.set(Flow::Open);
    assert_error!(guard.unlock().await, Lost, "ran out");
    next.unlock().await.unwrap();
}

#[tokio::test]
async fn a_release_that_arrives_after_its_lease_has_ended_is_no_loss() {
    let release_late = async |mutex: MutexElement| {
        let (mut server, lease) = (Server::start(), ms(2000));
        let locks =
            LockService::builder(server.url()).io_timeout(PATIENCE).connect().await.unwrap();
        let guard = locks.lock(&mutex.ttl(lease), NOW).await.unwrap();
        server.process.freeze();
        let thaw = async {
            sleep(lease + ms(200)).await;
            server.process.thaw();
        };
        tokio::join!(guard.unlock(), thaw).0.unwrap();
    };
    join_all([key("a"), key("a").permits(2), keys(["a", "b"])].map(release_late)).await;
}

#[tokio::test]
async fn a_deleted_key_is_noticed_and_not_created_again() {
    for mutex in [key("a"), key("a").shared()] {
        let rig = Rig::start().await;
        let guard = rig.locks.lock(&mutex.ttl(ms(1500)), NOW).await.unwrap();
        rig.server.run(&["DEL", "T:a"]);
        soon(guard.lost()).await;
        assert!(!rig.has_lock());
        assert_error!(guard.unlock().await, Lost, "deleted");
    }
}

#[tokio::test]
async fn a_deleted_key_admits_no_further_local_waiter() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&rig.locks, &key("a")).await;
    rig.server.run(&["SET", "T:a", "a newcomer"]);
    sleep(ms(50)).await;
    assert_error!(guard.unlock().await, Lost);
    sleep(ms(50)).await;
    assert!(!waiter.is_finished());
}

#[tokio::test]
async fn a_lost_wake_up_only_delays_the_waiter() {
    let rig = Rig::start().await;
    let guard = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&rig.locks, &key("a")).await;
    rig.proxy.set(Flow::Cut);
    guard.unlock().await.unwrap();
    rig.proxy.set(Flow::Open);
    drop(tokio::time::timeout(PROMPTLY, waiter).await.unwrap().unwrap().unwrap());
}

#[tokio::test]
async fn no_acquire_waits_long_for_a_silent_server() {
    let (timeout, io_timeout) = (ms(100), ms(200));
    let time_to_refusal = async |mutex: &MutexElement, connects_first: bool| {
        // A new service each time, since one that knows of the outage may answer sooner.
        let server = Server::start();
        let proxy = Proxy::to(server.port());
        proxy.set(if connects_first { Flow::Open } else { Flow::BlackHole });
        let locks = LockService::builder(proxy.url()).io_timeout(io_timeout).build().unwrap();
        until("it has connected", async || !connects_first || locks.ping().await.is_ok()).await;
        proxy.set(Flow::BlackHole);
        let began = Instant::now();
        assert_error!(locks.lock(mutex, timeout).await, Unavailable);
        assert!(began.elapsed() < ms(3000));
        began.elapsed()
    };
    for mutex in [key("a"), keys(0..100)] {
        for connects_first in [false, true] {
            // Load only adds time, so the quickest of several tries shows the deadline itself.
            let mut times = Vec::new();
            while times.last().is_none_or(|&time| time > timeout + io_timeout + ms(50)) {
                assert!(times.len() < 30, "every try overran: {times:?}");
                times.push(time_to_refusal(&mutex, connects_first).await);
            }
        }
    }
}

#[tokio::test]
async fn a_closed_connection_or_flushed_scripts_fail_no_call() {
    let rig = Rig::start().await;
    for upset in [&["CLIENT", "KILL", "TYPE", "pubsub"][..], &["SCRIPT", "FLUSH"]].repeat(5) {
        let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
        rig.server.run(upset);
        guard.unlock().await.unwrap();
        assert!(!rig.has_lock());
        rig.server.run(upset);
    }
}
