//! Aids for testing your own code: a service that can be made to fail, and each [`LockError`].
//!
//! Needs the feature `test-util`.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::core::Loss;
use crate::store::Inbox;
use crate::store::memory::MemoryStore;
use crate::{BusyReason, LockError, LockService, LockServiceBuilder, MutexElement};

/// An [in-memory](LockService::in_memory) service with controls. It dereferences to the service.
///
/// ```
/// use lock_runtime::test_util::TestService;
/// use lock_runtime::{LockError, business_lock};
///
/// #[business_lock(type = "RESEND", key = "ada@example.com", min_hold = "1h")]
/// fn resend() -> Result<(), LockError> {
///     Ok(())
/// }
///
/// let locks = TestService::new();
/// assert!(locks.scope_blocking(resend).is_ok());
/// assert!(locks.scope_blocking(resend).is_err());
/// locks.advance(std::time::Duration::from_secs(3600));
/// assert!(locks.scope_blocking(resend).is_ok());
/// ```
#[derive(Clone)]
pub struct TestService(LockService, Arc<MemoryStore>);

impl TestService {
    /// A service of its own, which shares no lock with any other.
    pub fn new() -> Self {
        Self::with(|builder| builder)
    }

    /// As [`new`](Self::new), with the options that your real service has.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use lock_runtime::test_util::TestService;
    /// let locks = TestService::with(|builder| {
    ///     builder.namespace("shop:").default_timeout(Duration::from_secs(2))
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If an option is one that [`build`](LockServiceBuilder::build) refuses.
    #[track_caller]
    pub fn with(options: impl FnOnce(LockServiceBuilder) -> LockServiceBuilder) -> Self {
        match options(LockService::builder("memory://")).build_in_memory() {
            Ok((service, store)) => Self(service, store),
            Err(error) => panic!("{error}"),
        }
    }

    /// The service, for application state that owns one.
    pub fn service(&self) -> LockService {
        self.0.clone()
    }

    /// While this is on, the service behaves as it would with Redis down.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.1.set_unavailable(unavailable);
    }

    /// Makes the store forget everything, as a Redis does that restarts with no data.
    ///
    /// Holders take their locks back. Remembered values and reservations are gone. Nothing new is
    /// granted for the [`recovery_grace`](LockServiceBuilder::recovery_grace), which
    /// [`advance`](Self::advance) can pass.
    pub fn wipe_store(&self) {
        let driver = self.0.0.driver();
        if let Ok(forgot) = driver.with(|_, now| self.1.forget(now)) {
            driver.deliver(vec![forgot]);
        }
    }

    /// Ends the leases on a key now, and says whether there were any. Their holders are told,
    /// and the next waiter gets the key.
    ///
    /// # Errors
    ///
    /// Those of [`LockService::inspect`].
    pub fn expire(&self, mutex: &MutexElement) -> Result<bool, LockError> {
        pollster::block_on(async {
            let holders = self.inspect(mutex).await?.holders;
            for holder in &holders {
                self.force_release(mutex, holder).await?;
            }
            Ok(!holders.is_empty())
        })
    }

    /// Moves the service's clock on. Timeouts, `min_hold`, `max_hold`, remembered values and
    /// reservations run out, and leases are renewed on the way. Pausing or advancing tokio's clock
    /// does not affect this one.
    ///
    /// # Panics
    ///
    /// If `span` is more than a year.
    pub fn advance(&self, span: Duration) {
        assert!(
            span.as_secs() <= 366 * 24 * 3600,
            "the clock advances by at most a year at a time"
        );
        self.0.0.driver().advance(span);
    }
}

impl Default for TestService {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TestService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestService").field(&self.0).finish()
    }
}

impl Deref for TestService {
    type Target = LockService;

    fn deref(&self) -> &LockService {
        &self.0
    }
}

/// A [`LockError::Busy`] with no known holder.
pub fn busy(key: &str, reason: BusyReason) -> LockError {
    LockError::Busy { key: key.to_owned(), reason, holder: None }
}

/// A [`LockError::Unavailable`].
pub fn unavailable(reason: &str) -> LockError {
    LockError::unavailable(reason)
}

/// A [`LockError::Lost`].
pub fn lost(key: &str) -> LockError {
    Loss::Expired.to_error(key)
}

/// A [`LockError::Denied`].
pub fn denied(reason: &str) -> LockError {
    LockError::denied(reason)
}

/// A [`LockError::InvalidKey`].
pub fn invalid_key(reason: &str) -> LockError {
    LockError::invalid_key(reason)
}

/// A [`LockError::Config`].
pub fn config(reason: &str) -> LockError {
    LockError::config(reason)
}

/// A [`LockError::NotReplayable`].
pub fn not_replayable(key: &str, reason: &str) -> LockError {
    LockError::NotReplayable { key: key.to_owned(), reason: reason.to_owned() }
}

/// A [`LockError::WouldDeadlock`].
pub fn would_deadlock(key: &str) -> LockError {
    LockError::WouldDeadlock { key: key.to_owned() }
}

/// A [`LockError::Mismatch`].
pub fn mismatch(key: &str) -> LockError {
    LockError::Mismatch { key: key.to_owned() }
}
