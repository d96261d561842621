use std::time::Duration;

use lock_runtime::{LockError, LockService, Reservation};
use lock_tests::*;

on_every_store!(
    it_moves_between_services_and_the_key_is_never_free,
    releasing_it_wakes_a_waiter,
    one_that_has_ended_is_lost_and_touches_nothing,
    altered_text_is_refused,
    one_of_many_resumes_wins,
    a_waiter_of_the_same_service_inherits_no_reserved_key,
    a_resumed_guard_is_renewed,
    a_resumed_guard_that_drops_gives_its_keys_back,
    a_running_body_resumes_during_a_shutdown,
    only_an_exclusive_guard_that_is_alone_can_be_detached,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn reserve(locks: &LockService, span: Duration) -> Reservation {
    locks
        .lock(&key("a").desc("a basket"), lock_harness::PATIENCE)
        .await
        .unwrap()
        .detach(span)
        .await
        .unwrap()
}

async fn each_use(locks: &LockService, reservation: &Reservation) -> [Result<(), LockError>; 3] {
    [
        locks.resume(reservation).await.map(drop),
        locks.extend(reservation, HOUR).await,
        locks.release(reservation).await,
    ]
}

async fn it_moves_between_services_and_the_key_is_never_free(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a").desc("a basket"), NOW).await.unwrap();
    let waiters = [enqueue(&ours, &key("a")).await, enqueue(&theirs, &key("a")).await];
    let (mut fence, lease) = (guard.fence(), guard.lease());
    let text = guard.detach(HOUR).await.unwrap().to_string();
    assert!(!lease.is_held());
    assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));

    let reservation: Reservation = text.parse().unwrap();
    theirs.extend(&reservation, HOUR * 2).await.unwrap();
    ours.extend(&reservation, ms(1)).await.unwrap();
    let holder = ours.inspect(&key("a")).await.unwrap().holders.remove(0);
    assert!(holder.description() == "a basket" && holder.lease_left() > Some(HOUR));

    for locks in [&theirs, &ours, &ours] {
        let guard = locks.resume(&reservation).await.unwrap();
        assert!(std::mem::replace(&mut fence, guard.fence()) < fence);
        assert_eq!(Vec::from_iter(guard.fences()), [("a", fence)]);
        guard.verify().await.unwrap();
        for other in [&ours, &theirs] {
            each_use(other, &reservation)
                .await
                .into_iter()
                .for_each(|result| assert_error!(result, Busy));
        }
        assert_eq!(guard.detach(HOUR).await.unwrap().to_string(), text);
    }
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));

    ours.resume(&reservation).await.unwrap().unlock().await.unwrap();
    each_use(&ours, &reservation).await.into_iter().for_each(|result| assert_error!(result, Lost));
    for waiter in waiters {
        assert!(waiter.await.unwrap().unwrap().fence() > fence);
    }
}

async fn releasing_it_wakes_a_waiter(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let reservation = reserve(&ours, HOUR).await;
    let waiter = enqueue(&ours, &key("a").desc("next")).await;
    theirs.release(&reservation).await.unwrap();
    assert_eq!(theirs.inspect(&key("a")).await.unwrap().holders[0].description(), "next");
    drop(waiter.await.unwrap().unwrap());
}

async fn one_that_has_ended_is_lost_and_touches_nothing(backend: &Backend) {
    let locks = backend.client().await;
    let expired = reserve(&locks, ms(50)).await;
    let evicted = reserve(&locks, HOUR).await;
    backend.revoke(&key("a")).await;
    let released = reserve(&locks, HOUR).await;
    locks.release(&released).await.unwrap();
    let current = reserve(&locks, HOUR / 2).await;
    for ended in [expired, evicted, released] {
        each_use(&locks, &ended)
            .await
            .into_iter()
            .for_each(|result| assert_error!(result, Lost, "T:a"));
    }
    assert!(locks.inspect(&key("a")).await.unwrap().holders[0].lease_left() <= Some(HOUR / 2));
    locks.release(&current).await.unwrap();
}

async fn altered_text_is_refused(backend: &Backend) {
    let locks = backend.client().await;
    let reservation = reserve(&locks, HOUR).await;
    let (text, mut parsed) = (reservation.to_string(), 0);
    for at in 0..text.len() {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let altered = ["A", "g", "_", "", "锁", " "].map(|other| format!("{before}{other}{after}"));
        for altered in altered.iter().map(|text| &**text).chain([before]).filter(|it| *it != text) {
            match altered.parse::<Reservation>() {
                Ok(other) => {
                    assert_error!(locks.resume(&other).await, Lost);
                    parsed += 1;
                }
                refused => assert_error!(refused, InvalidKey),
            }
        }
    }
    assert!(parsed > 40);
    assert_error!(text.repeat(10_000).parse::<Reservation>(), InvalidKey);

    let mut shown = format!("{reservation:?} {:?}", locks.inspect(&key("a")).await);
    if let Some((server, name)) = backend.locate("T:a") {
        shown += &server.call::<String>(&["GET", &name]);
    }
    assert!(!shown.contains(&text[..8]), "{shown}");
    let json = serde_json::to_string(&reservation).unwrap();
    locks.release(&serde_json::from_str(&json).unwrap()).await.unwrap();
}

