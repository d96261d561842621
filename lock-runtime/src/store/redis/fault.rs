//! Sorts Redis's errors by what the caller should do. Only an outage may open a `fail_open`
//! lock, so a wrong password or certificate must never look like one.

use redis::{ErrorKind, RedisError};

use super::url::Address;
use crate::store::{Fault, FaultKind};

/// Redis 6.2 wraps an error inside a script in `ERR`, so these are looked for in the whole text.
const DENIALS: [&str; 7] = [
    "NOAUTH",
    "WRONGPASS",
    "NOPERM",
    "ACL failure",
    "The user executing the script",
    "protected mode",
    "received fatal alert",
];
const OUTAGES: [&str; 12] = [
    "LOADING",
    "READONLY",
    "OOM",
    "BUSY",
    "MISCONF",
    "NOREPLICAS",
    "MASTERDOWN",
    "CLUSTERDOWN",
    "UNBLOCKED",
    "max number of clients",
    "cluster is down",
    "WAIT cannot be used with replica",
];
const MISTAKES: [&str; 3] = ["invalid peer certificate", "corrupt message", "DB index"];

pub(super) fn classify(error: &RedisError, address: &Address) -> Fault {
    let text = match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    };
    // An unknown command is echoed with its arguments, which for HELLO include the password.
    let text = text.split(", with args").next().unwrap_or_default();
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let kind = match error.kind() {
        ErrorKind::AuthenticationFailed => FaultKind::Denied,
        _ if mentions(&DENIALS) => FaultKind::Denied,
        _ if mentions(&MISTAKES) => FaultKind::Config,
        _ if mentions(&OUTAGES) => FaultKind::Outage,
        _ if mentions(&["TRYAGAIN", "non local key"]) => FaultKind::Passing,
        ErrorKind::Io | ErrorKind::Parse => FaultKind::Passing,
        _ => FaultKind::Config,
    };
    Fault::new(kind, format!("{address}: {text}"))
}

pub(super) fn timeout(address: &Address) -> Fault {
    Fault::new(FaultKind::Outage, format!("{address}: no answer within io_timeout"))
}
