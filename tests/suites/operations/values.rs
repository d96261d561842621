//! Remembered values and caches under a test's controls, and what they log.

use futures_util::FutureExt;
use lock_runtime::test_util::TestService;
use lock_runtime::{LockError, LockService, business_lock};
use lock_tests::{assert_error, ms, soon, until};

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
        assert_error!(refund(), Config, "values::pay");
        assert_error!(refund(), Config, "values::refund");
        pay().unwrap();
    });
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
