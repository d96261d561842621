//! Remembered values, reservations and the service's defaults, against a real server's faults.

use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::{Cluster, Flow, PATIENCE};
use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;

use crate::{HOUR, Rig, connect, give, reserve};

#[tokio::test]
async fn what_is_stored_and_that_a_replay_is_one_script() {
    let rig = Rig::start().await;
    give(&rig.locks, 17).await.unwrap();
    assert_eq!(rig.server.lock_keys(), ["~bl:memo:T:a"]);
    assert_eq!(rig.server.call::<String>(&["GET", "~bl:memo:T:a"]), "json 17");
    assert!((3000..=3600).contains(&rig.server.call::<i64>(&["TTL", "~bl:memo:T:a"])));
    let before = script_calls(&rig.server);
    assert_eq!(give(&rig.rival, 18).await.unwrap(), 17);
    assert_eq!(script_calls(&rig.server) - before, 1);

    let _reservation = reserve(&rig.locks).await;
    let line: String = rig.server.call(&["GET", "T:a"]);
    let ["bl1", _since, "0", "x", owner, _pid, _host, proof, "basket"] =
        line.split([' ', '\t']).collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    assert_eq!((owner, proof.len()), ("0000000000000000.1000000000000000000", 40));
}

#[tokio::test]
async fn every_waiting_service_is_told_of_a_value() {
    let rig = Rig::start().await;
    let clients: Vec<_> = (1..=600).map(|client| format!("{client:016x}")).collect();
    let mut connection = rig.server.connection().unwrap();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("~bl:wake:0000000000000*").unwrap();
    let body = |_| {
        let mut queue = redis::pipe();
        for (place, client) in (1_700_000_000_000_000_u64..).zip(&clients) {
            let owner = format!("{client}.1000000000000000001");
            let line = format!("{owner} {place} 9999999999999 x 30000 1 {owner} 1 h d");
            let members = [
                (-9_999_999_999_999, format!("@{owner}")),
                (place as i64, owner),
                (place as i64, line),
            ];
            queue.zadd_multiple("~bl:back:T:a", &members);
        }
        queue.exec(&mut rig.server.connection().unwrap()).unwrap();
        async { Ok::<_, LockError>(1) }
    };
    rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap();
    for client in &clients {
        let message = listener.get_message().unwrap();
        assert_eq!(message.get_channel_name(), format!("~bl:wake:{client}"));
        assert_eq!(message.get_payload::<String>().unwrap(), "1000000000000000001 -1 0 T:a");
    }
}

#[tokio::test]
async fn a_value_is_stored_before_the_key_is_free_even_through_an_outage() {
    let rig = Rig::start().await;
    let body = |_| {
        rig.proxy.set(Flow::Cut);
        async { Ok::<_, LockError>(1) }
    };
    assert_eq!(rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap(), 1);
    let (duplicate, ()) = tokio::join!(give(&rig.rival, 2), async {
        await_waiters(&rig.rival, &key("a"), 1).await;
        rig.proxy.set(Flow::Open);
    });
    assert_eq!(duplicate.unwrap(), 1);
    until("the key is free", async || !rig.has_lock()).await;
}

#[tokio::test]
async fn finished_work_and_reservations_are_kept_when_memory_is_full() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("seat"), NOW).await.unwrap();
    let body = |_| {
        rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        async { Ok::<_, LockError>(1) }
    };
    rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap();
    assert_eq!(give(&rig.rival, 2).await.unwrap(), 1);
    let reservation = guard.detach(HOUR).await.unwrap();
    rig.rival.resume(&reservation).await.unwrap().unlock().await.unwrap();
}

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

#[business_lock(type = "T", key = "a", service = locks, release = "background")]
async fn leave_quickly(locks: &LockService, rig: &Rig) -> Result<(), LockError> {
    rig.proxy.set(Flow::BlackHole);
    Ok(())
}

#[business_lock(type = "T", key = "b", service = locks, release = "background")]
fn leave_quickly_blocking(locks: &LockService, rig: &Rig) -> Result<(), LockError> {
    rig.proxy.set(Flow::BlackHole);
    Ok(())
}

#[tokio::test]
async fn a_release_in_the_background_is_not_waited_for() {
    let rig = Rig::start().await;
    let service = || LockService::builder(rig.proxy.url()).io_timeout(PATIENCE).connect();
    let [ours, other] =
        <[_; 2]>::try_from(join_all([service(), service()]).await).unwrap().map(Result::unwrap);
    let began = std::time::Instant::now();
    leave_quickly(&ours, &rig).await.unwrap();
    rig.proxy.set(Flow::Open);
    leave_quickly_blocking(&other, &rig).unwrap();
    assert!(began.elapsed() < PATIENCE / 3);
    rig.proxy.set(Flow::Cut);
    rig.proxy.set(Flow::Open);
    ours.shutdown().await;
    other.shutdown().await;
}

#[business_lock(type = "T", key = "a", service = locks)]
async fn with_defaults(locks: &LockService, rig: &Rig) -> Result<Duration, LockError> {
    until("it has its full lease", async || rig.lease_left() > ms(2000)).await;
    Ok(rig.lease_left())
}

#[business_lock(type = "T", key = "a", service = locks, timeout = 0)]
async fn only_trying(locks: &LockService) -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn the_services_defaults_fill_in_what_a_call_and_its_type_leave_out() {
    let rig = Rig::start().await;
    let builder = LockService::builder(rig.server.url()).default_timeout(PATIENCE);
    assert_error!(builder.clone().default_ttl(ms(99)).build(), Config, "at least");
    let locks = builder.default_ttl(HOUR).build().unwrap();
    let holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    assert_error!(only_trying(&locks).await, Busy);
    let (lease, ()) = tokio::join!(with_defaults(&locks, &rig), async {
        await_waiters(&rig.rival, &key("a"), 1).await;
        drop(holder);
    });
    assert!(lease.unwrap() > HOUR / 2);

    for mutex in [key("a").ttl(HOUR / 4), MutexElement::new(LockType::new("T").ttl(HOUR / 4), "a")]
    {
        assert!(locks.run(&mutex, NOW, |_| async { rig.lease_left() }).await.unwrap() <= HOUR / 4);
    }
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
