use super::call::ScriptKeys;
use crate::store::{self, Fault, Message, Reply, ReplyTo, Request};

/// A request on its way to the server that has its key.
pub(super) struct RoutedJob {
    pub request: Request,
    pub reply_to: ReplyTo,
    pub script_keys: ScriptKeys,
    /// It follows an `ASK` redirection.
    pub asking: bool,
    pub redirections: u8,
}

impl RoutedJob {
    pub fn new(store::Job { request, reply_to }: store::Job) -> Self {
        Self { request, reply_to, script_keys: ScriptKeys::Whole, asking: false, redirections: 0 }
    }

    pub fn finish(self, result: Result<Reply, Fault>) -> Message {
        Message::Reply(store::Job { request: self.request, reply_to: self.reply_to }, result)
    }
}

pub(super) fn fail_all(
    jobs: impl IntoIterator<Item = RoutedJob>,
    fault: &Fault,
) -> impl Iterator<Item = Message> {
    jobs.into_iter().map(|job| job.finish(Err(fault.clone())))
}
