use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

on_every_store!(
    a_value_is_replayed_until_it_is_forgotten_or_runs_out,
    only_a_success_under_a_valid_lease_is_remembered,
    a_body_outlives_its_caller_and_its_lease,
    waiters_get_the_value_without_a_turn_each,
    when_the_holder_fails_one_waiter_runs_for_all,
    a_value_that_cannot_be_kept_still_counts_as_done,
    it_needs_one_exclusive_key,
    what_or_else_made_up_below_it_is_not_remembered,
    the_attribute_replays_on_a_plain_fn_too,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn give(locks: &LockService, value: u32) -> Result<u32, LockError> {
    locks.once(&key("a"), PATIENCE, HOUR, |_| async move { Ok(value) }).await
}

async fn a_value_is_replayed_until_it_is_forgotten_or_runs_out(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    assert_eq!(give(&ours, 1).await.unwrap(), 1);
    assert!(is_free(&theirs, &key("a")).await);
    let held = ours.lock(&key("a"), NOW).await.unwrap();
    assert_eq!(give(&theirs, 2).await.unwrap(), 1);
    held.unlock().await.unwrap();
    theirs.forget(&key("a")).await.unwrap();

    let brief = async |value| {
        ours.once(&key("a"), PATIENCE, ms(50), |_| async move { Ok::<_, LockError>(value) }).await
    };
    assert_eq!(brief(3).await.unwrap(), 3);
    until("it runs out", async || brief(4).await.unwrap() == 4).await;
}

async fn only_a_success_under_a_valid_lease_is_remembered(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let fails =
        locks.once(&mutex, PATIENCE, HOUR, |_| async { Err::<u32, _>(LockError::ShutDown) });
    assert_error!(fails.await, ShutDown);

    let panics =
        locks.once::<u32, LockError, _>(&mutex, PATIENCE, HOUR, |_| async { panic!("on purpose") });
    assert!(std::panic::AssertUnwindSafe(panics).catch_unwind().await.is_err());

    let (go_on, told) = oneshot::channel();
    let is_evicted = locks.once::<u32, LockError, _>(&mutex, PATIENCE, HOUR, |lease| async move {
        go_on.send(()).unwrap();
        lease.lost().await;
        Ok(1)
    });
    let evict = told.then(|_| backend.revoke(&mutex));
    assert_eq!(tokio::join!(is_evicted, evict).0.unwrap(), 1);

    assert_eq!(give(&locks, 2).await.unwrap(), 2);
    locks.forget(&mutex).await.unwrap();
}

#[business_lock(type = "CHARGE", key = "a", timeout = 60, remember = "1h", fingerprint = ())]
#[business_lock(type = "T", key = "b", timeout = 60, guard = lease)]
async fn charge(started: oneshot::Sender<()>) -> Result<u32, LockError> {
    started.send(()).unwrap();
    lease.lost().await;
    Ok(7)
}

async fn a_body_outlives_its_caller_and_its_lease(backend: &Backend) {
    let ((ours, theirs), mutex) = (backend.pair().await, key("a"));
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let call = ours.once::<u32, LockError, _>(&mutex, NOW, HOUR, |_| async move {
        started.send(()).unwrap();
        Ok(told.await.unwrap())
    });
    tokio::select! { _ = call => panic!(), _ = has_started => {} }
    go_on.send(1).unwrap();
    assert_eq!(give(&theirs, 2).await.unwrap(), 1);
    ours.forget(&mutex).await.unwrap();

    let (started, has_started) = oneshot::channel();
    tokio::select! { _ = ours.scope(charge(started)) => panic!(), _ = has_started => {} }
    backend.revoke(&key("b")).await;
    // A second run would panic, since nobody hears of its start.
    let retry = charge(oneshot::channel().0);
    assert_eq!(theirs.scope(retry).await.unwrap(), 7);
    ours.forget(&MutexElement::new(LockType::new("CHARGE"), "a")).await.unwrap();
}

async fn waiters_get_the_value_without_a_turn_each(backend: &Backend) {
    let (locks, mutex, mut waiters) = (backend.client().await, key("a"), JoinSet::new());
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let fill = locks.once::<u32, LockError, _>(&mutex, NOW, HOUR, |lease| async move {
        started.send(lease.keep()).unwrap();
        Ok(told.await.unwrap())
    });
    // The key stays taken, so no waiter can have a turn.
    let (filled, _kept) = tokio::join!(fill, async {
        let kept = has_started.await.unwrap();
        for _ in 0..12 {
            let service = backend.client().await;
            for service in std::iter::repeat_n(service, 10) {
                waiters.spawn(async move { give(&service, 2).await.unwrap() });
            }
        }
        await_waiters(&locks, &mutex, 120).await;
        go_on.send(1).unwrap();
        kept
    });
    assert_eq!(filled.unwrap(), 1);
    assert_eq!(waiters.join_all().await, [1; 120]);
    locks.forget(&mutex).await.unwrap();
}

async fn when_the_holder_fails_one_waiter_runs_for_all(backend: &Backend) {
    let (services, runs) = (<[_; 2]>::from(backend.pair().await), Arc::new(AtomicU32::new(0)));
    let call = |index: usize| {
        let (locks, runs) = (services[index % 2].clone(), runs.clone());
        async move {
            let body = |_| async move {
                tokio::time::sleep(ms(20)).await;
                Some(runs.fetch_add(1, SeqCst)).filter(|run| *run >= 3).ok_or(LockError::ShutDown)
            };
            locks.once(&key("a"), PATIENCE, HOUR, body).await.ok()
        }
    };
    let mut results = (0..40).map(call).collect::<JoinSet<_>>().join_all().await;
    results.sort_unstable();
    assert_eq!(results, [vec![None; 3], vec![Some(3); 37]].concat());
    services[0].forget(&key("a")).await.unwrap();
}

async fn a_value_that_cannot_be_kept_still_counts_as_done(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let expect_refusal = async |cause| {
        assert_error!(give(&locks, 2).await, NotReplayable, cause);
        locks.forget(&mutex).await.unwrap();
    };
    let text = async |length| {
        let body = |_| async move { Ok::<_, LockError>("x".repeat(length)) };
        locks.once(&mutex, PATIENCE, HOUR, body).await.unwrap().len()
    };
    // Its quotes count.
    let most = 256 * 1024 - 2;
    assert_eq!([text(most).await, text(1).await], [most, most]);
    expect_refusal("no longer decodes").await;
    assert_eq!(text(most + 1).await, most + 1);
    expect_refusal("262145 bytes").await;

    let body = |_| async { Ok::<_, LockError>(BTreeMap::from([((1, 2), 3)])) };
    assert_eq!(locks.once(&mutex, PATIENCE, HOUR, body).await.unwrap().len(), 1);
    expect_refusal("would not serialise").await;
}

async fn it_needs_one_exclusive_key(backend: &Backend) {
    let locks = backend.client().await;
    for (mutex, span) in [
        (keys(0..2), HOUR),
        (keys(0..0), HOUR),
        (key("a").shared(), HOUR),
        (key("a").permits(1), HOUR),
        (key("a"), NOW),
        (key("a"), Duration::MAX),
    ] {
        assert_error!(
            locks.once::<(), LockError, _>(&mutex, NOW, span, |_| async { panic!() }).await,
            Config
        );
    }
}

#[business_lock(type = "PRICE", key = "a", service = locks, timeout = 60, remember = "1h", fingerprint = ())]
fn price(locks: &LockService, value: f64) -> Result<f64, LockError> {
    if value < 0.0 {
        return Ok(0.0);
    }
    Ok(value)
}

async fn the_attribute_replays_on_a_plain_fn_too(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let awkward = 1.0715660391465826e-75;
    let prices = tokio::task::block_in_place(|| [price(&ours, awkward), price(&theirs, -1.0)]);
    assert_eq!(prices.map(Result::unwrap), [awkward; 2]);
    ours.forget(&MutexElement::new(LockType::new("PRICE"), "a")).await.unwrap();
}

#[business_lock(type = "STACKED", key = "a", service = locks, remember = "1h", on_cancel = "abort")]
#[business_lock(type = "T", key = "a", service = locks, timeout = 0, or_else = |_| Ok(false))]
async fn has_run(locks: &LockService) -> Result<bool, LockError> {
    Ok(true)
}

async fn what_or_else_made_up_below_it_is_not_remembered(backend: &Backend) {
    let locks = backend.client().await;
    let holder = locks.lock(&key("a"), NOW).await.unwrap();
    assert!(!has_run(&locks).await.unwrap());
    holder.unlock().await.unwrap();
    assert!(has_run(&locks).await.unwrap());
    locks.forget(&MutexElement::new(LockType::new("STACKED"), "a")).await.unwrap();
}
