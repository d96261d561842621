//! What the black-box suites share.

mod backend;
mod log;
#[cfg(doctest)]
mod manual;
mod traffic;

use std::time::{Duration, Instant};

pub use backend::{Backend, Kind};
use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockGuard, LockService, LockType, MutexElement};
pub use log::Log;
use tokio::task::JoinHandle;
pub use traffic::{script_calls, scripts_per_second};

pub const NOW: Duration = Duration::ZERO;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The lock `T:name`.
pub fn key(name: impl std::fmt::Display) -> MutexElement {
    MutexElement::new(LockType::new("T"), name)
}

pub fn keys(names: impl IntoIterator<Item: std::fmt::Display>) -> MutexElement {
    MutexElement::many(LockType::new("T"), names)
}

#[macro_export]
macro_rules! assert_error {
    ($result:expr, $variant:ident $(, $text:expr)?) => {
        match $result {
            Err(ref _error @ lock_runtime::LockError::$variant { .. }) => {
                $(assert!(_error.to_string().contains($text), "{_error}");)?
            }
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}

/// Waits until `condition` holds, and panics with `what` if it never does.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(ms(10)).await;
    }
}

/// Fails instead of hanging.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never finished")
}

pub async fn await_waiters(locks: &LockService, mutex: &MutexElement, count: usize) {
    until("the waiters are queued", async || {
        locks.inspect(mutex).await.is_ok_and(|status| status.waiters == count)
    })
    .await;
}

/// Starts a task that waits for the lock, and returns once it is in the queue.
pub async fn enqueue(
    locks: &LockService,
    mutex: &MutexElement,
) -> JoinHandle<Result<LockGuard, LockError>> {
    let ahead = locks.inspect(mutex).await.unwrap().waiters;
    let (service, wanted) = (locks.clone(), mutex.clone());
    let task = tokio::spawn(async move { service.lock(&wanted, PATIENCE).await });
    until("the waiter is queued", async || {
        let has_ended = task.is_finished();
        let is_queued = locks.inspect(mutex).await.is_ok_and(|status| status.waiters == ahead + 1);
        // A server that stalls for 2 s forgets its queues, and may then let a newcomer in.
        assert!(is_queued || !has_ended, "the call has ended instead of waiting");
        is_queued
    })
    .await;
    task
}

pub async fn is_free(locks: &LockService, mutex: &MutexElement) -> bool {
    locks.inspect(mutex).await.unwrap().holders.is_empty()
}
