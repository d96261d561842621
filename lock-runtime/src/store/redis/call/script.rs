//! The scripts, and which one a request needs.

use std::sync::LazyLock;

use crate::store::{Request, Step};

/// What the scripts run inside Redis. They also use PUBLISH and GETRANGE, but work without.
pub(crate) const SCRIPT_COMMANDS: [&str; 13] = [
    "time", "mget", "set", "pttl", "pexpire", "del", "unlink", "zadd", "zrem", "zrank", "zrange",
    "zscore", "zcount",
];

const QUICK: &str = concat!(include_str!("../epoch_guard.lua"), include_str!("../quick.lua"));

// The three after `alone.lua` come before the prelude's locals, since each one that they captured
// would cost every call.
const SETTLE: &str = concat!(
    include_str!("../epoch_guard.lua"),
    include_str!("../settle/alone.lua"),
    include_str!("../roster.lua"),
    include_str!("../foreign.lua"),
    include_str!("../settle/reservation.lua"),
    include_str!("../prelude.lua"),
    include_str!("../settle/start.lua"),
    include_str!("../settle/read_keys.lua"),
    include_str!("../settle/read_holders.lua"),
    include_str!("../settle/read_queue.lua"),
    include_str!("../settle/reclaim.lua"),
    include_str!("../settle/apply_steps.lua"),
    include_str!("../settle/grant.lua"),
    include_str!("../settle/divide_queue.lua"),
    include_str!("../settle/write.lua"),
    include_str!("../settle/answer.lua"),
    include_str!("../settle/main.lua"),
);

const STAY: &str = concat!(
    include_str!("../foreign.lua"),
    include_str!("../prelude.lua"),
    include_str!("../stay.lua")
);

const VALUE: &str = concat!(
    include_str!("../epoch_guard.lua"),
    include_str!("../roster.lua"),
    include_str!("../foreign.lua"),
    include_str!("../prelude.lua"),
    include_str!("../value.lua")
);

/// In the order of [`Script`].
const SOURCES: [&str; Script::COUNT] = [QUICK, SETTLE, include_str!("../check.lua"), VALUE, STAY];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Script {
    Quick,
    Settle,
    Check,
    Value,
    Stay,
}

impl Script {
    pub const COUNT: usize = 5;

    /// The script that can do whatever a request needs. It is never the quick one.
    pub fn of(request: &Request) -> Self {
        match request.steps[..] {
            [Step::Check] => Self::Check,
            [Step::Value(_)] => Self::Value,
            [Step::Stay(_)] => Self::Stay,
            _ => Self::Settle,
        }
    }

    pub fn source(self) -> &'static str {
        SOURCES[self as usize]
    }

    pub fn sha(self) -> &'static str {
        static SHAS: LazyLock<[String; Script::COUNT]> = LazyLock::new(|| {
            SOURCES.map(|source| sha1_smol::Sha1::from(source).digest().to_string())
        });
        &SHAS[self as usize]
    }
}
