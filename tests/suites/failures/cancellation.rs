use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use lock_harness::{Flow, Server};
use lock_runtime::LockService;
use lock_tests::*;

use crate::{HOUR, PROMPTLY, Rig, connect};

#[tokio::test]
async fn a_cancelled_acquire_leaves_no_orphan() {
    for mutex in [key("a"), key("a").shared(), key("a").permits(2), key("a").min_hold(ms(60_000))] {
        let rig = Rig::start().await;
        rig.proxy.set(Flow::HoldReplies);
        tokio::select! {
            _ = rig.locks.run(&mutex, PROMPTLY, |_| async { panic!("the body ran") }) => unreachable!(),
            () = until("Redis has granted it", async || rig.has_lock()) => {}
        }
        rig.proxy.set(Flow::Open);
        drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
    }
}

#[tokio::test]
async fn a_grant_whose_reply_never_comes_is_undone() {
    let rig = Rig::start().await;
    rig.proxy.set(Flow::HoldReplies);
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Unavailable);
    assert!(rig.has_lock());
    rig.proxy.set(Flow::Open);
    drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
}

#[tokio::test]
async fn a_cancelled_release_still_frees_the_key() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    rig.proxy.set(Flow::BlackHole);
    assert!(tokio::time::timeout(ms(20), guard.unlock()).await.is_err());
    rig.proxy.set(Flow::Cut);
    assert!(rig.has_lock());
    rig.proxy.set(Flow::Open);
    drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
}

#[tokio::test]
async fn a_client_that_disconnects_in_mid_handler_frees_the_key() {
    use tokio::io::AsyncWriteExt;

    let rig = Rig::start().await;
    let locks = rig.locks.clone();
    let hang = async move || locks.run(&key("a"), NOW, |_| std::future::pending::<()>()).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(hang)).into_future());

    client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    until("the handler runs", async || rig.has_lock()).await;
    drop(client);
    drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
}

/// A deposit of 1 is dropped while its write is on the way, and then one of 10 is made.
async fn balance_after_a_hang_up(cancel_delay: Duration) -> u32 {
    let (server, mutex, balance) = (Server::start(), key("a"), Arc::new(AtomicU32::new(0)));
    let ours =
        LockService::builder(server.url()).cancel_delay(cancel_delay).connect().await.unwrap();
    let (theirs, (read, has_read)) =
        (connect(&server.url()).await, tokio::sync::oneshot::channel());
    let first = ours.run(&mutex, NOW, |_| async {
        read.send(balance.load(SeqCst)).unwrap();
        std::future::pending::<()>().await;
    });
    let seen = tokio::select! { _ = first => panic!(), seen = has_read => seen.unwrap() };

    let mut second =
        Box::pin(theirs.run(&mutex, PROMPTLY, |_| async { balance.fetch_add(10, SeqCst) }));
    // The write takes a quarter of the delay, or lands after the next body if there is no delay.
    let flight = if cancel_delay.is_zero() { PROMPTLY } else { cancel_delay / 4 };
    let is_done = tokio::time::timeout(flight, &mut second).await.is_ok();
    balance.store(seen + 1, SeqCst);
    if !is_done {
        second.await.unwrap();
    }
    balance.load(SeqCst)
}

#[tokio::test]
async fn a_write_that_lands_after_a_hang_up_undoes_another_only_without_the_delay() {
    assert_eq!(balance_after_a_hang_up(ms(3000)).await, 11);
    assert_eq!(balance_after_a_hang_up(Duration::ZERO).await, 1);
}

#[tokio::test]
async fn the_delay_outlasts_its_service_and_its_ttl() {
    let rig = Rig::start().await;
    let locks = LockService::builder(rig.proxy.url()).cancel_delay(HOUR).connect().await.unwrap();
    let mutex = key("a").ttl(PROMPTLY);
    let (started, has_started) = tokio::sync::oneshot::channel();
    let call = locks.run(&mutex, NOW, |_| async {
        started.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    tokio::select! { _ = call => panic!(), _ = has_started => {} }
    soon(locks.shutdown()).await;
    drop(locks);
    rig.proxy.set(Flow::Cut);
    assert!(rig.lease_left() > HOUR / 2);
    assert_error!(rig.rival.lock(&mutex, NOW).await, Busy);
}

#[tokio::test]
async fn a_failed_release_does_not_hide_the_result() {
    for (flow, result) in [(Flow::Cut, Ok(1)), (Flow::BlackHole, Err(2))] {
        let (rig, mutex) = (Rig::start().await, key("a"));
        let body = async |_| {
            rig.proxy.set(flow);
            result
        };
        assert_eq!(soon(rig.locks.run(&mutex, NOW, body)).await.unwrap(), result);
        assert!(rig.has_lock());
        rig.proxy.set(Flow::Open);
        drop(rig.rival.lock(&mutex, PROMPTLY).await.unwrap());
    }
}

#[tokio::test]
async fn a_request_that_arrives_after_its_own_release_is_undone() {
    let rig = Rig::start().await;
    rig.proxy.set(Flow::BlackHole);
    assert_error!(rig.locks.lock(&key("a").min_hold(ms(600_000)), NOW).await, Unavailable);
    rig.proxy.open_new_connections();
    until("the release has got through", async || rig.locks.ping().await.is_ok()).await;
    tokio::time::sleep(ms(1000)).await;

    rig.proxy.set(Flow::Open);
    until("the late request has run", async || rig.server.call(&["EXISTS", "~bl:fence"])).await;
    drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
}

#[tokio::test]
async fn a_try_is_not_refused_for_a_cancelled_one_that_shared_its_request() {
    let (rig, mutex) = (Rig::start().await, key("a"));
    let locks = LockService::builder(rig.proxy.url()).io_timeout(PROMPTLY).connect().await.unwrap();
    let held = locks.lock(&mutex, NOW).await.unwrap();
    // The two tries wait behind the release, and then go out together.
    rig.proxy.set(Flow::Delayed(ms(400)));
    drop(held);
    tokio::time::sleep(ms(100)).await;
    let cancelled = tokio::time::timeout(ms(500), locks.lock(&mutex, NOW));
    let (_, second) = tokio::join!(biased; cancelled, locks.lock(&mutex, NOW));
    drop(second.unwrap());
}
