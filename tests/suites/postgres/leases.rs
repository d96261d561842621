//! Every way in which a lease comes and goes.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use lock_harness::{PATIENCE, Server};
use lock_runtime::postgres::{fence, fence_all};
use lock_runtime::test_util::TestService;
use lock_runtime::{LockService, LockType, MutexElement};
use lock_tests::{NOW, key, keys, until};

use crate::support::{Session, holder, message, server};

async fn service(redis: &Server) -> LockService {
    LockService::builder(redis.url()).io_timeout(PATIENCE).connect().await.unwrap()
}

#[tokio::test]
async fn a_holder_that_redis_forgot_is_refused_once_its_successor_commits() {
    let (server, redis) = (server(), Server::start());
    let session = Session::open(&server.url()).await;
    let account = key("a").ttl(Duration::from_secs(3600));
    let with_no_grace = async || {
        let builder = LockService::builder(redis.url()).recovery_grace(Duration::ZERO);
        builder.io_timeout(PATIENCE).connect().await.unwrap()
    };
    let forgotten = with_no_grace().await.lock(&account, NOW).await.unwrap();
    assert!(session.admits(&forgotten).await);

    redis.run(&["FLUSHALL"]);
    let successor = with_no_grace().await.lock(&account, NOW).await.unwrap();
    session.begin(&successor).await;
    session.run("ROLLBACK").await;
    assert!(session.admits(&forgotten).await, "a rollback leaves no trace");
    assert!(session.admits(&successor).await);

    assert!(forgotten.is_held());
    let refusal = session.transact(&fence(&forgotten)).await.unwrap_err();
    assert_eq!(message(&refusal), r#"fenced off: a later holder of "T:a" has committed"#);
}

#[tokio::test]
async fn a_holder_that_took_its_lock_back_is_admitted_until_its_successor_commits() {
    let (server, redis) = (server(), Server::start());
    let (session, locks) = (Session::open(&server.url()).await, service(&redis).await);
    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    assert!(session.admits(&guard).await);

    redis.run(&["FLUSHALL"]);
    guard.verify().await.unwrap();
    let late = fence(&guard);
    assert!(session.admits_sql(&late).await);

    guard.unlock().await.unwrap();
    assert!(session.admits(&locks.lock(&key("a"), PATIENCE).await.unwrap()).await);
    assert!(!session.admits_sql(&late).await);
}

#[tokio::test]
async fn callers_that_hand_a_key_on_within_a_service_follow_each_other() {
    let (server, redis) = (server(), Server::start());
    let (session, locks) = (Session::open(&server.url()).await, service(&redis).await);
    let call = async |_| locks.run(&key("a"), PATIENCE, async |it| (it.fence(), fence(&it))).await;
    let mut calls = Vec::new();
    until("a key is handed on", async || {
        calls = try_join_all((0..100).map(call)).await.unwrap();
        calls.sort();
        calls.windows(2).any(|pair| pair[1].0 == pair[0].0 + 1)
    })
    .await;

    for pair in calls.windows(2) {
        assert!(session.admits_sql(&pair[1].1).await);
        assert!(!session.admits_sql(&pair[0].1).await);
    }
}

#[tokio::test]
async fn a_lease_that_is_lost_released_or_degraded_is_refused_with_no_successor() {
    let server = server();
    let (session, locks) = (Session::open(&server.url()).await, TestService::new());
    let lost = locks.lock(&key("lost"), NOW).await.unwrap();
    locks.expire(&key("lost")).unwrap();
    let released = locks.run(&key("released"), NOW, async |lease| lease).await.unwrap();
    let held = holder(&key("held")).await;
    locks.set_unavailable(true);
    let degraded = locks.lock(&key("degraded").fail_open(true), NOW).await.unwrap();
    assert!(degraded.is_degraded());

    for lease in [&*lost, &released, &*degraded] {
        assert!(!session.admits(lease).await);
        let refusal = session.transact(&fence_all([&*held, lease])).await.unwrap_err();
        assert!(message(&refusal).ends_with("is lost, released or degraded"), "{refusal:?}");
    }
    assert_eq!(session.value("SELECT count(*) FROM business_lock.fences").await, "0");
}

#[tokio::test]
async fn nested_calls_and_resumed_reservations_keep_their_place() {
    let server = server();
    let (session, locks) = (Session::open(&server.url()).await, LockService::in_memory());
    let both = keys(["a", "b"]);
    let outer = locks.run(&both, NOW, async |outer| {
        for nested in [key("a"), key("a").shared(), key("b").permits(2), keys(["b", "c"])] {
            let inner = locks.lock(&nested, NOW).await.unwrap();
            assert!(session.admits(&inner).await && session.admits(&outer).await);
            assert!(session.admits_sql(&fence_all([&outer, &*inner])).await);
        }
        assert!(session.admits(&*holder(&key("a")).await).await);
        assert!(!session.admits(&locks.lock(&key("a").shared(), NOW).await.unwrap()).await);
    });
    outer.await.unwrap();

    let first = locks.lock(&key("seat"), NOW).await.unwrap();
    let before = fence(&first);
    let reservation = first.detach(PATIENCE).await.unwrap();
    assert!(session.admits(&locks.resume(&reservation).await.unwrap()).await);
    assert!(!session.admits_sql(&before).await);
}

#[tokio::test]
async fn every_key_is_covered_and_no_other() {
    let server = server();
    let session = Session::open(&server.url()).await;
    let types = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"].map(LockType::new);
    let most = types.map(|it| MutexElement::many(it, (0..1000).map(|n| format!("{n:01024}"))));
    let many = join_all(most.iter().map(holder)).await;
    let all = fence_all(many.iter().map(|guard| &**guard));
    let last = MutexElement::new(LockType::new("J"), format!("{:01024}", 999));
    let elsewhere = TestService::with(|builder| builder.namespace("other:"));

    assert!(session.admits(&elsewhere.lock(&last, NOW).await.unwrap()).await);
    assert!(session.admits_sql(&all).await);
    assert!(session.admits(&*holder(&last).await).await);
    assert!(session.admits(&many[0]).await && !session.admits(&many[9]).await);

    assert!(session.admits(&*holder(&keys([""; 0])).await).await, "there is nothing to refuse");
}

#[tokio::test]
async fn keys_stay_text_whatever_they_hold() {
    let server = server();
    let session = Session::open(&server.url()).await;
    session.run("CREATE TABLE accounts ()").await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(10_000).collect();
    let names = ["'); DROP TABLE accounts; --", "\\", "\\'", "a\0", "a\0b", "a,b}", "\"", "NULL"];
    for name in names.into_iter().chain(["$1 ? %s", "$fence$", "名前\n🔒", "a", "A", "a "]) {
        for (namespace, setting) in [("", "on"), (&*noise, "off")] {
            session.run(&format!("SET standard_conforming_strings = {setting}")).await;
            let mutex = MutexElement::new(LockType::new("T").prefix(""), name);
            let service = || TestService::with(|builder| builder.namespace(namespace));
            let earlier = service().lock(&mutex, NOW).await.unwrap();
            assert!(session.admits(&earlier).await, "{name:?}");
            assert!(session.admits(&service().lock(&mutex, NOW).await.unwrap()).await);
            assert!(!session.admits(&earlier).await, "{name:?}");
        }
    }
    assert_eq!(session.value("SELECT count(*) FROM business_lock.fences").await, "28");
    session.run("TABLE accounts").await;
}
