//! Asking a store which keys are locked.

use std::sync::Arc;

use futures_util::stream::BoxStream;

use super::Fault;

pub(crate) struct KeySearch {
    /// What the keys start with. It is text, not a pattern.
    pub prefix: String,
    /// Whether a key counts that another kind of client wrote. If not, its value is not fetched.
    pub takes_foreign: bool,
}

#[derive(Default)]
pub(crate) struct KeyPage {
    /// They may be free by now, and may have been on an earlier page.
    pub keys: Vec<Arc<str>>,
    /// About how many keys of any kind were looked at.
    pub scanned: u64,
    /// Keys that were left out because they are not UTF-8.
    pub skipped: u64,
}

/// It is not polled again after a fault.
pub(crate) type KeyPages = BoxStream<'static, Result<KeyPage, Fault>>;
