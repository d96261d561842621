//! The one place that gives an error its class. Only an outage may open a `fail_open` lock, so
//! whatever is not known to be one is a refusal.

use std::fmt::Display;
use std::io;

use redis::{ErrorKind, RedisError, ServerError};

use crate::store::{Fault, FaultKind};

const SILENT: &str = "no answer within io_timeout";

/// How rustls names an X.509 certificate that is older than version 3, and what to say of one.
pub(super) const OLD_VERSION: &str = "UnsupportedCertVersion";
pub(super) const VERSION_1: &str = "is of X.509 version 1, and must be of version 3; issue it again \
    with an extension, such as subjectAltName in the -extfile of `openssl x509 -req`";

/// What an error reply means, in the handshake or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// The credentials or the ACL.
    Denied,
    /// The server cannot do this now, and may later.
    Unavailable,
    /// The server is a replica.
    ReadOnly,
    NoScript,
    Moved,
    Ask,
    /// The slot is migrating, and the script's keys are not all on one side.
    TryAgain,
    /// The script's keys must all be in one slot.
    CrossSlot,
    /// The key holds another type than the command takes.
    WrongType,
    /// A mistake on this side, or a server that cannot hold locks.
    Mistake,
}

/// How errors start that have the code `ERR`, or none. Case is ignored.
const PHRASES: &[(&str, Meaning)] = &[
    // Redis
    ("ACL failure in script", Meaning::Denied),
    ("The user executing the script", Meaning::Denied),
    ("AUTH <password> called without", Meaning::Denied),
    ("Client sent AUTH", Meaning::Denied),
    ("invalid password", Meaning::Denied),
    ("invalid username-password", Meaning::Denied),
    ("max number of clients", Meaning::Unavailable),
    ("WAIT cannot be used with replica", Meaning::ReadOnly),
    ("Script attempted to access a non local key", Meaning::TryAgain),
    ("Unable to execute command", Meaning::TryAgain),
    ("Script attempted to access a slot being trimmed", Meaning::TryAgain),
    ("Script attempted to access a slot not served", Meaning::Unavailable),
    ("Script attempted to execute a command while the cluster is down", Meaning::Unavailable),
    ("Script attempted to execute a write command while the cluster", Meaning::Unavailable),
    // Dragonfly
    ("Out of memory", Meaning::Unavailable),
    // Envoy
    ("no upstream host", Meaning::Unavailable),
    ("upstream failure", Meaning::Unavailable),
    ("upstream protocol error", Meaning::Unavailable),
    // Kvrocks
    ("Invalid argument: WRONGTYPE", Meaning::WrongType),
    // twemproxy passes on what the system said of its own connection.
    ("Connection refused", Meaning::Unavailable),
    ("Connection reset", Meaning::Unavailable),
    ("Connection timed out", Meaning::Unavailable),
    ("Operation timed out", Meaning::Unavailable),
    ("Broken pipe", Meaning::Unavailable),
    ("Host is down", Meaning::Unavailable),
    ("No route to host", Meaning::Unavailable),
    ("Network is unreachable", Meaning::Unavailable),
    // Upstash
    ("max concurrent connections exceeded", Meaning::Unavailable),
    ("DB capacity quota exceeded", Meaning::Unavailable),
    // Tair
    ("eval/evalsha command keys must in same slot", Meaning::CrossSlot),
    ("'EVAL' command keys must in same slot", Meaning::CrossSlot),
    ("'EVALSHA' command keys must in same slot", Meaning::CrossSlot),
];

impl Meaning {
    pub fn of(error: &ServerError) -> Self {
        Self::of_text(&wording(error))
    }

