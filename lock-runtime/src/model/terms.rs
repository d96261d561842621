use std::time::Duration;

use super::{Mode, Text};

/// Everything that a caller asks of a lock, but for its keys and its timeout.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub type_name: Text,
    pub desc: Text,
    pub mode: Mode,
    pub ttl: Duration,
    pub min_hold: Duration,
    pub max_hold: Duration,
    pub max_waiters: u32,
    pub fail_open: bool,
}
