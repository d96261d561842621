//! The user's wakers that the service's tasks have to wake or drop. Either may block, so the
//! tasks only post them here, and the thread sees to them outside its runtime.
//!
//! A tokio task's waker is the exception. It only queues the task, and wakes its runtime or `LocalSet`.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, RawWakerVTable, Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Wakers {
    actions: Mutex<VecDeque<WakerAction>>,
    posted: Notify,
    closed: AtomicBool,
    /// What the wakers of all tokio tasks share.
    task_vtable: OnceLock<&'static RawWakerVTable>,
}

enum WakerAction {
    Wake(Waker),
    Drop(Waker),
}

impl WakerAction {
    fn run(self) {
        drop(catch_unwind(|| match self {
            Self::Wake(waker) => waker.wake(),
            Self::Drop(waker) => drop(waker),
        }));
    }
}

impl Wakers {
    /// To be awaited by a spawned tokio task.
    pub async fn learn_task_vtable(&self) {
        let vtable = std::future::poll_fn(|cx| Poll::Ready(cx.waker().vtable())).await;
        self.task_vtable.get_or_init(|| vtable);
    }

    pub fn post(
        &self,
        wake: impl IntoIterator<Item = Waker>,
        drop: impl IntoIterator<Item = Waker>,
    ) {
        let wake = wake.into_iter().map(WakerAction::Wake);
        for action in wake.chain(drop.into_iter().map(WakerAction::Drop)) {
            let (WakerAction::Wake(waker) | WakerAction::Drop(waker)) = &action;
            if self.task_vtable.get().is_some_and(|it| std::ptr::eq(*it, waker.vtable())) {
                action.run();
            } else {
                self.actions.lock().push_back(action);
                self.posted.notify_one();
            }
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
        std::iter::from_fn(|| self.actions.lock().pop_front()).for_each(WakerAction::run);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_tokio_task_is_woken_on_the_spot() {
        let wakers = Arc::<Wakers>::default();
        let learning = wakers.clone();
        tokio::spawn(async move { learning.learn_task_vtable().await }).await.unwrap();

        let (posting, mut was_polled) = (wakers.clone(), false);
        let task = tokio::spawn(std::future::poll_fn(move |cx| {
            posting.post([cx.waker().clone(), Waker::noop().clone()], None);
            if std::mem::replace(&mut was_polled, true) { Poll::Ready(()) } else { Poll::Pending }
        }));
        tokio::time::timeout(std::time::Duration::from_secs(30), task).await.unwrap().unwrap();
        assert_eq!(wakers.actions.lock().len(), 2);
    }
}
