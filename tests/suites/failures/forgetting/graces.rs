//! What starts a grace, what happens in one, and what watching for one costs.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_harness::{Cluster, Flow, PATIENCE, Proxy, Server, Twemproxy};
use lock_runtime::{LockError, LockService, LockType};
use lock_tests::*;
use tokio::time::sleep;

use super::{url_of_app, with_released_acl};
use crate::{HOUR, Rig, connect, reserve};

/// One that no test waits out.
async fn with_long_grace(url: &str) -> LockService {
    LockService::builder(url).recovery_grace(HOUR).connect().await.unwrap()
}

async fn grants(locks: &LockService) -> bool {
    locks.lock(&key(fastrand::u64(..)), NOW).await.is_ok()
}

#[tokio::test]
async fn neither_a_new_redis_nor_a_dropped_connection_starts_one() {
    let server = with_released_acl();
    for (url, namespace) in [(server.url(), "a:"), (url_of_app(&server), "")] {
        let builder = LockService::builder(url).namespace(namespace).recovery_grace(HOUR);
        let services = try_join_all((0..4).map(|_| builder.clone().connect())).await.unwrap();
        let guard = services[0].lock(&key("a"), NOW).await.unwrap();
        for _ in 0..3 {
            server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
            for locks in &services {
                locks.lock(&key("b"), PATIENCE).await.unwrap().unlock().await.unwrap();
            }
        }
        guard.verify().await.unwrap();
    }
    // With INFO, nor does a script cache that has been emptied.
    server.run(&["SCRIPT", "FLUSH"]);
    let builder = LockService::builder(server.url()).namespace("a:").recovery_grace(HOUR);
    assert!(grants(&builder.connect().await.unwrap()).await);
}

#[tokio::test]
async fn resharding_starts_none_and_a_flush_after_it_does() {
    let cluster = Cluster::start();
    let locks = with_long_grace(&cluster.url()).await;
    let guard = locks.lock(&key("held"), NOW).await.unwrap();
    let epochs = |server: &Server| server.call::<Vec<String>>(&["KEYS", "*:epoch"]);
    let all_grant = async |locks: &LockService| {
        for _ in 0..30 {
            locks.lock(&key(fastrand::u64(..)), ms(5000)).await.unwrap().unlock().await.unwrap();
        }
    };
    all_grant(&locks).await;
    for server in &cluster.servers {
        let name = epochs(server).into_iter().min().unwrap();
        cluster.begin_migration(&name).finish();
        cluster.settle();
        all_grant(&with_long_grace(&cluster.url()).await).await;
        all_grant(&locks).await;
    }
    sleep(ms(2000)).await;
    all_grant(&locks).await;

    cluster.servers.iter().for_each(|server| server.run(&["FLUSHALL"]));
    guard.verify().await.unwrap();
    assert_error!(locks.lock(&key("free"), NOW).await, Unavailable, "grace");
}

#[tokio::test]
async fn a_call_that_cannot_wait_is_told_why_and_does_not_fail_open() {
    let server = Server::start();
    let builder = LockService::builder(server.url()).recovery_grace(HOUR).fail_open(true);
    let locks = builder.connect().await.unwrap();
    server.run(&["FLUSHALL"]);
    for timeout in [NOW, ms(1500)] {
        assert_error!(locks.lock(&key("a"), timeout).await, Unavailable, "grace");
    }
    let batch = (0..100).map(async |n| locks.lock(&key(n), NOW).await.is_ok());
    assert!(!futures_util::future::join_all(batch).await.contains(&true));
}

#[tokio::test]
async fn waiters_keep_their_order_through_it() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..5 {
        waiters.push(enqueue(&connect(&rig.server.url()).await, &key("a")).await);
    }
    rig.server.run(&["FLUSHALL"]);
    guard.unlock().await.unwrap();
    for waiter in waiters {
        soon(waiter).await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_holder_is_lost_if_another_has_had_its_key_meanwhile() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let locks = with_long_grace(&proxy.url()).await;
    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    proxy.set(Flow::Cut);
    server.run(&["FLUSHALL"]);
    // As an older release would, it knows of no grace.
    let rival = connect(&format!("{}?recovery_grace=0", server.url())).await;
    rival.lock(&key("a"), NOW).await.unwrap().unlock().await.unwrap();
    proxy.set(Flow::Open);
    soon(guard.lost()).await;
    assert!(server.lock_keys().is_empty());
    assert_error!(locks.lock(&key("a"), NOW).await, Unavailable, "grace");
}

#[tokio::test]
async fn a_lease_that_has_run_out_in_a_snapshot_comes_back_if_it_was_renewed_since() {
    let mut server = Server::start();
    let locks = with_long_grace(&server.url()).await;
    let guard = locks.lock(&key("a").ttl(ms(12_000)), NOW).await.unwrap();
    assert!(grants(&locks).await);
    // As if the snapshot were older than the lease.
    for command in [&["RENAME", "T:a", "aside"][..], &["SAVE"], &["RENAME", "aside", "T:a"]] {
        server.run(command);
    }
    sleep(ms(5000)).await;
    server.restart_from_snapshot();
    until("the lock is back", async || server.call(&["EXISTS", "T:a"])).await;
    guard.verify().await.unwrap();
}

#[tokio::test]
async fn a_forced_release_is_final_in_a_grace_and_a_deletion_outside_one() {
    let server = Server::start();
    let (locks, operator) = (with_long_grace(&server.url()).await, connect(&server.url()).await);
    let deleted = locks.lock(&key("a"), NOW).await.unwrap();
    server.run(&["DEL", "T:a"]);
    assert_error!(deleted.verify().await, Lost);

    let guard = locks.lock(&key("b"), NOW).await.unwrap();
    server.run(&["FLUSHALL"]);
    guard.verify().await.unwrap();
    let holder = operator.inspect(&key("b")).await.unwrap().holders.remove(0);
    assert!(operator.force_release(&key("b"), &holder).await.unwrap());
    assert_error!(guard.verify().await, Lost);
}

