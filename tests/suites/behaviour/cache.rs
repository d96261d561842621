use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::PATIENCE;
use lock_runtime::{Lease, LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use tokio::sync::Barrier;

on_every_store!(
    one_fill_serves_all,
    callers_run_side_by_side_for_a_value_that_cannot_be_kept,
    a_value_that_no_longer_decodes_is_filled_again,
    forget_discards_a_fill_that_is_under_way,
    a_caller_that_cannot_wait_does_the_work,
);

const HOUR: Duration = Duration::from_secs(3600);

#[business_lock(type = "REPORT", key = "a", service = locks, cache = "1h", fingerprint = ())]
async fn report(locks: &LockService, runs: &AtomicU32) -> Result<u32, LockError> {
    tokio::time::sleep(ms(20)).await;
    Ok(runs.fetch_add(1, SeqCst))
}

async fn give<T: serde::Serialize + serde::de::DeserializeOwned>(
    locks: &LockService,
    value: T,
) -> T {
    locks.cached(&key("a"), PATIENCE, HOUR, |_| async { Ok::<_, LockError>(value) }).await.unwrap()
}

async fn one_fill_serves_all(backend: &Backend) {
    let ((ours, theirs), runs) = (backend.pair().await, AtomicU32::new(0));
    let calls = [&ours, &theirs].into_iter().cycle().take(30).map(|locks| report(locks, &runs));
    assert!(join_all(calls).await.into_iter().all(|value| value.unwrap() == 0));
    ours.forget(&MutexElement::new(LockType::new("REPORT"), "a")).await.unwrap();
}

async fn callers_run_side_by_side_for_a_value_that_cannot_be_kept(backend: &Backend) {
    let (locks, mutex, together) = (backend.client().await, key("a"), Barrier::new(30));
    assert_eq!(give(&locks, "x".repeat(320_000)).await.len(), 320_000);
    let body = async |lease: Lease| {
        together.wait().await;
        Ok::<_, LockError>(lease.is_degraded() && !lease.is_held() && lease.verify().await.is_err())
    };
    let calls = (0..30).map(|_| locks.cached(&mutex, PATIENCE, HOUR, body));
    assert!(soon(join_all(calls)).await.into_iter().all(Result::unwrap));
    locks.forget(&mutex).await.unwrap();
}

async fn a_value_that_no_longer_decodes_is_filled_again(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    give(&ours, "the old version's".to_owned()).await;
    assert_eq!((give(&theirs, 1).await, give(&ours, 2).await), (1, 1));
    ours.forget(&key("a")).await.unwrap();
}

async fn forget_discards_a_fill_that_is_under_way(backend: &Backend) {
    let ((ours, theirs), mutex) = (backend.pair().await, key("a"));
    let body = async |_| theirs.forget(&mutex).await.map(|()| 1);
    assert_eq!(ours.cached(&mutex, NOW, HOUR, body).await.unwrap(), 1);
    assert_eq!((give(&theirs, 2).await, give(&ours, 3).await), (2, 2));
    ours.forget(&mutex).await.unwrap();
}

async fn a_caller_that_cannot_wait_does_the_work(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let _filler = theirs.lock(&key("a"), NOW).await.unwrap();
    // The first runs out during the read that comes before the wait.
    for timeout in [Duration::from_micros(1), ms(20)] {
        let body = |_| async { Ok::<_, LockError>(1) };
        let call = async |mutex| ours.cached(&mutex, timeout, HOUR, body).await;
        assert_eq!(call(key("a")).await.unwrap(), 1);
        assert_error!(call(key("a").max_waiters(0)).await, Busy);
        assert_error!(call(key("")).await, InvalidKey);
    }
}
