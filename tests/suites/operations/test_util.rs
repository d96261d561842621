use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use lock_runtime::test_util::TestService;
use lock_runtime::{BusyReason, LockError, business_lock};

use crate::{HOUR, MINUTE, NOW, mutex, pending};

#[business_lock(type = "USER", key = "k42")]
async fn reset_password(work: impl Future<Output = ()>) -> Result<(), LockError> {
    work.await;
    Ok(())
}

#[business_lock(type = "USER", key = "k42", fail_open, guard = lease)]
fn is_degraded() -> Result<bool, LockError> {
    Ok(lease.is_degraded())
}

async fn add_slowly(count: &AtomicU32, pause: Duration) {
    let before = count.load(SeqCst);
    tokio::time::sleep(pause).await;
    count.store(before + 1, SeqCst);
}

#[business_lock(type = "USER", key = "k42", timeout = 600)]
async fn add_under_lock(count: &AtomicU32, pause: Duration) -> Result<(), LockError> {
    add_slowly(count, pause).await;
    Ok(())
}

/// Every test here uses the same key at the same time, each on its own service.
async fn twenty_tasks_add(pause: Duration) {
    let (locks, count) = (TestService::new(), Arc::new(AtomicU32::new(0)));
    let mut tasks = tokio::task::JoinSet::new();
    for count in std::iter::repeat_n(count.clone(), 20) {
        tasks.spawn(locks.scope(async move { add_under_lock(&count, pause).await.unwrap() }));
    }
    tasks.join_all().await;
    assert_eq!(count.load(SeqCst), 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn contended_calls_exclude_each_other() {
    twenty_tasks_add(Duration::from_millis(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_runs_out_neither_leases_nor_timeouts() {
    let began = tokio::time::Instant::now();
    twenty_tasks_add(HOUR).await;
    assert_eq!(began.elapsed(), 20 * HOUR);
}

#[tokio::test(start_paused = true)]
async fn without_the_lock_additions_are_lost() {
    let count = AtomicU32::new(0);
    tokio::join!(add_slowly(&count, HOUR), add_slowly(&count, HOUR));
    assert_eq!(count.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn taking_a_lock_does_not_make_a_paused_clock_jump() {
    let (locks, began) = (TestService::new(), tokio::time::Instant::now());
    let call = || tokio::time::timeout(HOUR, locks.scope(reset_password(async {})));
    call().await.unwrap().unwrap();
    let _guard = locks.lock(&mutex("USER"), NOW).await.unwrap();
    assert!(matches!(call().await, Ok(Err(LockError::Busy { .. }))));
    locks.set_unavailable(true);
    let other = mutex("OTHER");
    let refused = tokio::time::timeout(HOUR, locks.lock(&other, NOW)).await;
    assert!(matches!(refused, Ok(Err(LockError::Unavailable { .. }))));
    assert_eq!(began.elapsed(), NOW);
}

#[tokio::test]
async fn services_share_no_lock() {
    let (one, other) = (TestService::new(), TestService::new());
    let _guard = one.service().lock(&mutex("USER"), NOW).await.unwrap();
    other.scope(reset_password(async {})).await.unwrap();
    assert!(matches!(one.scope(reset_password(async {})).await, Err(LockError::Busy { .. })));
}

#[tokio::test]
async fn an_unavailable_service_refuses_or_degrades_until_it_is_back() {
    let locks = TestService::new();
    locks.set_unavailable(true);
    let refused = locks.scope(reset_password(async { panic!("the body ran") })).await;
    assert!(matches!(refused, Err(LockError::Unavailable { .. })));
    assert!(matches!(locks.ping().await, Err(LockError::Unavailable { .. })));
    assert!(locks.scope_blocking(is_degraded).unwrap());

    locks.set_unavailable(false);
    assert!(!locks.scope_blocking(is_degraded).unwrap());
    locks.scope(reset_password(async {})).await.unwrap();
}

#[tokio::test]
async fn a_holder_loses_its_lease_in_a_long_outage_only() {
    let locks = TestService::new();
    let guard = locks.lock(&mutex("USER").ttl(HOUR), NOW).await.unwrap();
    locks.set_unavailable(true);
    locks.advance(30 * MINUTE);
    locks.set_unavailable(false);
    locks.advance(2 * HOUR);
    assert!(guard.is_held());
    locks.set_unavailable(true);
    locks.advance(HOUR);
    assert!(matches!(guard.unlock().await, Err(LockError::Lost { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_ends_in_an_outage_returns_its_result() {
    let locks = TestService::new();
    locks.scope(reset_password(async { locks.set_unavailable(true) })).await.unwrap();
    locks.set_unavailable(false);
    locks.scope(reset_password(async {})).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn expire_aborts_the_body_and_serves_the_next_waiter() {
    let (locks, mutex) = (TestService::new(), mutex("USER"));
    assert!(!locks.expire(&mutex).unwrap());
    let body = pending(locks.scope(reset_password(std::future::pending()))).await;
    let waiter = pending(locks.lock(&mutex, HOUR)).await;
    assert!(locks.expire(&mutex).unwrap());
    assert!(matches!(body.await, Err(LockError::Lost { .. })));
    assert!(waiter.await.unwrap().is_held());
}

#[tokio::test]
async fn expire_ends_every_readers_lease() {
    let (locks, reader) = (TestService::new(), mutex("USER").shared());
    let readers = [(); 3].map(|()| locks.lock_blocking(&reader, NOW).unwrap());
    assert!(locks.expire(&reader).unwrap());
    assert!(!readers.iter().any(|guard| guard.is_held()));
}

#[tokio::test(start_paused = true)]
async fn advance_runs_out_a_timeout_and_renews_the_holder() {
    let (locks, mutex) = (TestService::new(), mutex("USER"));
    let guard = locks.lock(&mutex, NOW).await.unwrap();
    let waiter = pending(locks.lock(&mutex, HOUR)).await;
    locks.advance(30 * MINUTE);
    let waiter = pending(waiter).await;
    locks.advance(30 * MINUTE);
    assert!(matches!(waiter.await, Err(LockError::Busy { reason: BusyReason::TimedOut, .. })));
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn advance_runs_out_min_hold_and_max_hold() {
    let (locks, mutex) = (TestService::new(), mutex("USER").min_hold(HOUR).max_hold(2 * HOUR));
    drop(locks.lock(&mutex, NOW).await.unwrap());
    locks.advance(30 * MINUTE);
    assert!(matches!(locks.lock(&mutex, NOW).await, Err(LockError::Busy { .. })));
    locks.advance(30 * MINUTE);
    let guard = locks.lock(&mutex, NOW).await.unwrap();
    locks.advance(HOUR);
    assert!(guard.is_held());
    locks.advance(HOUR);
    assert!(!guard.is_held());
}

#[tokio::test]
async fn a_waiter_gets_a_key_that_comes_free_during_an_advance() {
    let (locks, mutex) = (TestService::new(), mutex("USER"));
    drop(locks.lock(&mutex.clone().min_hold(10 * MINUTE), NOW).await.unwrap());
    let waiter = pending(locks.lock(&mutex, HOUR)).await;
    locks.advance(20 * MINUTE);
    assert!(waiter.await.unwrap().is_held());
}

#[tokio::test]
async fn a_wiped_store_keeps_its_holders_and_grants_nothing_for_the_grace() {
    let (locks, held, free) = (TestService::new(), mutex("USER"), mutex("ORDER"));
    let guard = locks.lock(&held, NOW).await.unwrap();
    let seat = locks.lock(&free, NOW).await.unwrap().detach(HOUR).await.unwrap();
    locks.wipe_store();
    let refusal = locks.lock(&free, NOW).await.unwrap_err();
    assert!(
        matches!(refusal, LockError::Unavailable { .. }) && refusal.to_string().contains("grace")
    );
    locks.advance(Duration::from_secs(3));
    guard.verify().await.unwrap();
    assert!(matches!(locks.lock(&held, NOW).await, Err(LockError::Busy { .. })));
    assert!(matches!(locks.resume(&seat).await, Err(LockError::Lost { .. })));

    let locks = TestService::with(|builder| builder.recovery_grace(NOW));
    let guard = locks.lock(&held, NOW).await.unwrap();
    locks.wipe_store();
    assert!(matches!(guard.verify().await, Err(LockError::Lost { .. })));
}
