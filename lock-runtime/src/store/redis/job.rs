use tokio::sync::oneshot;

use super::call::Reach;
use crate::store::{Fault, LaneId, Push, Reply, Request};

/// A request on its way through the store. Every job reaches the [`Inbox`] exactly once.
pub(crate) struct Job {
    pub request: Request,
    pub reply_to: ReplyTo,
    pub(super) reach: Reach,
    /// It follows an `ASK` redirection.
    pub(super) asking: bool,
    pub(super) redirections: u8,
}

pub(crate) enum ReplyTo {
    Lane(LaneId),
    Caller(oneshot::Sender<Result<Reply, Fault>>),
}

impl Job {
    pub fn new(request: Request, reply_to: ReplyTo) -> Self {
        Self { request, reply_to, reach: Reach::Whole, asking: false, redirections: 0 }
    }
}

pub(crate) trait Inbox: Send + Sync {
    fn deliver(&self, results: Vec<(Job, Result<Reply, Fault>)>);

    fn push(&self, push: Push);

    fn fail(&self, jobs: Vec<Job>, fault: &Fault) {
        if !jobs.is_empty() {
            self.deliver(jobs.into_iter().map(|job| (job, Err(fault.clone()))).collect());
        }
    }
}