async fn one_of_many_resumes_wins(backend: &Backend) {
    let services = <[_; 2]>::from(backend.pair().await);
    let reservation = reserve(&services[0], HOUR).await;
    let resumes = services.iter().cycle().take(20).map(|locks| locks.resume(&reservation));
    let (mut won, lost): (Vec<_>, Vec<_>) =
        futures_util::future::join_all(resumes).await.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    lost.into_iter().for_each(|result| assert_error!(result, Busy));
    won.remove(0).unwrap().unlock().await.unwrap();
}

async fn a_waiter_of_the_same_service_inherits_no_reserved_key(backend: &Backend) {
    let (locks, inside) = (backend.client().await, tokio::sync::Mutex::new(()));
    let buyer = async || {
        for _ in 0..20 {
            let guard = locks.lock(&key("a"), lock_harness::PATIENCE).await.unwrap();
            let alone = inside.try_lock().expect("two have the key");
            let reservation = guard.detach(HOUR).await.unwrap();
            let guard = locks.resume(&reservation).await.unwrap();
            drop(alone);
            guard.unlock().await.unwrap();
            assert_error!(locks.extend(&reservation, HOUR).await, Lost);
        }
    };
    tokio::join!(buyer(), buyer(), buyer());
}

async fn a_resumed_guard_is_renewed(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a").ttl(ms(2000)), NOW).await.unwrap();
    let guard = theirs.resume(&guard.detach(ms(2000)).await.unwrap()).await.unwrap();
    tokio::time::sleep(ms(2500)).await;
    let reservation = guard.detach(HOUR).await.unwrap();
    theirs.shutdown().await;
    assert_error!(theirs.resume(&reservation).await, ShutDown);
    ours.release(&reservation).await.unwrap();
}

async fn a_resumed_guard_that_drops_gives_its_keys_back(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let seats = ours.lock(&keys(["a", "b"]), NOW).await.unwrap().detach(HOUR).await.unwrap();
    let guard = ours.resume(&seats).await.unwrap();
    guard.keep().unlock().await.unwrap();
    drop(guard);
    until("it is reserved again", async || theirs.extend(&seats, ms(1)).await.is_ok()).await;
    for (locks, seat) in [(&ours, "a"), (&theirs, "b")] {
        assert_error!(locks.lock(&key(seat), NOW).await, Busy);
    }
    theirs.resume(&seats).await.unwrap().unlock().await.unwrap();
    assert_error!(ours.resume(&seats).await, Lost);
}

async fn only_an_exclusive_guard_that_is_alone_can_be_detached(backend: &Backend) {
    let locks = backend.client().await;
    for (mutex, span) in [
        (keys([""; 0]), HOUR),
        (key("a").shared(), HOUR),
        (key("a").permits(1), HOUR),
        (key("kept").min_hold(ms(5000)), HOUR),
        (key("a"), NOW),
        (key("a"), Duration::MAX),
    ] {
        assert_error!(locks.lock(&mutex, NOW).await.unwrap().detach(span).await, Config);
        assert!(is_free(&locks, &key("a")).await);
    }
    backend.revoke(&key("kept")).await;

    let body = async |lease: lock_runtime::Lease| {
        assert_error!(lease.keep().detach(HOUR).await, Config);
        assert_error!(locks.lock(&key("a"), NOW).await.unwrap().detach(HOUR).await, Config);
        lease.verify().await.unwrap();
    };
    locks.run(&key("a"), NOW, body).await.unwrap();

    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    backend.revoke(&key("a")).await;
    assert_error!(guard.detach(HOUR).await, Lost);
}

async fn a_running_body_resumes_during_a_shutdown(backend: &Backend) {
    let locks = backend.client().await;
    let reservation = reserve(&locks, HOUR).await;
    let body = async |_| {
        assert!(futures_util::poll!(Box::pin(locks.shutdown())).is_pending());
        locks.resume(&reservation).await?.unlock().await
    };
    locks.run(&key("b"), NOW, body).await.unwrap().unwrap();
    assert_error!(locks.resume(&reservation).await, ShutDown);
}
