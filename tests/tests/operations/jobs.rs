//! Remembered values, reservations and leaders under a test's controls, and what they log.

use futures_util::FutureExt;
use lock_runtime::test_util::TestService;
use lock_runtime::{LockError, LockService, business_lock};
use lock_tests::{assert_error, ms, soon, until};
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::{HOUR, MINUTE, NOW, mutex, pending, recording};

async fn give(locks: &LockService, fail_open: bool, value: u32) -> Result<u32, LockError> {
    locks.once(&mutex("ONCE").fail_open(fail_open), NOW, HOUR, |_| async move { Ok(value) }).await
}

#[tokio::test(start_paused = true)]
async fn advance_ends_a_value_and_a_reservation() {
    let locks = TestService::new();
    give(&locks, false, 1).await.unwrap();
    let reservation = locks.lock(&mutex("SEAT"), NOW).await.unwrap().detach(HOUR).await.unwrap();
    locks.advance(HOUR - MINUTE);
    assert_eq!(give(&locks, false, 2).await.unwrap(), 1);
    assert_error!(locks.lock(&mutex("SEAT"), NOW).await, Busy, "password reset");
    locks.advance(MINUTE);
    assert_eq!(give(&locks, false, 3).await.unwrap(), 3);
    assert_error!(locks.resume(&reservation).await, Lost);
}

#[tokio::test]
async fn a_degraded_run_stores_nothing() {
    let locks = TestService::new();
    locks.set_unavailable(true);
    assert_error!(give(&locks, false, 1).await, Unavailable);
    assert_eq!(give(&locks, true, 2).await.unwrap(), 2);
    locks.set_unavailable(false);
    assert_eq!(give(&locks, true, 3).await.unwrap(), 3);
}

#[tokio::test]
async fn a_leader_waits_out_an_outage_reigns_quietly_and_has_five_seconds_to_stop() {
    recording::start();
    let (locks, relay) = (TestService::new(), mutex("LEAD").fail_open(true));
    locks.set_unavailable(true);
    let (sender, mut reigns) = tokio::sync::mpsc::unbounded_channel();
    let service = locks.service();
    let leader = tokio::spawn(async move {
        let reign = |lease| {
            sender.send(lease).unwrap();
            std::future::pending::<()>()
        };
        service.lead(&relay, reign).await
    });
    tokio::time::sleep(ms(100)).await;
    assert!(reigns.is_empty());
    locks.set_unavailable(false);
    let lease = soon(reigns.recv()).await.unwrap();
    locks.advance(HOUR);
    assert_eq!(recording::logged(&["WARN", "LEAD"]), 0);

    let shutdown = pending(locks.shutdown()).await;
    assert!(lease.stopping().now_or_never().is_some());
    locks.advance(ms(2000));
    assert!(lease.is_held());
    locks.advance(ms(3000));
    assert!(!lease.is_held());
    assert_error!(soon(leader).await.unwrap(), ShutDown);
    soon(shutdown).await;
}

#[business_lock(type = "ORDER", key = 1, remember = "1h")]
fn pay() -> Result<u32, LockError> {
    Ok(1)
}

#[business_lock(type = "ORDER", key = 2, remember = "1h")]
fn refund() -> Result<u32, LockError> {
    Ok(2)
}

#[test]
fn two_functions_cannot_remember_under_one_type() {
    TestService::new().scope_blocking(|| {
        pay().unwrap();
        assert_error!(refund(), Config, "jobs::pay");
        assert_error!(refund(), Config, "jobs::refund");
        pay().unwrap();
    });
}

#[business_lock(type = "SPAN", key = 1, on_cancel = "finish")]
async fn speak(told: oneshot::Receiver<()>) -> Result<(), LockError> {
    told.await.unwrap();
    tracing::info!("the body went on");
    Ok(())
}

#[tokio::test]
async fn a_body_that_outlives_its_caller_keeps_its_span() {
    recording::start();
    let (locks, (go_on, told)) = (TestService::new(), oneshot::channel());
    drop(pending(locks.scope(speak(told)).instrument(tracing::info_span!("request_17"))).await);
    go_on.send(()).unwrap();
    until("it logs", async || recording::logged(&["request_17", "the body went on"]) == 1).await;
}

#[test]
fn a_body_finishes_without_tokio_too() {
    let (locks, (go_on, told)) = (TestService::new(), oneshot::channel());
    assert!(locks.scope(speak(told)).now_or_never().is_none());
    go_on.send(()).unwrap();
    drop(
        locks
            .lock_blocking(
                &lock_runtime::MutexElement::new(lock_runtime::LockType::new("SPAN"), 1),
                MINUTE,
            )
            .unwrap(),
    );
}