#[tokio::test]
async fn a_hold_that_ends_straight_after_a_flush_ends_as_it_would_have() {
    let server = Server::start();
    let locks = connect(&server.url()).await;
    let seat = reserve(&locks).await;
    let cooling = locks.lock(&key("cooling").min_hold(HOUR), NOW).await.unwrap();
    let basket = locks.lock(&key("basket"), NOW).await.unwrap();
    let (address, paid) = (server.url(), key("paid"));
    let (service, sold) = (locks.clone(), seat.clone());
    let payment = async move |_| {
        let declined = async move |_| {
            let mut redis = redis::Client::open(address).unwrap().get_connection().unwrap();
            redis::cmd("FLUSHALL").exec(&mut redis).unwrap();
            Err::<(), _>(LockError::NotConfigured)
        };
        assert_error!(service.redeem(&LockType::new("T"), &sold, declined).await, NotConfigured);
        Ok::<_, LockError>(1)
    };
    assert_eq!(locks.once(&paid, NOW, HOUR, payment).await.unwrap(), 1);
    cooling.unlock().await.unwrap();
    let basket = basket.detach(HOUR).await.unwrap();

    until("the grace is over", async || grants(&locks).await).await;
    assert_eq!(locks.once(&paid, NOW, HOUR, |_| async { Ok::<_, LockError>(2) }).await.unwrap(), 1);
    assert_error!(locks.lock(&key("cooling"), NOW).await, Busy);
    for (name, reservation) in [("a", seat), ("basket", basket)] {
        assert!(locks.inspect(&key(name)).await.unwrap().holders[0].lease_left() > Some(HOUR / 2));
        locks.resume(&reservation).await.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_holder_comes_back_after_a_restart_from_a_snapshot_that_a_proxy_hides() {
    let mut servers = [Server::start()];
    let proxy = Twemproxy::over(&servers);
    let locks = with_long_grace(&proxy.url()).await;
    servers[0].run(&["SAVE"]);
    let guard = locks.lock(&key("a").ttl(HOUR), NOW).await.unwrap();
    servers[0].restart_from_snapshot();
    until("the lock is back", async || servers[0].call(&["EXISTS", "T:a"])).await;
    guard.verify().await.unwrap();
    assert!(!grants(&locks).await);
}

#[tokio::test]
async fn a_holder_comes_back_after_a_flush_of_every_server_behind_a_proxy() {
    let servers = [(); 3].map(|()| Server::start());
    let proxy = Twemproxy::over(&servers);
    let locks = with_long_grace(&proxy.url()).await;
    let guard = locks.lock(&key("a").ttl(HOUR), NOW).await.unwrap();
    servers.iter().for_each(|server| server.run(&["FLUSHALL"]));
    let owner = proxy.owner(&servers, "T:a");
    until("the lock is back", async || owner.call(&["EXISTS", "T:a"])).await;
    guard.verify().await.unwrap();
    assert!(!grants(&locks).await);
}

#[tokio::test]
async fn a_server_that_takes_no_writes_at_first_has_its_grace_once_it_does() {
    let mut server = with_released_acl();
    drop(connect(&url_of_app(&server)).await);
    server.run(&["SAVE"]);
    server.restart_from_snapshot();
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let locks = with_long_grace(&url_of_app(&server)).await;
    assert!(!grants(&locks).await);
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    assert_error!(locks.lock(&key("a"), NOW).await, Unavailable, "grace");
}

#[tokio::test]
async fn thousands_of_locks_cost_one_check_a_second_and_all_come_back() {
    let server = Server::start();
    let locks = with_long_grace(&server.url()).await;
    let mutexes = Vec::from_iter((0..5000).map(|number| key(number).ttl(HOUR)));
    let guards = try_join_all(mutexes.iter().map(|it| locks.lock(it, PATIENCE))).await.unwrap();
    assert!(scripts_per_second(&server, Duration::from_secs(3)).await < 2.0);
    server.run(&["FLUSHALL"]);
    until("all are back", async || server.call::<usize>(&["DBSIZE"]) == 5000 + 1).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
}

#[tokio::test]
async fn a_server_that_may_evict_is_refused_unless_that_is_allowed() {
    let server = with_released_acl();
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    assert!(grants(&connect(&server.url()).await).await, "with no limit it cannot evict");

    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    let proxy = Twemproxy::over(std::slice::from_ref(&server));
    for url in [server.url(), proxy.url()] {
        for word in ["evict", "maxmemory-policy", "allow_eviction"] {
            assert_error!(LockService::connect(&url).await, Config, word);
        }
        let lazy = LockService::builder(&url).fail_open(true).build().unwrap();
        assert_error!(lazy.lock(&key("a"), PATIENCE).await, Config, "evict");
        let allowed = LockService::builder(&url).allow_eviction(true).connect().await.unwrap();
        assert!(grants(&allowed).await);
        assert!(grants(&connect(&format!("{url}?allow_eviction=true")).await).await);
    }
    assert!(grants(&connect(&url_of_app(&server)).await).await, "it does not say");
}

#[test]
fn a_bad_option_is_named() {
    for option in ["recovery_grace=3", "recovery_grace=2h", "allow_eviction=maybe"] {
        let built = LockService::builder(format!("redis://127.0.0.1:1?{option}")).build();
        assert_error!(built, Config, option.split_once('=').unwrap().0);
    }
}
