//! An in-memory service for each test's thread, and ways to look at it from inside a body.

use std::cell::RefCell;
use std::fmt::Display;
use std::future::Future;
use std::time::Duration;

use lock_runtime::test_util::TestService;
use lock_runtime::{Holder, LockError, LockGuard, LockService, LockType, MutexElement};

pub type Outcome<T = ()> = Result<T, LockError>;

thread_local! {
    static LOCKS: TestService = TestService::new();
    static EVENTS: RefCell<Vec<(&'static str, bool)>> = const { RefCell::new(Vec::new()) };
}

pub fn locks() -> TestService {
    LOCKS.with(Clone::clone)
}

pub fn run<F: Future>(test: F) -> F::Output {
    pollster::block_on(locks().scope(test))
}

/// Every function of the suite locks the type `T`, unless it is about types.
pub fn mutex(key: impl Display) -> MutexElement {
    MutexElement::new(LockType::new("T"), key)
}

pub fn holders(locks: &LockService, mutex: &MutexElement) -> Vec<Holder> {
    pollster::block_on(locks.inspect(mutex)).unwrap().holders
}

pub fn is_held(key: impl Display) -> bool {
    !holders(&locks(), &mutex(key)).is_empty()
}

#[track_caller]
pub fn assert_held(key: impl Display) {
    assert!(is_held(&key), "{key} is not held");
}

/// Takes a key as some other caller would.
pub fn occupy(key: impl Display) -> LockGuard {
    locks().lock_blocking(&mutex(key), Duration::ZERO).unwrap()
}

#[track_caller]
pub fn assert_busy<T>(outcome: &Outcome<T>) {
    let error = outcome.as_ref().err();
    assert!(matches!(error, Some(LockError::Busy { .. })), "not busy, but {error:?}");
}

/// Suspends once, so that what is alive here is part of the future.
pub async fn pause() {
    let mut paused = false;
    std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut paused, true) { ().into() } else { std::task::Poll::Pending }
    })
    .await;
}

pub fn send<T: Send>(value: T) -> T {
    value
}

/// Records its name when it drops, and whether key 1 was held then.
pub struct Noisy(pub &'static str);

impl Noisy {
    pub fn outcome(&self) -> Outcome {
        if self.0.is_empty() { Err(LockError::ShutDown) } else { Ok(()) }
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        EVENTS.with_borrow_mut(|events| events.push((self.0, is_held(1))));
    }
}

pub fn take_drops() -> Vec<(&'static str, bool)> {
    EVENTS.take()
}
