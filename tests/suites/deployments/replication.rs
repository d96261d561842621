use lock_harness::{PATIENCE, Server, eventually};
use lock_runtime::LockService;
use lock_tests::*;

use crate::{connect, exercise};

async fn replicated() -> (Server, Server, LockService) {
    let primary = Server::start();
    let replica = Server::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()));
    eventually("the replica follows", || primary.is_replicated(1));
    let locks = LockService::builder(primary.url())
        .replica_acks(1)
        .io_timeout(ms(2000))
        .connect()
        .await
        .unwrap();
    (primary, replica, locks)
}

#[tokio::test]
async fn an_unacknowledged_grant_is_refused_and_undone() {
    let (primary, mut replica, locks) = replicated().await;
    exercise(&locks, &locks).await;
    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    assert!(replica.call::<bool>(&["EXISTS", "T:a"]));
    guard.unlock().await.unwrap();
    assert_error!(LockService::connect(replica.url()).await, Unavailable, "replica");

    replica.process.freeze();
    assert_error!(locks.lock(&key("a"), NOW).await, Unavailable, "acknowledged");
    connect(&primary.url())
        .await
        .lock(&key("a"), ms(12_000))
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    replica.process.thaw();
    drop(locks.lock(&key("a"), PATIENCE).await.unwrap());
}

#[tokio::test]
async fn an_unacknowledged_hand_over_starts_no_body() {
    let (primary, mut replica, locks) = replicated().await;
    let guard = connect(&primary.url()).await.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&locks, &key("a")).await;
    replica.process.freeze();
    guard.unlock().await.unwrap();
    tokio::time::sleep(ms(1500)).await;
    assert!(!waiter.is_finished());
    replica.process.thaw();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn an_unacknowledged_renewal_extends_no_lease() {
    let (_primary, mut replica, locks) = replicated().await;
    let guard = locks.lock(&key("a").ttl(ms(1500)), NOW).await.unwrap();
    replica.process.freeze();
    soon(guard.lost()).await;
    assert_error!(guard.unlock().await, Lost, "ran out");
}
