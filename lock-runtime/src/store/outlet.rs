//! What a store is given by the service that it works for.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime;
use tokio::sync::oneshot;

use super::{Fault, Push, Reply, Request};

slotmap::new_key_type! {
    /// Where in the core a reply belongs.
    pub(crate) struct LaneId;
}

/// A request, and where its reply goes.
pub(crate) struct Job {
    pub request: Request,
    pub reply_to: ReplyTo,
}

/// A store only hands this back.
pub(crate) enum ReplyTo {
    Lane(LaneId),
    Caller(oneshot::Sender<Result<Reply, Fault>>),
}

pub(crate) enum Message {
    Reply(Job, Result<Reply, Fault>),
    Push(Push),
    /// A server has forgotten, so every lease is to be renewed at once, and every place in a queue.
    Forgot {
        server: Arc<str>,
        /// Zero if this service has heard too late.
        grace_left: Duration,
    },
}

/// The service's side of an [`Outlet`].
pub(crate) trait Inbox: Send + Sync {
    fn deliver(&self, messages: Vec<Message>);

    fn log(&self, event: Box<dyn FnOnce() + Send>);

    fn holds_a_lease(&self) -> bool;

    fn on_panic(&self);
}

#[derive(Clone)]
pub(crate) struct Outlet {
    inbox: Weak<dyn Inbox>,
    runtime: runtime::Handle,
}

impl Outlet {
    pub fn new(inbox: Weak<dyn Inbox>, runtime: runtime::Handle) -> Self {
        Self { inbox, runtime }
    }

    pub fn deliver(&self, messages: Vec<Message>) {
        if let Some(inbox) = self.inbox.upgrade().filter(|_| !messages.is_empty()) {
            inbox.deliver(messages);
        }
    }

    /// Whether the service does. It takes the core's mutex, as [`deliver`](Self::deliver) does.
    pub fn holds_a_lease(&self) -> bool {
        self.inbox.upgrade().is_some_and(|inbox| inbox.holds_a_lease())
    }

    /// Runs `event` on a thread where a subscriber that blocks or panics does no harm.
    pub fn log(&self, event: impl FnOnce() + Send + 'static) {
        if let Some(inbox) = self.inbox.upgrade() {
            inbox.log(Box::new(event));
        }
    }

    /// Runs `task` on the service's thread. If it panics, the service fails as a whole.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let inbox = self.inbox.clone();
        self.runtime.spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err()
                && let Some(inbox) = inbox.upgrade()
            {
                inbox.on_panic();
            }
        });
    }
}
