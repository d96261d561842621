//! One replica at a time runs a loop for ever.

use std::time::Duration;

use super::body::{Guarded, OnLost};
use super::{Lease, LockService, MutexElement};
use crate::model::LockError;

/// How long a service that turned the call away gets to recover.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl LockService {
    /// Waits for the key for ever, through outages, and runs `body` as its leader. If the lease is
    /// lost it drops the body, and waits to run a new one. It gives the value of a body that returns.
    ///
    /// At [`shutdown`](Self::shutdown), [`Lease::stopping`] completes and the body has 5 s to
    /// return. Then it is dropped, and a standby takes over at once.
    ///
    /// ```
    /// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
    /// # async fn relay_a_batch(fence: i64) {}
    /// # async fn relay(locks: LockService) -> Result<(), LockError> {
    /// let outbox = MutexElement::new(LockType::new("OUTBOX"), "relay");
    /// locks.lead(&outbox, |lease| async move {
    ///     loop {
    ///         relay_a_batch(lease.fence()).await;
    ///         tokio::select! {
    ///             () = lease.stopping() => return,
    ///             () = tokio::time::sleep(std::time::Duration::from_secs(1)) => {}
    ///         }
    ///     }
    /// }).await
    /// # }
    /// ```
    ///
    /// It ignores `fail_open` and `max_waiters`, and a long reign logs no warning.
    ///
    /// # Errors
    ///
    /// [`LockError::ShutDown`], or an error that waiting cannot cure, such as [`LockError::Denied`].
    pub async fn lead<F: Future>(
        &self,
        mutex: &MutexElement,
        mut body: impl FnMut(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        let mutex = mutex.clone().for_a_reign();
        while !self.0.is_stopping() {
            match self.lock(&mutex, Duration::MAX).await {
                Ok(guard) => {
                    if let Ok(value) = Guarded::call(guard, OnLost::Abort, &mut body).await {
                        return Ok(value);
                    }
                }
                Err(LockError::Unavailable { .. }) => {
                    self.0.handle.run(async { tokio::time::sleep(RETRY_PAUSE).await }).await?;
                }
                Err(error) => return Err(error),
            }
        }
        Err(LockError::ShutDown)
    }
}

impl Lease {
    /// Completes when [`shutdown`](LockService::shutdown) has begun, or the lease has ended. A body
    /// that loops should return then, or the shutdown waits for it.
    pub async fn stopping(&self) {
        tokio::select! {
            biased;
            () = self.lost() => {}
            () = self.0.client.stopping() => {}
        }
    }
}