    /// Only the start of a text is looked at, since its end may quote a key.
    fn of_text(text: &str) -> Self {
        let (code, detail) = text.split_once(' ').unwrap_or((text, ""));
        match code {
            "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => Self::Denied,
            "LOADING" | "OOM" | "BUSY" | "MISCONF" | "NOREPLICAS" | "MASTERDOWN"
            | "CLUSTERDOWN" | "UNBLOCKED" => Self::Unavailable,
            "READONLY" => Self::ReadOnly,
            "NOSCRIPT" => Self::NoScript,
            "MOVED" => Self::Moved,
            "ASK" => Self::Ask,
            "TRYAGAIN" => Self::TryAgain,
            "CROSSSLOT" => Self::CrossSlot,
            "WRONGTYPE" => Self::WrongType,
            "ERR" => Self::of_text(inside_script(detail).unwrap_or(detail)),
            // twemproxy, of a server that closed its connection.
            "unknown" if detail.is_empty() => Self::Unavailable,
            // Redis 6.2 says "Lua script" where later ones say "Script".
            "Lua" => Self::of_text(detail),
            _ => {
                let starts = |phrase: &str| {
                    text.get(..phrase.len()).is_some_and(|start| start.eq_ignore_ascii_case(phrase))
                };
                let known = PHRASES.iter().find(|(phrase, _)| starts(phrase));
                known.map_or(Self::Mistake, |(_, meaning)| *meaning)
            }
        }
    }

    fn kind(self) -> FaultKind {
        match self {
            Self::Denied => FaultKind::Denied,
            Self::Unavailable | Self::ReadOnly => FaultKind::Outage,
            Self::NoScript | Self::Moved | Self::Ask | Self::TryAgain => FaultKind::Transient,
            Self::CrossSlot | Self::WrongType | Self::Mistake => FaultKind::Config,
        }
    }
}

/// Before Redis 7, and in Dragonfly, the error of a command in a script comes wrapped:
/// `Error running script (call to f_..): @user_script:9: @user_script: 9: -OOM command not ..`.
fn inside_script(detail: &str) -> Option<&str> {
    let (_, mut rest) = detail.strip_prefix("Error running script")?.split_once("): ")?;
    while let Some(place) = rest.strip_prefix("@user_script:") {
        (_, rest) = place.split_once(": ")?;
    }
    Some(rest.trim_start_matches('-'))
}

/// An error reply as the server worded it.
pub(crate) fn wording(error: &ServerError) -> String {
    let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
    // An unknown command is echoed with its arguments, which may include a password.
    text.split(", with args").next().unwrap_or_default().trim_end().to_owned()
}

pub(crate) fn of_reply(error: &ServerError, server: &dyn Display) -> Fault {
    Fault::new(Meaning::of(error).kind(), format!("{server}: {}", wording(error)))
}

pub(super) fn of_read(error: &RedisError, server: &dyn Display) -> Fault {
    match error.kind() {
        ErrorKind::Io => of_transport(&error.to_string(), server),
        _ => unreadable(server),
    }
}

pub(super) fn of_io(error: &io::Error, server: &dyn Display) -> Fault {
    use io::ErrorKind::{AddrNotAvailable, InvalidInput, OutOfMemory};
    // EPERM is left out: some networks say it of a dead service.
    const EACCES: i32 = 13;
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    const ENOBUFS: i32 = if cfg!(target_os = "linux") { 105 } else { 55 };
    match (error.kind(), error.raw_os_error().filter(|_| cfg!(unix))) {
        (_, Some(EACCES)) => Fault::new(FaultKind::Denied, format!("{server}: {error}")),
        // A bad name, or this machine has run out of something, while Redis serves the others.
        (InvalidInput | OutOfMemory | AddrNotAvailable, _)
        | (_, Some(ENFILE | EMFILE | ENOBUFS)) => mistake(server, error),
        _ => of_transport(&error.to_string(), server),
    }
}

/// The `redis` crate hides what is inside an I/O error, so rustls's errors are known by their text.
fn of_transport(text: &str, server: &dyn Display) -> Fault {
    let (kind, advice) = match text {
        _ if text.contains("received fatal alert: InternalError") => (FaultKind::Transient, ""),
        _ if text.contains("received fatal alert") => {
            (FaultKind::Denied, "; a server that wants a certificate needs tls_cert and tls_key")
        }
        _ if text.contains(OLD_VERSION) => {
            return mistake(server, format!("the server's certificate {VERSION_1}"));
        }
        _ if text.contains("certificate expired") || text.contains("certificate not valid yet") => {
            (FaultKind::Config, "; renew it, or correct this machine's clock")
        }
        _ if text.contains("invalid peer certificate") => (
            FaultKind::Config,
            "; give its issuer as tls_ca, or the name that it bears as tls_server_name",
        ),
        _ if text.contains("corrupt message") => {
            (FaultKind::Config, "; if the port does not speak TLS, use redis://")
        }
        _ if text.contains("peer is incompatible") || text.contains("peer misbehaved") => {
            (FaultKind::Config, "")
        }
        _ => (FaultKind::Transient, ""),
    };
    Fault::new(kind, format!("{server}: {text}{advice}"))
}

