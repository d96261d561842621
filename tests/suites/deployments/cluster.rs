use lock_harness::Cluster;
use lock_runtime::LockService;
use lock_tests::*;

use crate::{connect, exercise, under_load};

#[tokio::test]
async fn one_live_seed_finds_every_slot() {
    let (cluster, dead) = (Cluster::start(), lock_harness::Port::reserve());
    let url = format!("redis+cluster://127.0.0.1:{},{}", dead.number, cluster.servers[1].address());
    let _guard = connect(&url).await.lock(&keys(0..50), NOW).await.unwrap();
    let held: Vec<_> = cluster.servers.iter().map(|server| server.lock_keys().len()).collect();
    assert!(held.iter().all(|count| *count > 0) && held.iter().sum::<usize>() == 50, "{held:?}");

    let tagged = || LockService::builder(&url).namespace("{shop}:").build().unwrap();
    exercise(&tagged(), &tagged()).await;
    assert_error!(LockService::connect(cluster.servers[0].url()).await, Config, "redis+cluster://");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_primary_is_replaced_and_an_acknowledged_lock_survives() {
    let mut cluster = Cluster::with_replicas();
    let (url, owner) = (cluster.url(), cluster.owner("T:load"));
    let careful = LockService::builder(&url).replica_acks(1).connect().await.unwrap();
    let neighbour = key("{T:load}").ttl(ms(120_000));
    let guard = careful.lock(&neighbour, lock_harness::PATIENCE).await.unwrap();

    under_load(&url, || cluster.servers[owner].process.kill()).await;
    assert_error!(connect(&url).await.lock(&neighbour, NOW).await, Busy);
    assert!(guard.is_held());
}

#[tokio::test]
async fn a_slot_migrates_while_its_lock_is_held_and_waited_for() {
    let cluster = Cluster::start();
    let (ours, theirs) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    for (name, shared) in [("a", false), ("b", true)] {
        let (mutex, lease, redis_key) = (key(name), ms(1500), format!("T:{name}"));
        let held = if shared { mutex.clone().shared() } else { mutex.clone() };
        let guard = ours.lock(&held.ttl(lease), NOW).await.unwrap();
        let waiter = enqueue(&theirs, &mutex).await;

        // Each stage lasts longer than the lease.
        let migration = cluster.begin_migration(&redis_key);
        tokio::time::sleep(lease + ms(200)).await;
        migration.move_key(&redis_key);
        tokio::time::sleep(lease + ms(200)).await;
        assert_error!(connect(&cluster.url()).await.lock(&mutex, NOW).await, Busy);
        guard.verify().await.unwrap();
        assert!(!waiter.is_finished());

        let fence = guard.fence();
        guard.unlock().await.unwrap();
        migration.finish();
        assert!(waiter.await.unwrap().unwrap().fence() > fence);
    }
}

#[tokio::test]
async fn a_silent_seed_does_not_hide_a_wrong_password() {
    let (live, mut silent) = (Cluster::node("requirepass right"), Cluster::node(""));
    silent.process.freeze();
    let url = format!("redis+cluster://:wrong@{},{}", live.address(), silent.address());
    let locks = LockService::builder(url).fail_open(true).build().unwrap();
    assert_error!(locks.lock(&key("a"), lock_harness::PATIENCE).await, Denied);
}
