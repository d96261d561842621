//! `on_cancel = "finish"`: a call whose body has started outlives its caller.

#![allow(missing_docs, reason = "public only for the macro")]

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tracing::{Instrument, Span};

use super::lease::GrantedKeys;
use super::{Lease, LockService, reentry};

/// Set once a call has all its locks.
#[derive(Clone, Default)]
pub struct Started(Arc<AtomicBool>);

impl Started {
    pub fn set(self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Polls a call in its caller's task, so that it re-enters as any other, and moves it to a task of
/// its own only if it is dropped.
pub struct Finishing<R: 'static> {
    /// `None` once it has ended or panicked.
    call: Option<Pin<Box<dyn Future<Output = R> + Send>>>,
    started: Started,
    span: Span,
    scoped: Option<LockService>,
    /// The holds of the bodies that it was called from.
    enclosing: Vec<Arc<GrantedKeys>>,
    runtime: Option<tokio::runtime::Handle>,
}

/// The compiler names this function when a body is not `Send`, or borrows.
pub fn on_cancel_finish<R>(
    started: Started,
    call: impl Future<Output = R> + Send + 'static,
) -> Finishing<R> {
    Finishing {
        call: Some(Box::pin(call)),
        started,
        span: Span::current(),
        scoped: LockService::scoped(),
        enclosing: reentry::enclosing(),
        runtime: tokio::runtime::Handle::try_current().ok(),
    }
}

impl<R> Future for Finishing<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let mut call = self.call.take().expect("a finished future was polled again");
        let polled = call.as_mut().poll(cx);
        self.call = polled.is_pending().then_some(call);
        polled
    }
}

impl<R> Drop for Finishing<R> {
    fn drop(&mut self) {
        let Some(mut call) = self.call.take().filter(|_| self.started.0.load(Ordering::Relaxed))
        else {
            return;
        };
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
