use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::PATIENCE;
use lock_runtime::{Lease, LockError, LockService, LockType, Reservation};
use lock_tests::*;
use tokio::sync::oneshot;

on_every_store!(
    several_keys_move_together,
    one_of_many_resumes_gets_every_key,
    a_guard_that_has_lost_one_key_gives_the_others_back,
    only_a_success_ends_the_reservation,
    a_started_body_outlives_its_caller,
    a_lost_lease_stops_no_body_and_keeps_no_key,
);

const HOUR: Duration = Duration::from_secs(3600);
const SEATS: [&str; 3] = ["1 a", "22", "é:"];
static T: LockType = LockType::new("T");

async fn reserve(locks: &LockService) -> Reservation {
    let guard = locks.lock(&keys(SEATS), PATIENCE).await.unwrap();
    guard.detach(HOUR).await.unwrap().to_string().parse().unwrap()
}

/// How long each seat is taken for.
async fn taken_for(locks: &LockService) -> Vec<Duration> {
    let left = async |seat| locks.inspect(&key(seat)).await.unwrap().holders.first()?.lease_left();
    join_all(SEATS.map(left)).await.into_iter().flatten().collect()
}

async fn several_keys_move_together(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let seats = reserve(&ours).await;
    theirs.extend(&seats, HOUR * 3).await.unwrap();
    assert_eq!(taken_for(&ours).await.iter().filter(|left| **left > HOUR * 2).count(), 3);

    let guard = theirs.resume(&seats).await.unwrap();
    assert_eq!(Vec::from_iter(guard.fences().map(|(seat, _)| seat)), SEATS);
    assert_error!(ours.release(&seats).await, Busy);
    assert_eq!(guard.detach(HOUR).await.unwrap(), seats);

    backend.revoke(&key(SEATS[1])).await;
    assert_error!(theirs.resume(&seats).await, Lost);
    assert_eq!(taken_for(&ours).await.len(), 2);
    assert_error!(ours.release(&seats).await, Lost);
    assert!(taken_for(&ours).await.is_empty());
}

async fn one_of_many_resumes_gets_every_key(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let seats = reserve(&ours).await;
    let resumes =
        join_all([&ours, &theirs, &ours, &theirs].map(|locks| locks.resume(&seats))).await;
    let [winner] = <[_; 1]>::try_from(Vec::from_iter(resumes.into_iter().flatten())).unwrap();
    winner.unlock().await.unwrap();
}

async fn only_a_success_ends_the_reservation(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let seats = reserve(&ours).await;
    let sell = |lease: Lease| async move { Ok::<_, LockError>(lease.fences().len()) };
    for other in [LockType::new("ROOM"), T.clone().prefix("t_")] {
        assert_error!(theirs.redeem(&other, &seats, sell).await, InvalidKey);
    }
    let declined = |_| async { Err::<(), _>(LockError::NotConfigured) };
    assert_error!(theirs.redeem(&T, &seats, declined).await, NotConfigured);
    let (locks, text) = (theirs.clone(), seats.clone());
    let panics = async |_| -> Result<(), LockError> { panic!("on purpose") };
    assert!(tokio::spawn(async move { locks.redeem(&T, &text, panics).await }).await.is_err());
    until("it is given back", async || ours.extend(&seats, ms(1)).await.is_ok()).await;
    assert_eq!(
        taken_for(&ours).await.iter().filter(|left| (HOUR / 2..=HOUR).contains(*left)).count(),
        3
    );

    assert_eq!(ours.redeem(&T, &seats, sell).await.unwrap(), 3);
    assert!(taken_for(&theirs).await.is_empty());
    assert_error!(theirs.redeem(&T, &seats, sell).await, Lost);
}

async fn a_started_body_outlives_its_caller(backend: &Backend) {
    let locks = backend.client().await;
    let seats = reserve(&locks).await;
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel::<()>());
    let body = |_| async {
        started.send(()).unwrap();
        told.await.unwrap();
        Ok::<_, LockError>(())
    };
    tokio::select! { _ = locks.redeem(&T, &seats, body) => panic!(), _ = has_started => {} }
    assert_error!(locks.resume(&seats).await, Busy);
    go_on.send(()).unwrap();
    until("it is used up", async || taken_for(&locks).await.is_empty()).await;
}

async fn a_lost_lease_stops_no_body_and_keeps_no_key(backend: &Backend) {
    let locks = backend.client().await;
    let (seats, (started, has_started)) = (reserve(&locks).await, oneshot::channel());
    let body = |lease: Lease| async move {
        started.send(()).unwrap();
        lease.lost().await;
        Ok::<_, LockError>(1)
    };
    let (sold, ()) = tokio::join!(locks.redeem(&T, &seats, body), async {
        has_started.await.unwrap();
        backend.revoke(&key(SEATS[0])).await;
    });
    assert_eq!((sold.unwrap(), taken_for(&locks).await), (1, vec![]));
}

async fn a_guard_that_has_lost_one_key_gives_the_others_back(backend: &Backend) {
    let locks = backend.client().await;
    let seats = reserve(&locks).await;
    let guard = locks.resume(&seats).await.unwrap();
    backend.revoke(&key(SEATS[0])).await;
    guard.lost().await;
    assert_error!(guard.unlock().await, Lost);
    assert_eq!(taken_for(&locks).await.len(), 2);
    assert_error!(locks.release(&seats).await, Lost);
}
