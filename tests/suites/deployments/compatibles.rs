//! Servers that differ a little from a recent Redis, as relays imitate them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::join_all;
use lock_harness::{Action, PATIENCE, Relay, Server, eventually};
use lock_runtime::LockService;
use lock_tests::*;

use crate::connect;

/// A script's commands pass no relay, so its source is searched for what came with Redis 6.2.
#[tokio::test]
async fn large_groups_need_nothing_newer_than_redis_6_0() {
    const NEWER: [&str; 9] = [
        "'BYSCORE'",
        "'BYLEX'",
        "'REV'",
        "'PXAT'",
        "'EXAT'",
        "'GT'",
        "'LT'",
        "'ZMSCORE'",
        "'GETDEL'",
    ];
    let (server, has_roster) = (Server::start(), Arc::new(AtomicBool::new(false)));
    let saw_roster = has_roster.clone();
    let relay = Relay::to(server.port(), move |words| {
        let source = words.get(1).filter(|_| words[0] == "EVAL").map_or("", String::as_str);
        saw_roster.fetch_or(source.contains("'ZRANGE'"), SeqCst);
        match NEWER.iter().any(|word| source.contains(word)) {
            true => Action::error("ERR syntax error"),
            false => Action::Pass,
        }
    });
    let services = join_all((0..12).map(|_| async { connect(&relay.url()).await })).await;
    let (reader, writer) = (key("a").shared(), key("a"));
    let readers = join_all((0..18).map(|_| services[0].lock(&reader, PATIENCE))).await;
    let readers: Vec<_> = readers.into_iter().map(Result::unwrap).collect();
    let mut waiters = Vec::new();
    for locks in &services {
        waiters.push(enqueue(locks, &writer).await);
    }
    for guard in readers {
        guard.verify().await.unwrap();
    }
    for waiter in waiters {
        drop(waiter.await.unwrap().unwrap());
    }
    assert!(has_roster.load(SeqCst));
}

#[tokio::test]
async fn replica_acks_work_where_wait_wants_at_least_one_replica() {
    let primary = Server::start();
    let _replica = Server::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()));
    eventually("the replica follows", || primary.is_replicated(1));
    let like_kvrocks = Relay::to(primary.port(), |words| match words {
        [name, count, _] if name == "WAIT" && count == "0" => {
            Action::error("ERR numreplicas should be a positive integer")
        }
        _ => Action::Pass,
    });
    let locks = LockService::builder(like_kvrocks.url()).replica_acks(1).connect().await.unwrap();
    assert!(locks.lock(&key("a"), PATIENCE).await.unwrap().is_held());
}

#[tokio::test]
async fn a_list_passes_over_a_hash_where_wrongtype_comes_wrapped() {
    let server = Server::start();
    let like_kvrocks =
        Relay::rewriting(server.port(), |reply| match reply.strip_prefix(b"-WRONGTYPE") {
            Some(rest) => [b"-ERR Invalid argument: WRONGTYPE", rest].concat(),
            None => reply,
        });
    server.run(&["HSET", "cart", "shoe", "1"]);
    let locks = connect(&like_kvrocks.url()).await;
    let reader = key("readers").shared();
    let _readers = join_all((0..18).map(|_| locks.lock(&reader, PATIENCE))).await;
    let listed = locks.list(None).await.unwrap();
    assert_eq!(listed.iter().map(|lock| lock.holders.len()).collect::<Vec<_>>(), [18]);
}

/// It needs no relay, because `tests/scripts/kvrocks` runs it on a server whose `NX` sees only strings.
#[tokio::test]
async fn a_writer_replaces_neither_many_readers_nor_a_hash() {
    let server = Server::start();
    server.run(&["HSET", "T:cart", "shoe", "1"]);
    let (ours, theirs) = (connect(&server.url()).await, connect(&server.url()).await);
    let reader = key("readers").shared();
    let readers = join_all((0..18).map(|_| ours.lock(&reader, PATIENCE))).await;
    for name in ["readers", "cart"] {
        assert_error!(theirs.lock(&key(name), NOW).await, Busy);
    }
    for guard in readers {
        guard.unwrap().unlock().await.unwrap();
    }
    assert_eq!(server.call::<String>(&["HGET", "T:cart", "shoe"]), "1");
}