#[tokio::test]
async fn a_leader_has_the_grace_that_the_builder_gives() {
    let locks = TestService::with(|builder| builder.lead_grace(MINUTE));
    let (service, (leads, is_leading)) = (locks.service(), oneshot::channel());
    let mut leads = Some(leads);
    let reign = move |lease| {
        leads.take().unwrap().send(lease).unwrap();
        std::future::pending::<()>()
    };
    let leader = tokio::spawn(async move { service.lead(&mutex("GRACE"), reign).await });
    let lease = is_leading.await.unwrap();
    locks.ping().await.unwrap();
    let shutdown = pending(locks.shutdown()).await;
    assert_error!(locks.ping().await, ShutDown);
    locks.advance(MINUTE / 2);
    assert!(lease.is_held());
    locks.advance(MINUTE);
    soon(shutdown).await;
    assert_error!(leader.await.unwrap(), ShutDown);
}

#[tokio::test]
async fn a_cache_works_through_an_outage_and_a_value_that_is_not_kept_is_logged() {
    recording::start();
    let (locks, report) = (TestService::new(), mutex("CACHED"));
    let fill =
        |bytes| {
            locks.cached(&report, HOUR, HOUR, move |_| async move {
                Ok::<_, LockError>("x".repeat(bytes))
            })
        };
    locks.set_unavailable(true);
    assert_eq!(soon(fill(1)).await.unwrap(), "x");
    locks.set_unavailable(false);
    assert_eq!(fill(320_000).await.unwrap().len(), 320_000);
    for message in ["a cache cannot be used", "the limit is 262144"] {
        until(message, async || recording::logged(&["WARN", "CACHED", message]) == 1).await;
    }
}

#[business_lock(type = "UNTIMED", key = "k42", ttl = "1m", cache = "1h")]
async fn untimed() -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn a_cache_with_no_timeout_waits_for_its_ttl() {
    let locks = TestService::new();
    let _filler = locks.lock(&mutex("UNTIMED"), NOW).await.unwrap();
    let mut call = pending(locks.scope(untimed())).await;
    for _ in 0..100 {
        locks.advance(ms(500));
        assert!((&mut call).now_or_never().is_none());
    }
    locks.advance(ms(10_500));
    soon(call).await.unwrap();
}

#[test]
fn the_current_service_is_the_scoped_one() {
    let locks = LockService::in_memory();
    let _guard = locks.lock_blocking(&mutex("CURRENT"), NOW).unwrap();
    let current = locks.scope_blocking(LockService::current).unwrap();
    assert_error!(current.lock_blocking(&mutex("CURRENT"), NOW), Busy);
}

#[tokio::test]
async fn waiters_that_are_polled_all_through_an_outage_get_their_turn() {
    let (locks, wanted) = (TestService::new(), mutex("POLLED"));
    let holder = locks.lock(&wanted, NOW).await.unwrap();
    let mut waiter = pending(locks.lock(&wanted, HOUR)).await;
    locks.set_unavailable(true);
    for _ in 0..300 {
        locks.advance(ms(5));
        assert!((&mut waiter).now_or_never().is_none());
    }
    locks.set_unavailable(false);
    drop(holder);
    drop(soon(waiter).await.unwrap());
}

#[tokio::test]
async fn a_redeemed_reservation_ends_although_its_lease_runs_out_before_its_guard_drops() {
    let (locks, seat) = (TestService::new(), mutex("REDEEMED"));
    let reservation = locks.lock(&seat, NOW).await.unwrap().detach(HOUR).await.unwrap();
    let keep = |lease: lock_runtime::Lease| async move { Ok::<_, LockError>(lease.keep()) };
    let kept =
        locks.redeem(&lock_runtime::LockType::new("REDEEMED"), &reservation, keep).await.unwrap();
    locks.set_unavailable(true);
    locks.advance(ms(40_000));
    assert!(!kept.is_held());
    locks.set_unavailable(false);
    locks.advance(ms(1000));
    assert_error!(locks.resume(&reservation).await, Lost);
}

#[tokio::test]
async fn a_reservation_does_not_run_out_while_it_is_redeemed() {
    let (locks, seat) = (TestService::new(), mutex("PAYING"));
    let reservation = locks.lock(&seat, NOW).await.unwrap().detach(MINUTE).await.unwrap();
    let ((start, started), (pay, paid)) = (oneshot::channel(), oneshot::channel());
    let body = async |lease: lock_runtime::Lease| {
        start.send(()).unwrap();
        paid.await.unwrap();
        Ok::<_, LockError>(lease.is_held())
    };
    let sale = locks.redeem(&lock_runtime::LockType::new("PAYING"), &reservation, body);
    let slow_gateway = async {
        started.await.unwrap();
        locks.advance(MINUTE * 5);
        assert_error!(locks.lock(&seat, NOW).await, Busy);
        pay.send(()).unwrap();
    };
    assert!(tokio::join!(sale, slow_gateway).0.unwrap());
}
