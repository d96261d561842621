//! Waiters that only keep their places.

use futures_util::future::join_all;
use lock_harness::{Cluster, PATIENCE, Server};
use lock_tests::*;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{HOUR, Rig, connect};

/// Longer than an entry lives with no heartbeat.
const A_LONG_WAIT: std::time::Duration = ms(3000);

#[tokio::test]
async fn the_heartbeats_of_many_keys_share_their_scripts() {
    let (rig, mut waiters) = (Rig::start().await, JoinSet::new());
    let holder = rig.rival.lock(&keys(0..300).ttl(HOUR), PATIENCE).await.unwrap();
    for name in 0..300 {
        let locks = rig.locks.clone();
        waiters.spawn(async move { locks.lock(&key(name), PATIENCE).await.map(drop) });
    }
    join_all((0..300).map(async |name| await_waiters(&rig.rival, &key(name), 1).await)).await;
    assert!(scripts_per_second(&rig.server, A_LONG_WAIT).await < 100.0);
    drop(holder);
    assert!(waiters.join_all().await.iter().all(Result::is_ok));
}

/// Twelve services queue, which is more than the front has room for.
async fn assert_served_in_order_after(url: &str, meanwhile: impl AsyncFnOnce()) {
    let holder = connect(url).await.lock(&key("a"), NOW).await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..12 {
        waiters.push(enqueue(&connect(url).await, &key("a")).await);
    }
    meanwhile().await;
    drop(holder);
    for waiter in waiters {
        drop(soon(waiter).await.unwrap().unwrap());
    }
}

#[tokio::test]
async fn places_are_kept_through_a_long_wait_while_memory_is_full() {
    let server = Server::start();
    assert_served_in_order_after(&server.url(), async || {
        server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        sleep(A_LONG_WAIT).await;
        assert_eq!(connect(&server.url()).await.inspect(&key("a")).await.unwrap().queue.len(), 12);
        server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    })
    .await;
}

#[tokio::test]
async fn places_are_kept_through_a_long_wait_and_a_migration_on_a_cluster() {
    let cluster = Cluster::start();
    assert_served_in_order_after(&cluster.url(), async || {
        sleep(A_LONG_WAIT).await;
        cluster.begin_migration("T:a").finish();
        sleep(A_LONG_WAIT).await;
    })
    .await;
}

/// A script of format 2 may cut an offer's lease short, by an end that a heartbeat has since moved.
#[tokio::test]
async fn an_offer_after_a_long_wait_is_collected_before_it_is_believed() {
    let rig = Rig::start().await;
    let _holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&rig.locks, &key("a")).await;
    sleep(A_LONG_WAIT).await;
    let entry: String = rig.server.call(&["GET", "~bl:queue:T:a"]);
    let (client, ticket) = entry.split(' ').nth(5).unwrap().split_once('.').unwrap();
    rig.server.run(&[
        "PUBLISH",
        &format!("~bl:wake:{client}"),
        &format!("{ticket} 9000000000000000 0 T:a"),
    ]);
    sleep(ms(500)).await;
    assert!(!waiter.is_finished());
}
