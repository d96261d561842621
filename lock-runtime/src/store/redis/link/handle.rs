//! How other threads reach a link: through its task, or straight to its idle connection.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::context::Context;
use super::handshake::Route;
use super::health::Health;
use super::log::LinkLog;
use super::task::Task;
use crate::store::Contact;
use crate::store::redis::job::RoutedJob;

/// The link closes when this drops.
pub(in crate::store::redis) struct Link {
    pub route: Route,
    jobs: mpsc::UnboundedSender<RoutedJob>,
    failing: Arc<AtomicBool>,
    task: Weak<Slot>,
}

impl Link {
    pub fn spawn(context: &Arc<Context>, route: Route, health: Arc<Health>) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        health.tell(Contact::Answering);
        let slot = Arc::default();
        let link = Self {
            route: route.clone(),
            jobs: sender,
            failing: Arc::default(),
            task: Arc::downgrade(&slot),
        };
        let shared = context.clone();
        let log = LinkLog::new(context.outlet.clone(), link.failing.clone());
        context.outlet.spawn(async move {
            let task = Task::start(shared, route, health, log, jobs);
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            *slot.lock() = Some((task, waker));
            poll_fn(|cx| slot.lock().as_mut().map_or(Poll::Ready(()), |(task, _)| task.poll(cx)))
                .await;
        });
        link
    }

    /// Whether the server could not be used when that was last tried, however long ago.
    pub fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }

    /// The task ends early only with the whole service, and then nobody waits for the job.
    pub fn submit(&self, job: RoutedJob) {
        drop(self.jobs.send(job));
    }

    /// Writes a job from this thread if the connection is idle, which saves waking the task's.
    pub fn submit_alone(&self, job: RoutedJob) {
        if let Some(slot) = self.task.upgrade()
            && let Some((task, waker)) = slot.try_lock().as_deref_mut().and_then(Option::as_mut)
            && let Some(connection) = task.settled_connection().filter(|it| it.is_idle())
        {
            return connection.send_now(job, waker);
        }
        self.submit(job);
    }
}

/// A task and its waker, where a caller's thread can reach them.
type Slot = Mutex<Option<(Task, Waker)>>;
