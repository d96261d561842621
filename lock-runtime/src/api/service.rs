use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::acquire::{acquire, acquire_blocking};
use super::body::{Guarded, OnLost, Section};
use super::client::Client;
use super::{Lease, LockGuard, MutexElement};
use crate::model::LockError;

static INSTALLED: Slot = Slot(OnceLock::new());

/// An installed service, and the slot that a forked child uses in its place.
struct Slot(OnceLock<(LockService, Box<Slot>)>);

impl Slot {
    /// The slots that are filled, the oldest process's first.
    fn filled(&self) -> impl Iterator<Item = &(LockService, Box<Slot>)> {
        std::iter::successors(self.0.get(), |(_, next)| next.0.get())
    }
}

tokio::task_local! {
    static SCOPED: LockService;
}

/// A client that takes locks. Clones share it; each one that is built is a separate client.
///
/// It does its I/O on a thread of its own, so it works with any async runtime, or none.
///
/// ```
/// use std::time::Duration;
/// use lock_runtime::{LockError, LockService, LockType, MutexElement};
///
/// const USER_CODE: LockType = LockType::new("UUMS_USER_CODE");
///
/// # pollster::block_on(async {
/// let locks = LockService::in_memory();
/// let mutex = MutexElement::new(USER_CODE, "E1001").desc("password reset");
///
/// let guard = locks.lock(&mutex, Duration::ZERO).await?;
/// assert!(matches!(locks.lock(&mutex, Duration::ZERO).await, Err(LockError::Busy { .. })));
/// guard.unlock().await?;
///
/// let token = locks.run(&mutex, Duration::from_secs(5), |lease| async move { lease.fence() }).await?;
/// assert!(token > 0);
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct LockService(pub(crate) Arc<Client>);

impl LockService {
    /// Makes this the service of every attribute that names none. Only a process's first call
    /// succeeds; a forked child may install a service of its own.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] if one is installed, or if this one was built before a fork.
    pub fn install(&self) -> Result<(), LockError> {
        // A service from before a fork must not take the child's place.
        self.0.driver().with(|_, _| ())?;
        let inherited =
            INSTALLED.filled().take_while(|(service, _)| service.0.driver().is_forked());
        let slot = inherited.last().map_or(&INSTALLED, |(_, next)| next);
        slot.0.set((self.clone(), Box::new(Slot(OnceLock::new())))).map_err(|_| {
            LockError::config(
                "a lock service is already installed; use `scope` or `service = ..` for another",
            )
        })
    }

