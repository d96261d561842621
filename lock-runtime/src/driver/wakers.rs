//! The user's wakers that the service's tasks have to wake or drop. Either may block, so the
//! tasks only post them here, and the thread sees to them outside its runtime.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Wakers {
    actions: Mutex<VecDeque<WakerAction>>,
    posted: Notify,
    closed: AtomicBool,
}

enum WakerAction {
    Wake(Waker),
    Drop(Waker),
}

impl Wakers {
    pub fn post(
        &self,
        wake: impl IntoIterator<Item = Waker>,
        drop: impl IntoIterator<Item = Waker>,
    ) {
        let mut actions = self.actions.lock();
        actions.extend(
            wake.into_iter().map(WakerAction::Wake).chain(drop.into_iter().map(WakerAction::Drop)),
        );
        if !actions.is_empty() {
            self.posted.notify_one();
        }
    }

    /// The service has ended.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
        self.posted.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    /// Ready when there is something to do, or never will be again.
    pub async fn posted(&self) {
        while self.actions.lock().is_empty() && !self.is_closed() {
            self.posted.notified().await;
        }
    }

    /// Takes one at a time, so that another thread can do the rest if one blocks.
    pub fn run(&self) {
        for action in std::iter::from_fn(|| self.actions.lock().pop_front()) {
            drop(catch_unwind(|| match action {
                WakerAction::Wake(waker) => waker.wake(),
                WakerAction::Drop(waker) => drop(waker),
            }));
        }
    }

    /// Awaits a future that the service's tasks wake, without giving them the caller's waker.
    pub async fn shield<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        let relay = Arc::new(Relay { wakers: self.clone(), caller: Mutex::default() });
        let (waker, mut future) = (Waker::from(relay.clone()), pin!(future));
        std::future::poll_fn(|cx| {
            let earlier = relay.caller.lock().replace(cx.waker().clone());
            drop(earlier);
            future.as_mut().poll(&mut Context::from_waker(&waker))
        })
        .await
    }
}

struct Relay {
    wakers: Arc<Wakers>,
    caller: Mutex<Option<Waker>>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let caller = self.caller.lock().take();
        self.wakers.post(caller, None);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.get_mut().take() {
            self.wakers.post(None, [caller]);
        }
    }
}
