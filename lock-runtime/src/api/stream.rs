//! A stream that keeps a lock after its function has returned.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::lease::Watch;
use super::{Lease, LockGuard, reentry};
use crate::model::LockError;

impl Lease {
    /// Keeps the lock until `stream` ends or is dropped, as for a response that is streamed after
    /// its handler has returned. Once the lease is lost, the stream yields that error and ends.
    ///
    /// ```
    /// use futures_util::{Stream, stream};
    /// use lock_runtime::{LockError, business_lock};
    ///
    /// #[business_lock(type = "EXPORT", key = tenant, permits = 2, max_hold = "10m", guard = lease)]
    /// async fn export(tenant: u64) -> Result<impl Stream<Item = Result<String, LockError>>, LockError> {
    ///     let rows = stream::iter((0..1000).map(|row| Ok(format!("row {row}\n"))));
    ///     Ok(lease.keep_for(rows))
    /// }
    /// ```
    ///
    /// A client that stops reading keeps the lock, so give it a `max_hold`. Calls that `stream` makes
    /// re-enter the lock.
    pub fn keep_for<S, T, E>(&self, stream: S) -> impl Stream<Item = Result<T, E>> + use<S, T, E>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<LockError>,
    {
        Keeping::Open { stream, watch: Watch::new(self.clone()), guard: self.keep() }
    }
}

pin_project_lite::pin_project! {
    #[project = KeepingMut]
    enum Keeping<S> {
        // The stream drops before the guard.
        Open { #[pin] stream: S, watch: Watch, guard: LockGuard },
        Ended,
    }
}

impl<S: Stream<Item = Result<T, E>>, T, E: From<LockError>> Stream for Keeping<S> {
    type Item = Result<T, E>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let KeepingMut::Open { stream, watch, guard } = self.as_mut().project() else {
            return Poll::Ready(None);
        };
        let _inside = reentry::enter(&guard.0);
        let last = match watch.poll_loss(cx.waker()) {
            Poll::Ready(lost) => Some(Err(lost.into())),
            Poll::Pending => match ready!(stream.poll_next(cx)) {
                None => None,
                item => return Poll::Ready(item),
            },
        };
        self.set(Self::Ended);
        Poll::Ready(last)
    }
}
