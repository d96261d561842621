//! What holds for a few holders and waiters holds for many, which are stored in another way.

use futures_util::future::join_all;
use lock_harness::{Cluster, PATIENCE};
use lock_runtime::{LockGuard, LockMode, LockService};
use lock_tests::*;

use crate::{PROMPTLY, Rig, connect};

async fn readers(locks: &LockService, count: usize, ttl: u64) -> Vec<LockGuard> {
    let mutex = key("a").shared().ttl(ms(ttl));
    let guards = join_all((0..count).map(|_| locks.lock(&mutex, PATIENCE))).await;
    guards.into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn inspect_lists_every_reader_and_who_waits() {
    let rig = Rig::start().await;
    let _readers = readers(&rig.locks, 1000, 60_000).await;
    let _writer = enqueue(&rig.rival, &key("a").desc("a writer")).await;
    tokio::time::sleep(ms(20)).await;
    let status = rig.rival.inspect(&key("a")).await.unwrap();
    assert_eq!(status.holders.len(), 1000);
    assert!(status.holders.iter().all(|holder| holder.mode() == LockMode::Shared));
    let [writer] = &status.queue[..] else { panic!("{:?}", status.queue) };
    assert_eq!((writer.description(), writer.mode()), ("a writer", LockMode::Exclusive));
    assert_eq!((writer.pid(), writer.callers()), (std::process::id(), 1));
    assert!(writer.waited_for() >= ms(10));
}

#[tokio::test]
async fn setnx_is_excluded_and_del_ends_every_lease() {
    let rig = Rig::start().await;
    let readers = readers(&rig.locks, 40, 60_000).await;
    assert!(!rig.server.call::<bool>(&["SETNX", "T:a", "a Java job"]));
    rig.server.run(&["DEL", "T:a"]);
    for reader in readers {
        assert_error!(reader.verify().await, Lost);
    }
}

#[tokio::test]
async fn a_sorted_set_of_someone_elses_is_left_alone() {
    let rig = Rig::start().await;
    rig.server.run(&["ZADD", "T:a", "-5", "@player"]);
    assert_error!(rig.locks.lock(&key("a").shared(), NOW).await, Busy, "not a string");
    assert_eq!(rig.server.call::<u32>(&["ZCARD", "T:a"]), 1);
}

#[tokio::test]
async fn waiting_renewal_and_release_go_on_when_memory_is_full() {
    let rig = Rig::start().await;
    let holders = readers(&rig.locks, 40, 1500).await;
    let url = rig.server.url();
    let services = join_all((0..12).map(|_| connect(&url))).await;
    rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_error!(rig.rival.lock(&key("a").shared(), NOW).await, Unavailable, "OOM");
    let mut waiters = Vec::new();
    for service in &services {
        waiters.push(enqueue(service, &key("a")).await);
    }
    tokio::time::sleep(ms(2100)).await;
    assert_eq!(rig.rival.inspect(&key("a")).await.unwrap().waiters, 12);
    for holder in holders {
        holder.unlock().await.unwrap();
    }
    for waiter in waiters {
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
    assert_eq!(rig.server.lock_keys(), [""; 0]);
}

#[tokio::test]
async fn a_large_group_outlasts_the_migration_of_its_slot() {
    let cluster = Cluster::start();
    let (ours, theirs) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    let mut holders = readers(&ours, 40, 1500).await;
    let waiter = enqueue(&theirs, &key("a")).await;
    let migration = cluster.begin_migration("T:a");
    holders.pop().unwrap().unlock().await.unwrap();
    tokio::time::sleep(ms(1700)).await;
    migration.move_key("T:a");
    tokio::time::sleep(ms(1700)).await;
    assert!(!waiter.is_finished());
    for holder in holders {
        holder.unlock().await.unwrap();
    }
    migration.finish();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn the_acl_of_format_1_is_named_at_connect_and_costs_no_holder_its_lease() {
    let rig = Rig::start().await;
    rig.server.run(&["ACL", "SETUSER", "default", "-@sortedset", "-unlink"]);
    let missing = "+unlink +zadd +zrem +zrank +zrange +zscore +zcount";
    assert_error!(LockService::connect(rig.server.url()).await, Denied, missing);

    let holders = readers(&rig.locks, 16, 60_000).await;
    assert_error!(rig.rival.lock(&key("a").shared(), PROMPTLY).await, Denied);
    for holder in holders {
        holder.verify().await.unwrap();
    }
}
