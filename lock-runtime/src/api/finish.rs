//! A future that outlives its caller, if it is dropped while a locked body runs inside it.

#![allow(missing_docs, reason = "public only for the macro")]

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use tracing::{Instrument, Span};

use super::lease::GrantedKeys;
use super::{Lease, LockService, reentry};

/// Lets `future` go on to its end, in a task, if it is dropped while a locked body runs inside it.
///
/// An HTTP server drops a request when its client hangs up. Put this round the whole request, and
/// no locked body stops half-way, even one that borrows. With axum it is one line:
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use axum::middleware::{Next, from_fn};
///
/// # let app = axum::Router::<()>::new();
/// let app = app.layer(from_fn(|request, next: Next| lock_runtime::finishing(next.run(request))));
/// # }
/// ```
///
/// - If no locked body is running, `future` is dropped as usual. So a call that waits for its
///   lock leaves the queue.
/// - A [`LockGuard`](crate::LockGuard) is no body, and nor is one in another task.
/// - The task keeps the scoped service and the span. Outside tokio it is a thread.
/// - A timeout that is to end in the same way goes outside it. One inside drops the body.
pub async fn finishing<F: Future + Send + 'static>(future: F) -> F::Output {
    on_cancel_finish(future).await
}

tokio::task_local! {
    /// Those of the innermost [`Finishing`] that is being polled.
    static BODIES: Arc<Bodies>;
}

/// Counts the bodies that are running inside one [`Finishing`].
struct Bodies {
    running: AtomicUsize,
    /// They are inside this one too.
    outer: Option<Arc<Bodies>>,
}

/// Stands for a body that has started, in each [`Finishing`] round it.
pub(super) struct Running(Option<Arc<Bodies>>);

impl Running {
    pub fn here() -> Self {
        let running = Self(BODIES.try_with(Arc::clone).ok());
        for count in running.counts() {
            count.fetch_add(1, Ordering::Relaxed);
        }
        running
    }

    fn counts(&self) -> impl Iterator<Item = &AtomicUsize> {
        std::iter::successors(self.0.as_ref(), |it| it.outer.as_ref()).map(|it| &it.running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for count in self.counts() {
            count.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

type Boxed<R> = Pin<Box<dyn Future<Output = R> + Send>>;

/// Polls a call in its caller's task, so that it re-enters as any other, and moves it to a task of
/// its own only if it is dropped.
pub struct Finishing<R: 'static> {
    /// `None` once it has ended or panicked.
    call: Option<Boxed<R>>,
    bodies: Arc<Bodies>,
    span: Span,
    scoped: Option<LockService>,
    /// The holds of the bodies that it was called from.
    enclosing: Vec<Arc<GrantedKeys>>,
    runtime: Option<tokio::runtime::Handle>,
}

/// The compiler names this function when a body is not `Send`, or borrows.
pub fn on_cancel_finish<R>(call: impl Future<Output = R> + Send + 'static) -> Finishing<R> {
    let outer = BODIES.try_with(Arc::clone).ok();
    Finishing {
        call: Some(Box::pin(call)),
        bodies: Arc::new(Bodies { running: AtomicUsize::new(0), outer }),
        span: Span::current(),
        scoped: LockService::scoped(),
        enclosing: reentry::enclosing(),
        runtime: tokio::runtime::Handle::try_current().ok(),
    }
}

#[diagnostic::on_unimplemented(
    message = "with `remember` the body may outlive its caller, so it must be `Send`",
    label = "an argument, or a value that the body keeps across an `.await`, is not `Send`",
    note = "replace that value, as an `Rc` with an `Arc`; add `on_cancel = \"finish\"` and the compiler names it",
    note = "or write `on_cancel = \"abort\"`, and then a body that is dropped runs again on a retry"
)]
pub trait OutlivesCaller<R> {
    fn finishing(self) -> Finishing<R>;
}

/// For a bare future the compiler would give its own message, once for each value.
#[diagnostic::do_not_recommend]
impl<R, F: Future<Output = R> + Send + 'static> OutlivesCaller<R> for (F,) {
    fn finishing(self) -> Finishing<R> {
        on_cancel_finish(self.0)
    }
}

/// [`on_cancel_finish`] for a user who did not write it, and so needs to be told more.
pub fn remember_finish<R, F: Future<Output = R>>(call: F) -> Finishing<R>
where
    (F,): OutlivesCaller<R>,
{
    (call,).finishing()
}

impl<R> Future for Finishing<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let mut call = self.call.take().expect("a finished future was polled again");
        let polled = BODIES.sync_scope(self.bodies.clone(), || call.as_mut().poll(cx));
        self.call = polled.is_pending().then_some(call);
        polled
    }
}

impl<R> Drop for Finishing<R> {
    fn drop(&mut self) {
        let is_running = self.bodies.running.load(Ordering::Relaxed) > 0;
        let Some(mut call) = self.call.take().filter(|_| is_running) else { return };
        // It goes on inside its callers' holds, which therefore last until it ends.
        let leases = self.enclosing.drain(..).map(Lease).filter(|lease| lease.check().is_ok());
        let guards: Vec<_> = leases.map(|lease| lease.keep()).collect();
        let call = std::future::poll_fn(move |cx| {
            let _inside: Vec<_> = guards.iter().map(|guard| reentry::enter(&guard.0)).collect();
            call.as_mut().poll(cx)
        });
        let scoped = self.scoped.take();
        let rest = async move {
            match scoped {
                Some(service) => drop(service.scope(call).await),
                None => drop(call.await),
            }
        };
        let rest = rest.instrument(self.span.clone());
        match &self.runtime {
            Some(runtime) => drop(runtime.spawn(rest)),
            // The body has run without tokio so far.
            None => drop(std::thread::Builder::new().spawn(|| pollster::block_on(rest))),
        }
    }
}
