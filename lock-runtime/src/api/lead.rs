//! One replica at a time runs a loop for ever.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::select;

use super::body::{Guarded, Layer, OnLost};
use super::coop::cooperate;
use super::lease::Watch;
use super::{Lease, LockService, MutexElement};
use crate::core::{Core, Loss};
use crate::model::LockError;

impl LockService {
    /// Waits for the key for ever, through outages, and runs `body` as its leader. If the lease is
    /// lost it drops the body, and waits to run a new one. It gives the value of a body that returns
    /// while it still leads, or at a shutdown.
    ///
    /// At [`shutdown`](Self::shutdown), [`Lease::stopping`] completes, and the body has its
    /// [`lead_grace`](crate::LockServiceBuilder::lead_grace) to return, and a standby then takes over
    /// at once. Otherwise it is dropped, and the cancel delay comes first. A body that is blocking its thread keeps the key until it
    /// yields, and a guard from [`Lease::keep`] until it drops.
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
            let guard = self.lock(&mutex, Duration::MAX).await?;
            let reign = |lease: Lease| Leader {
                watch: Watch::new(lease.clone()),
                body: body(lease.clone()),
                lease,
            };
            if let Ok(Some(value)) = Guarded::call(guard, OnLost::Abort, reign).await {
                return Ok(value);
            }
        }
        Err(mutex.refused(&self.0.namespace, LockError::ShutDown))
    }
}

pin_project_lite::pin_project! {
    /// A leader's body. It gives `None` if the body was dismissed, or returned for a lost lease.
    struct Leader<F> {
        #[pin]
        body: F,
        lease: Lease,
        watch: Watch,
    }

    impl<F> PinnedDrop for Leader<F> {
        fn drop(this: Pin<&mut Self>) {
            let hold = &this.lease.0;
            let stop = |core: &mut Core, _| hold.keys.iter().for_each(|held| core.stop_leading(held.claim));
            let _ = hold.client.driver().with(stop);
        }
    }
}

impl<F: Future> Future for Leader<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        // A body cannot be dropped in the middle of a poll, so until then its key is not taken.
        let _polling = this.lease.keep();
        let dismissal =
            |core: &Core| match this.lease.0.keys.iter().find(|it| core.is_dismissed(it.claim)) {
                Some(held) => Err(Loss::Dismissed.to_error(&held.key)),
                None => Ok(()),
            };
        if this.watch.poll_loss_or(cx.waker(), dismissal).is_ready() {
            Layer::Innermost(0).cut_short(this.lease);
            return Poll::Ready(None);
        }
        let value = ready!(this.body.poll(cx));
        let stands = this.lease.check().is_ok() || this.lease.0.client.is_stopping();
        Poll::Ready(stands.then_some(value))
    }
}

impl Lease {
    /// Completes when [`shutdown`](LockService::shutdown) has begun, or the lease has ended. A body
    /// that loops should return then, or the shutdown waits for it.
    pub async fn stopping(&self) {
        cooperate().await;
        let (lost, stopping) = (pin!(self.lost()), pin!(self.0.client.stopping()));
        tokio::task::unconstrained(select(lost, stopping)).await;
    }
}
