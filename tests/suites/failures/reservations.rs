//! Reservations, against a real server's faults.

use lock_harness::{Cluster, Flow, PATIENCE};
use lock_runtime::{LockError, LockService, LockType};
use lock_tests::*;

use crate::{HOUR, Rig, connect, give, reserve};

#[tokio::test]
async fn a_resume_that_is_cancelled_or_unanswered_leaves_the_reservation() {
    let rig = Rig::start().await;
    let reservation = reserve(&rig.locks).await;
    let is_resumed = || !rig.server.call::<String>(&["GET", "T:a"]).contains(" 0000000000000000.");
    for waits in [false, true] {
        rig.proxy.set(Flow::Delayed(ms(300)));
        let mut resume = Box::pin(rig.locks.resume(&reservation));
        tokio::select! {
            _ = &mut resume => panic!("it was answered"),
            () = until("Redis has run it", async || is_resumed()) => {}
        }
        if waits {
            rig.proxy.set(Flow::Cut);
            assert_error!(resume.await, Unavailable);
        } else {
            drop(resume);
        }
        rig.proxy.set(Flow::Open);
        until("it is undone", async || !is_resumed()).await;
        until("the service has let go", async || {
            let Ok(guard) = rig.locks.resume(&reservation).await else { return false };
            guard.detach(HOUR).await.is_ok()
        })
        .await;
    }
}

#[tokio::test]
async fn a_resume_that_is_cut_off_for_longer_than_its_ttl_leaves_the_reservation() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a").ttl(ms(1500)), NOW).await.unwrap();
    let reservation = guard.detach(HOUR).await.unwrap();
    let is_resumed = || !rig.server.call::<String>(&["GET", "T:a"]).contains(" 0000000000000000.");
    rig.proxy.set(Flow::Delayed(ms(300)));
    let (resumed, ()) = tokio::join!(rig.locks.resume(&reservation), async {
        until("Redis has run it", async || is_resumed()).await;
        rig.proxy.set(Flow::Cut);
    });
    assert_error!(resumed, Unavailable);
    tokio::time::sleep(ms(2000)).await;
    rig.proxy.set(Flow::Open);
    soon(rig.locks.shutdown()).await;
    tokio::time::sleep(ms(1000)).await;
    rig.rival.resume(&reservation).await.unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_detach_that_is_cancelled_leaves_nothing() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    rig.proxy.set(Flow::Delayed(ms(500)));
    tokio::select! {
        _ = guard.detach(HOUR) => panic!("it was answered"),
        () = until("Redis has run it", async || rig.lease_left() > HOUR / 2) => {}
    }
    until("the key is free", async || !rig.has_lock()).await;
}

#[tokio::test]
async fn a_migrating_slot_loses_neither_a_value_nor_a_reservation() {
    let cluster = Cluster::start();
    let (ours, theirs) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    let seat = ours.lock(&key("{T:a}"), NOW).await.unwrap();
    let mut migration = None;
    let body = |_| {
        migration = Some(cluster.begin_migration("T:a"));
        async { Ok::<_, LockError>(1) }
    };
    ours.once(&key("a"), NOW, HOUR, body).await.unwrap();
    assert_eq!(give(&theirs, 2).await.unwrap(), 1);

    let (migration, reservation) = (migration.unwrap(), seat.detach(HOUR).await.unwrap());
    migration.move_key("T:{T:a}");
    theirs.extend(&reservation, HOUR).await.unwrap();
    assert_error!(theirs.resume(&reservation).await, Unavailable, "moving to another server");
    migration.finish();
    until("it resumes", async || theirs.resume(&reservation).await.is_ok()).await;
    assert_eq!(give(&theirs, 3).await.unwrap(), 1);
}

#[tokio::test]
async fn a_sale_that_is_cut_off_past_its_ttl_keeps_the_seats_until_it_ends_and_then_frees_them() {
    let rig = std::sync::Arc::new(Rig::start().await);
    let guard = rig.locks.lock(&keys(["a", "b"]).ttl(ms(1000)), NOW).await.unwrap();
    let (seats, inside) = (guard.detach(HOUR).await.unwrap(), rig.clone());
    let body = |lease: lock_runtime::Lease| async move {
        inside.proxy.set(Flow::Cut);
        lease.lost().await;
        tokio::time::sleep(ms(200)).await;
        assert_error!(inside.rival.lock(&key("b"), NOW).await, Busy);
        Ok::<_, LockError>(())
    };
    rig.locks.redeem(&LockType::new("T"), &seats, body).await.unwrap();
    rig.proxy.set(Flow::Open);
    until("the seats are free", async || rig.server.lock_keys().is_empty()).await;
}

#[tokio::test]
async fn a_thousand_long_keys_make_one_reservation() {
    let rig = Rig::start().await;
    let locks = LockService::builder(rig.server.url()).io_timeout(PATIENCE).build().unwrap();
    let guard = locks.lock(&keys((0..1000).map(|n| format!("{n:01024}"))), PATIENCE).await.unwrap();
    let seats = guard.detach(HOUR).await.unwrap().to_string().parse().unwrap();
    locks.extend(&seats, HOUR).await.unwrap();
    locks.resume(&seats).await.unwrap().unlock().await.unwrap();
    assert!(rig.server.lock_keys().is_empty());
}
