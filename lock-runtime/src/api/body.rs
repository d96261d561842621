//! Runs a body under a guard: inside its re-entry scope, and dropped before the release.

#![allow(missing_docs, reason = "public only for the macro")]

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::finish::Running;
use super::guard::Unlocking;
use super::lease::Watch;
use super::reentry::{self, Inside};
use super::{Lease, LockGuard};
use crate::model::LockError;
use crate::telemetry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnLost {
    Abort,
    Finish,
}

/// Where a lock stands among those that are stacked on one function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// What it runs is the wait for the next lock, and then that lock's layer.
    Outer,
    /// It runs the user's body, inside this many outer layers.
    Innermost(u8),
}

impl Layer {
    /// Its body has been dropped before its end, and its guard is yet to be. The thread must be
    /// inside that body, and so inside the layers above.
    pub(super) fn cut_short(self, own: &Lease) {
        let Self::Innermost(above) = self else { return };
        let enclosing = reentry::enclosing();
        for hold in enclosing.iter().rev().skip(1).take(above.into()).chain([&own.0]) {
            let span = hold.client.driver().with(|core, now| {
                hold.keys.iter().for_each(|held| core.cut_short(held.claim, now));
                // A loss says more.
                hold.check(core, now).ok()?;
                core.span_of(hold.keys.first()?.claim)
            });
            span.into_iter().flatten().for_each(|span| span.end_as("cut_short"));
        }
        telemetry::count_cut_short(&own.0.type_name);
    }
}

/// A synchronous body's lock.
pub struct Section {
    _inside: Inside,
    guard: LockGuard,
}

impl Section {
    pub(super) fn enter(guard: LockGuard) -> Self {
        Self { _inside: reentry::enter(&guard.0), guard }
    }

    pub fn lease(&self) -> Lease {
        self.guard.lease()
    }
}

pin_project_lite::pin_project! {
    /// Written by hand, because an `async fn` would store the body twice.
    pub struct Guarded<F: Future> {
        #[pin]
        state: BodyState<F, F::Output>,
        watch: Option<Watch>,
        guard: LockGuard,
        on_lost: OnLost,
        layer: Layer,
        // Set between polls, from the start of the user's body. So a panic leaves none.
        running: Option<Running>,
    }

    impl<F: Future> PinnedDrop for Guarded<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let BodyState::Running { .. } = *this.state {
                let _inside = reentry::enter(&this.guard.0);
                this.state.set(BodyState::Empty);
                if this.running.is_some() {
                    this.layer.cut_short(this.guard);
                }
            }
        }
    }
}

pin_project_lite::pin_project! {
    #[project = BodyStateMut]
    enum BodyState<F, T> {
        Running { #[pin] body: F },
        Releasing { result: Option<Result<T, LockError>>, unlocking: Unlocking },
        Empty,
    }
}

impl<F: Future> Guarded<F> {
    pub fn new(guard: LockGuard, on_lost: OnLost, layer: Layer, body: F) -> Self {
        Self {
            state: BodyState::Running { body },
            watch: None,
            guard,
            on_lost,
            layer,
            running: None,
        }
    }

    /// What `make` does before it returns its future is part of the body too.
    pub(super) fn call(guard: LockGuard, on_lost: OnLost, make: impl FnOnce(Lease) -> F) -> Self {
        let _inside = reentry::enter(&guard.0);
        let body = make(guard.lease());
        Self::new(guard, on_lost, Layer::Innermost(0), body)
    }
}

impl<F: Future> Future for Guarded<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let BodyStateMut::Running { body } = this.state.as_mut().project() {
            let inside = reentry::enter(&this.guard.0);
            let aborts = *this.on_lost == OnLost::Abort;
            let polled = if aborts { this.guard.check_for_abort() } else { Ok(()) }.map(|()| {
                *this.running = None;
                body.poll(cx)
            });
            let result = match polled {
                Ok(Poll::Ready(output)) => Ok(output),
                Ok(Poll::Pending) => {
                    *this.running = (*this.layer != Layer::Outer).then(Running::here);
                    if !aborts {
                        return Poll::Pending;
                    }
                    let watch = this.watch.get_or_insert_with(|| Watch::new(this.guard.lease()));
                    Err(ready!(watch.poll_loss(cx.waker())))
                }
                Err(lost) => Err(lost),
            };
            this.state.set(BodyState::Empty);
            if this.running.is_some() {
                this.layer.cut_short(this.guard);
            }
            drop(inside);
            this.state
                .set(BodyState::Releasing { result: Some(result), unlocking: this.guard.finish() });
        }
        if let BodyStateMut::Releasing { result, unlocking } = this.state.project() {
            // A body that ran to its end keeps its result. A loss has been logged and counted.
            let is_pending = Pin::new(unlocking).poll(cx).is_pending();
            // An outer layer may have yet to store the result.
            *this.running = is_pending.then(Running::here);
            if is_pending {
                return Poll::Pending;
            }
            if let Some(result) = result.take() {
                return Poll::Ready(result);
            }
        }
        panic!("a finished future was polled again")
    }
}