    /// Runs `future` with this service in place of the installed one. Tasks that it spawns do
    /// not inherit it.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(self.clone(), future)
    }

    /// As [`scope`](Self::scope), for synchronous code.
    pub fn scope_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        SCOPED.sync_scope(self.clone(), body)
    }

    pub(super) fn scoped() -> Option<Self> {
        SCOPED.try_with(Self::clone).ok()
    }

    /// The service that an attribute would use here: the scoped one, else the installed one.
    pub fn current() -> Option<Self> {
        Self::scoped().or_else(|| INSTALLED.filled().last().map(|(service, _)| service.clone()))
    }

    /// Takes a lock, waiting for up to `timeout`. Zero tries once, and `Duration::MAX` waits for ever.
    ///
    /// Calls that are made while the guard lives do not re-enter it. For that, use [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// | Error | When |
    /// |---|---|
    /// | [`Busy`](LockError::Busy) | the key is still taken after `timeout`, or `max_waiters` wait |
    /// | [`Unavailable`](LockError::Unavailable) | Redis is away and `fail_open` is off, or the service is overloaded |
    /// | [`Denied`](LockError::Denied) | Redis refuses the credentials, a command or the key |
    /// | [`InvalidKey`](LockError::InvalidKey), [`Config`](LockError::Config) | a key or an option is wrong |
    /// | [`WouldDeadlock`](LockError::WouldDeadlock), [`Lost`](LockError::Lost) | it re-enters a hold that is too weak, or has ended |
    /// | [`ShutDown`](LockError::ShutDown) | [`shutdown`](Self::shutdown) has begun |
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, and releases whatever was granted meanwhile.
    pub async fn lock(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
    ) -> Result<LockGuard, LockError> {
        acquire(&self.0, mutex, timeout).await
    }

    /// As [`lock`](Self::lock), but blocks the thread. Dropping the guard waits for the release.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock).
    pub fn lock_blocking(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
    ) -> Result<LockGuard, LockError> {
        acquire_blocking(&self.0, mutex, timeout)
    }

    /// Takes a lock if it can be had at once, and gives `None` if it is busy.
    ///
    /// ```
    /// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
    /// # pollster::block_on(async {
    /// # let locks = LockService::in_memory();
    /// let index = MutexElement::new(LockType::new("INDEX"), "products");
    /// let guard = locks.try_lock(&index).await?;
    /// assert!(guard.is_some() && locks.try_lock(&index).await?.is_none());
    /// # Ok::<(), LockError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock), but for `Busy`.
    pub async fn try_lock(&self, mutex: &MutexElement) -> Result<Option<LockGuard>, LockError> {
        none_if_busy(self.lock(mutex, Duration::ZERO).await)
    }

    /// As [`try_lock`](Self::try_lock), but blocks the thread. Dropping the guard waits for the release.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock), but for `Busy`.
    pub fn try_lock_blocking(&self, mutex: &MutexElement) -> Result<Option<LockGuard>, LockError> {
        none_if_busy(self.lock_blocking(mutex, Duration::ZERO))
    }

    /// Runs `body` under a lock, as the attribute does, and returns once the lock is released.
    /// If the lease is lost first, the body is dropped.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock), and [`LockError::Lost`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the body, whose exclusive keys then stay taken for the
    /// [`cancel_delay`](crate::LockServiceBuilder::cancel_delay). Inside
    /// [`finishing`](crate::finishing) the body goes on instead.
    pub async fn run<F: Future>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        let guard = self.lock(mutex, timeout).await?;
        Guarded::call(guard, OnLost::Abort, body).await
    }

    /// As [`run`](Self::run), but the body goes on if the lease is lost: `on_lost = "finish"`.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock).
    pub async fn run_to_end<F: Future>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        let guard = self.lock(mutex, timeout).await?;
        Guarded::call(guard, OnLost::Finish, body).await
    }

    /// As [`run`](Self::run), but blocks the thread. The body always runs to its end.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock).
    pub fn run_blocking<T>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        body: impl FnOnce(Lease) -> T,
    ) -> Result<T, LockError> {
        let section = Section::enter(self.lock_blocking(mutex, timeout)?);
        Ok(body(section.lease()))
    }

    /// Refuses waiters and new calls with [`LockError::ShutDown`], then waits until every holder
    /// has released. Calls nested in a running body still go through. It completes
    /// [`Lease::stopping`], gives a [leader](Self::lead) its grace, and does not wait for reservations.
    ///
    /// It waits for the caller's own locks too, so do not await it while holding one.
    ///
    /// # Cancel safety
    ///
    /// Once it is polled the service stays shut down, and it can be awaited again.
    pub async fn shutdown(&self) {
        self.0.driver().stopping.send_replace(true);
        // A broken service has nothing left to wait for.
        let _ = std::future::poll_fn(|cx| {
            self.0.driver().poll(|core, now| core.poll_shutdown(now, cx.waker()))
        })
        .await;
    }
}

fn none_if_busy(result: Result<LockGuard, LockError>) -> Result<Option<LockGuard>, LockError> {
    match result {
        Err(LockError::Busy { .. }) => Ok(None),
        result => result.map(Some),
    }
}

impl fmt::Debug for LockService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockService")
            .field("store", &self.0.store_name)
            .field("namespace", &self.0.namespace)
            .finish_non_exhaustive()
    }
}
