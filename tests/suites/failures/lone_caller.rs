//! A lone caller writes its own requests, which must cost no promise.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use lock_harness::Server;
use lock_runtime::{LockError, LockService, business_lock};
use lock_tests::*;

use crate::{PROMPTLY, connect};

async fn call_alone(locks: &LockService) {
    for _ in 0..50 {
        locks.lock(&key("alone"), NOW).await.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_caller_that_stops_after_one_poll_holds_up_no_reply() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    let held = locks.lock(&key("held").ttl(ms(3000)), NOW).await.unwrap();
    call_alone(&locks).await;

    let mutex = key("a");
    let mut call = pin!(locks.lock(&mutex, PROMPTLY));
    let polled = poll!(&mut call);
    std::thread::sleep(ms(3500));
    assert!(held.is_held(), "a renewal was not read while the runtime was blocked");
    if polled.is_pending() {
        call.await.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn another_executor_on_one_of_tokios_threads_gets_its_answers() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    // Here a yield to tokio never ends.
    tokio::spawn(async move { pollster::block_on(tokio::task::unconstrained(call_alone(&locks))) })
        .await
        .unwrap();
    assert!(server.lock_keys().is_empty());
}

#[test]
fn a_runtime_with_no_drivers_gets_its_answers() {
    let server = Server::start();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async { call_alone(&connect(&server.url()).await).await });
    assert!(server.lock_keys().is_empty());
}

#[tokio::test]
async fn a_burst_on_the_same_thread_still_shares_its_scripts() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    call_alone(&locks).await;

    let (before, mutexes) = (script_calls(&server), Vec::from_iter((0..1000).map(key)));
    let guards = join_all(mutexes.iter().map(|mutex| locks.lock(mutex, PROMPTLY))).await;
    assert!(guards.iter().all(Result::is_ok));
    assert!(script_calls(&server) - before < 900);
}

#[tokio::test]
async fn a_connection_that_ends_between_two_calls_is_replaced() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    for _ in 0..5 {
        call_alone(&locks).await;
        server.run(&["CLIENT", "KILL", "USER", "default", "SKIPME", "yes"]);
        locks.lock(&key("a"), PROMPTLY).await.unwrap().unlock().await.unwrap();
    }
    until("no key is left", async || server.lock_keys().is_empty()).await;
}

#[business_lock(type = "T", key = "a", service = locks, release = "background", guard = lease)]
async fn fence_in_background(locks: &LockService) -> Result<i64, LockError> {
    Ok(lease.fence())
}

#[tokio::test]
async fn a_release_in_the_background_does_not_refuse_the_next_call() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    let mut last = 0;
    for _ in 0..500 {
        let fence = fence_in_background(&locks).await.unwrap();
        assert!(std::mem::replace(&mut last, fence) < fence);
    }
    until("the key is free", async || server.lock_keys().is_empty()).await;
}