/// A connection that closes may be replaced, but one that cannot be made is an outage.
pub(super) fn while_connecting(fault: Fault) -> Fault {
    let kind = if is_hang_up(&fault) { FaultKind::Outage } else { fault.kind };
    Fault { kind, ..fault.unsent() }
}

/// For the fault of a wire.
pub(crate) fn is_hang_up(fault: &Fault) -> bool {
    fault.kind == FaultKind::Transient
}

pub(crate) fn mistake(server: &dyn Display, problem: impl Display) -> Fault {
    Fault::new(FaultKind::Config, format!("{server}: {problem}"))
}

pub(crate) fn unreadable(server: &dyn Display) -> Fault {
    mistake(server, "unreadable reply; is it Redis, and does the URL have the right scheme?")
}

pub(crate) fn silence(server: &dyn Display) -> Fault {
    Fault::new(FaultKind::Outage, format!("{server}: {SILENT}"))
}

/// Whether the server has only been slow so far, so that a patient caller may yet reach it.
pub(crate) fn is_silence(fault: &Fault) -> bool {
    fault.kind == FaultKind::Outage && fault.reason.ends_with(SILENT)
}

/// The last fault of a caller that has waited for all of `connect_timeout`.
pub(crate) fn after_connect_timeout(fault: Fault) -> Fault {
    Fault::new(FaultKind::Outage, fault.reason.replace("io_timeout", "connect_timeout"))
}

/// Of the faults of several servers that could each have answered, the one to report. A wrong
/// password must not pass for an outage, nor a server that is only slow for one that is gone.
pub(crate) fn gravest<'a>(faults: impl Iterator<Item = &'a Fault>) -> Option<Fault> {
    let gravest = faults.max_by_key(|fault| {
        (!matches!(fault.kind, FaultKind::Outage | FaultKind::Transient), is_silence(fault))
    });
    gravest.cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_known_by_its_code_and_never_by_what_it_quotes() {
        let old = |inner| {
            format!(
                "ERR Error running script (call to f_1a): @user_script:9: @user_script: 9: {inner}"
            )
        };
        for (text, meaning) in [
            (
                "OOM command not allowed when used memory > 'maxmemory'. script: 1a",
                Meaning::Unavailable,
            ),
            (&old("-OOM command not allowed"), Meaning::Unavailable),
            (&old("-READONLY You can't write against a read only replica."), Meaning::ReadOnly),
            (&old("The user executing the script can't run this command"), Meaning::Denied),
            (
                &old("Lua script attempted to access a non local key in a cluster node"),
                Meaning::TryAgain,
            ),
            (&old("Wrong number of args calling Redis command"), Meaning::Mistake),
            (
                "ERR Error running script (call to 1a): @user_script:2: -ERR Out of memory",
                Meaning::Unavailable,
            ),
            ("ERR unknown", Meaning::Unavailable),
            ("ERR Out of memory", Meaning::Unavailable),
            ("no upstream host", Meaning::Unavailable),
            ("ERR Connection refused", Meaning::Unavailable),
            ("NOPERM User app has no permissions to access the 'ROOM:BUSY' key", Meaning::Denied),
            ("ERR unknown command 'ROOM', LOADING", Meaning::Mistake),
            ("WRONGTYPE Operation against a key, OOM", Meaning::WrongType),
            ("ERR max concurrent connections exceeded", Meaning::Unavailable),
            ("BUSYKEY Target key name already exists.", Meaning::Mistake),
            ("ERR DB index is out of range", Meaning::Mistake),
            ("ERR", Meaning::Mistake),
        ] {
            assert_eq!(Meaning::of_text(text), meaning, "{text}");
        }
    }
}
