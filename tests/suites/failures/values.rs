//! A remembered value is read and written by the lock's own rules.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use lock_harness::{Action, Cluster, Flow, PATIENCE, Proxy, Relay, Server};
use lock_runtime::{Lease, LockError, LockService, business_lock};
use lock_tests::*;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::{HOUR, connect, give};

/// A proxy that changes to `flow` at a call's second read, which is the one after its grant.
fn after_the_grant(server: &Server, flow: Flow) -> (Arc<OnceLock<Proxy>>, Arc<AtomicUsize>, Relay) {
    let (proxy, reads) = (Arc::<OnceLock<Proxy>>::default(), Arc::<AtomicUsize>::default());
    let (front, count) = (Arc::downgrade(&proxy), reads.clone());
    let relay = Relay::to(server.port(), move |words| {
        if words.iter().any(|word| word == "recall") && count.fetch_add(1, SeqCst) == 1 {
            front.upgrade().unwrap().wait().set(flow);
        }
        Action::Pass
    });
    proxy.get_or_init(|| Proxy::to(relay.port()));
    (proxy, reads, relay)
}

#[tokio::test]
async fn an_outage_just_after_the_grant_is_waited_out_or_fails_open() {
    for fail_open in [false, true] {
        let server = Server::start();
        let (proxy, reads, _relay) = after_the_grant(&server, Flow::Cut);
        let (locks, mutex) = (connect(&proxy.wait().url()).await, key("a").fail_open(fail_open));
        let body = async |lease: Lease| Ok::<_, LockError>(lease.is_degraded());
        let (degraded, ()) = tokio::join!(locks.once(&mutex, PATIENCE, HOUR, body), async {
            until("the outage begins", async || reads.load(SeqCst) > 1).await;
            sleep(ms(1500)).await;
            proxy.wait().set(Flow::Open);
        });
        assert_eq!(degraded.unwrap(), fail_open);
    }
}

#[business_lock(type = "T", key = "a", service = locks, timeout = 60, ttl = "300ms", remember = "1h")]
fn give_one(locks: &LockService) -> Result<u32, LockError> {
    Ok(1)
}

#[tokio::test]
async fn a_read_that_is_answered_after_the_lease_has_ended_starts_no_body() {
    let server = Server::start();
    let (proxy, reads, _relay) = after_the_grant(&server, Flow::HoldReplies);
    let locks = LockService::builder(proxy.wait().url()).io_timeout(PATIENCE).build().unwrap();
    let late = tokio::task::spawn_blocking(move || give_one(&locks));
    until("the read is on its way", async || reads.load(SeqCst) > 1).await;
    assert_eq!(give(&connect(&server.url()).await, 2).await.unwrap(), 2);
    proxy.wait().set(Flow::Open);
    assert_eq!(late.await.unwrap().unwrap(), 2);
}

#[tokio::test]
async fn a_stale_holder_stores_nothing_while_the_slot_migrates() {
    let cluster = Cluster::start();
    let (ours, theirs) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let body = |_| async move {
        started.send(()).unwrap();
        told.await.unwrap();
        Ok::<_, LockError>(1)
    };
    let mutex = key("a");
    let (stale, migration) = tokio::join!(ours.once(&mutex, NOW, HOUR, body), async {
        has_started.await.unwrap();
        let owner = &cluster.servers[cluster.owner("T:a")];
        // A first renewal would notice a key that went before it.
        until("it has its full lease", async || owner.call::<i64>(&["PTTL", "T:a"]) > 5000).await;
        owner.run(&["DEL", "T:a"]);
        give(&theirs, 2).await.unwrap();
        let migration = cluster.begin_migration("T:a");
        go_on.send(()).unwrap();
        migration
    });
    stale.unwrap();
    assert_eq!(give(&theirs, 3).await.unwrap(), 2);
    migration.finish();
    assert_eq!(give(&theirs, 4).await.unwrap(), 2);
}

#[tokio::test]
async fn a_value_is_replayed_after_the_endpoint_starts_or_stops_to_want_one_slot() {
    for at_first in [false, true] {
        let (server, by_slot) = (Server::start(), Arc::new(AtomicBool::new(at_first)));
        let wants_one_slot = by_slot.clone();
        let relay = Relay::to(server.port(), move |words| match wants_one_slot.load(SeqCst) {
            true => Action::unless_cross_slot(words),
            false => Action::Pass,
        });
        let earlier = connect(&relay.url()).await;
        give(&earlier, 1).await.unwrap();
        by_slot.store(!at_first, SeqCst);
        let later = connect(&relay.url()).await;
        assert_eq!((give(&earlier, 2).await.unwrap(), give(&later, 3).await.unwrap()), (1, 1));
        later.forget(&key("a")).await.unwrap();
        assert_eq!(give(&earlier, 4).await.unwrap(), 4);
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_stored_keeps_no_other_question_waiting() {
    let server = Server::start();
    let relay =
        Relay::to(server.port(), |words| match words.iter().any(|word| word == "remember") {
            true => Action::error("NOPERM not this one"),
            false => Action::Pass,
        });
    let locks = connect(&relay.url()).await;
    assert_eq!(give(&locks, 1).await.unwrap(), 1);
    assert_eq!(locks.inspect(&key("a")).await.unwrap().holders.len(), 1);
}

#[tokio::test]
async fn while_redis_is_away_a_caches_callers_neither_wait_nor_take_turns() {
    let (rig, mutex, together) =
        (crate::Rig::start().await, key("a"), tokio::sync::Barrier::new(30));
    let _filler = rig.rival.lock(&mutex, NOW).await.unwrap();
    let body = async |_| {
        together.wait().await;
        Ok::<_, LockError>(())
    };
    let calls = |count| {
        futures_util::future::try_join_all(
            (0..count).map(|_| rig.locks.cached(&mutex, HOUR, HOUR, body)),
        )
    };
    let (early, late) = tokio::join!(soon(calls(15)), async {
        await_waiters(&rig.rival, &mutex, 15).await;
        rig.proxy.set(Flow::Cut);
        soon(calls(15)).await
    });
    early.and(late).unwrap();
}

#[tokio::test]
async fn a_cache_does_not_wait_for_a_redis_that_reads_and_will_not_grant() {
    let rig = crate::Rig::start().await;
    rig.server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let mutex = key("a");
    assert_eq!(
        soon(rig.locks.cached(&mutex, HOUR, HOUR, |_| async { Ok::<_, LockError>(1) }))
            .await
            .unwrap(),
        1
    );
}
