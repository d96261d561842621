//! The one place that gives an error its class, by two rules.
//!
//! 1. It is an outage only if it shows that the primary is away. What a replica says, or what only
//!    this process or this connection lacks, shows nothing of the kind.
//! 2. It is a refusal only if it is known to last until someone changes something.
//!
//! So an error that nobody foresaw is neither: `fail_open` stays shut, and waiters go on waiting.

use std::fmt::Display;
use std::io;

use redis::{ErrorKind, RedisError, ServerError};

use crate::store::{Fault, FaultKind};

const SILENT: &str = "no answer within io_timeout";
const REPLICA: &str = "is a read-only replica, and locks need the primary";
/// How rustls says that the other end has refused the handshake.
const ALERT: &str = "received fatal alert";

/// How rustls names an X.509 certificate that is older than version 3, and what to say of one.
pub(super) const OLD_VERSION: &str = "UnsupportedCertVersion";
pub(super) const VERSION_1: &str = "is of X.509 version 1, and must be of version 3; issue it again \
    with an extension, such as subjectAltName in the -extfile of `openssl x509 -req`";

/// What an error reply means, in the handshake or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// The credentials or the ACL.
    Denied,
    /// The primary can do this for nobody now, or a proxy cannot reach it.
    Unavailable,
    /// The server is reading its data, as a primary does at its start and a replica when it syncs.
    Loading,
    /// A proxy has lost its connection to the server, which may or may not take another.
    CutOff,
    /// The server has no room for another client, and serves those that it has.
    Crowded,
    Replica,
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
    Unknown,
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
    ("max number of clients", Meaning::Crowded),
    ("WAIT cannot be used with replica", Meaning::Replica),
    ("unknown command", Meaning::Mistake),
    ("Unknown Redis command", Meaning::Mistake),
    ("wrong number of arg", Meaning::Mistake),
    ("DB index is out of range", Meaning::Mistake),
    ("SELECT is not allowed", Meaning::Mistake),
    ("This instance has cluster support disabled", Meaning::Mistake),
    ("No such master", Meaning::Mistake),
    ("Error compiling script", Meaning::Mistake),
    ("user_script:", Meaning::Mistake),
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
    ("upstream failure", Meaning::CutOff),
    ("upstream protocol error", Meaning::CutOff),
    ("unsupported command", Meaning::Mistake),
    // Kvrocks
    ("Invalid argument: WRONGTYPE", Meaning::WrongType),
    // twemproxy passes on what the system said of its own connection.
    ("Connection refused", Meaning::Unavailable),
    ("Connection reset", Meaning::CutOff),
    ("Connection timed out", Meaning::CutOff),
    ("Operation timed out", Meaning::CutOff),
    ("Broken pipe", Meaning::CutOff),
    ("Host is down", Meaning::Unavailable),
    ("No route to host", Meaning::Unavailable),
    ("Network is unreachable", Meaning::Unavailable),
    // Upstash
    ("max concurrent connections exceeded", Meaning::Crowded),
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
            "OOM" | "BUSY" | "MISCONF" | "NOREPLICAS" | "CLUSTERDOWN" => Self::Unavailable,
            "LOADING" => Self::Loading,
            // `UNBLOCKED` ends the `WAIT` of a primary that is demoted.
            "READONLY" | "MASTERDOWN" | "UNBLOCKED" | "REDIRECT" => Self::Replica,
            "NOSCRIPT" => Self::NoScript,
            "MOVED" => Self::Moved,
            "ASK" => Self::Ask,
            "TRYAGAIN" => Self::TryAgain,
            "CROSSSLOT" => Self::CrossSlot,
            "WRONGTYPE" => Self::WrongType,
            "ERR" => Self::of_text(inside_script(detail).unwrap_or(detail)),
            // twemproxy, of a server that closed its connection.
            "unknown" if detail.is_empty() => Self::CutOff,
            // Redis 6.2 says "Lua script" where later ones say "Script".
            "Lua" => Self::of_text(detail),
            _ => {
                let starts = |phrase: &str| {
                    text.get(..phrase.len()).is_some_and(|start| start.eq_ignore_ascii_case(phrase))
                };
                let known = PHRASES.iter().find(|(phrase, _)| starts(phrase));
                known.map_or(Self::Unknown, |(_, meaning)| *meaning)
            }
        }
    }

    /// Whether it may be a server's way to say that it has no such command.
    pub fn may_be_unsupported(self) -> bool {
        matches!(self, Self::Mistake | Self::Unknown)
    }

    fn kind(self) -> FaultKind {
        match self {
            Self::Denied => FaultKind::Denied,
            Self::Unavailable | Self::Loading | Self::CutOff => FaultKind::Outage,
            Self::Crowded | Self::Replica => FaultKind::Hindered,
            Self::Unknown => FaultKind::Unexplained,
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
    use io::ErrorKind::*;
    // From errno.h, since `ErrorKind` does not tell these apart.
    const EACCES: i32 = 13;
    const EHOSTDOWN: i32 = if cfg!(target_os = "linux") { 112 } else { 64 };
    let kind = match (error.kind(), error.raw_os_error().filter(|_| cfg!(unix))) {
        (_, Some(EACCES)) => FaultKind::Denied,
        (InvalidInput, _) => FaultKind::Config,
        (ConnectionRefused | ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe, _)
        | (TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown, _)
        // A socket's file is gone; and some networks say EPERM of a dead service.
        | (NotFound | PermissionDenied, _)
        | (_, Some(EHOSTDOWN)) => FaultKind::Transient,
        // The rest is about this machine, which may be out of descriptors, ports or memory.
        (OutOfMemory | AddrNotAvailable, _) | (_, Some(_)) => FaultKind::Hindered,
        (_, None) => return of_transport(&error.to_string(), server),
    };
    Fault::new(kind, format!("{server}: {error}"))
}

/// The `redis` crate hides what is inside an I/O error, so rustls's errors are known by their text.
fn of_transport(text: &str, server: &dyn Display) -> Fault {
    let (kind, advice) = match text {
        _ if text.contains("received fatal alert: InternalError") => (FaultKind::Hindered, ""),
        _ if text.contains(ALERT) => {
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

/// Something has taken the connection. A Redis with no room for another client says so in plain
/// text, but over TLS it only hangs up.
pub(super) fn of_tls_handshake(error: &io::Error, server: &dyn Display) -> Fault {
    let fault = of_io(error, server);
    let kind = if is_hang_up(&fault) { FaultKind::Hindered } else { fault.kind };
    Fault { kind, ..fault.unsent() }
}

/// For the fault of a wire.
pub(crate) fn is_hang_up(fault: &Fault) -> bool {
    fault.kind == FaultKind::Transient
}

pub(crate) fn mistake(server: &dyn Display, problem: impl Display) -> Fault {
    Fault::new(FaultKind::Config, format!("{server}: {problem}"))
}

/// For an attempt to connect by a service that has been connected. Its set-up has worked, so the
/// change is at the other end, as when a certificate is renewed late, and may be undone there.
/// A password in the URL stays as it is, but a provider's next may be the right one.
pub(crate) fn after_success(fault: Fault, has_provider: bool) -> Fault {
    let kind = match fault.kind {
        FaultKind::Config => FaultKind::Unexplained,
        FaultKind::Denied if fault.reason.contains(ALERT) => FaultKind::Unexplained,
        FaultKind::Denied if has_provider => FaultKind::NoCredentials,
        kind => kind,
    };
    Fault { kind, ..fault }
}

pub(super) fn replica(server: &dyn Display) -> Fault {
    Fault::new(FaultKind::Hindered, format!("{server} {REPLICA}"))
}

pub(super) fn is_replica(fault: &Fault) -> bool {
    fault.kind == FaultKind::Hindered && fault.reason.ends_with(REPLICA)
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
        let may_be_away = matches!(fault.kind, FaultKind::Outage | FaultKind::Transient);
        (!may_be_away, fault.is_refusal(), is_silence(fault))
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
            (&old("-READONLY You can't write against a read only replica."), Meaning::Replica),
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
            ("ERR unknown", Meaning::CutOff),
            ("ERR Out of memory", Meaning::Unavailable),
            ("no upstream host", Meaning::Unavailable),
            ("ERR Connection refused", Meaning::Unavailable),
            ("NOPERM User app has no permissions to access the 'ROOM:BUSY' key", Meaning::Denied),
            ("ERR unknown command 'ROOM', LOADING", Meaning::Mistake),
            ("WRONGTYPE Operation against a key, OOM", Meaning::WrongType),
            ("ERR max concurrent connections exceeded", Meaning::Crowded),
            ("BUSYKEY Target key name already exists.", Meaning::Unknown),
            ("ERR DB index is out of range", Meaning::Mistake),
            ("ERR", Meaning::Unknown),
        ] {
            assert_eq!(Meaning::of_text(text), meaning, "{text}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn only_what_the_network_says_of_the_server_is_an_outage() {
        let kind =
            |errno| while_connecting(of_io(&io::Error::from_raw_os_error(errno), &"server")).kind;
        // EPERM, ENOENT, ENETUNREACH, ETIMEDOUT, ECONNREFUSED, EHOSTDOWN and EHOSTUNREACH.
        for errno in [1, 2, 101, 110, 111, 112, 113] {
            assert_eq!(kind(errno), FaultKind::Outage, "{errno}");
        }
        // EAGAIN, ENOMEM, ENFILE, EMFILE, ENOSPC, EADDRINUSE, EADDRNOTAVAIL and ENOBUFS.
        for errno in [11, 12, 23, 24, 28, 98, 99, 105] {
            assert_eq!(kind(errno), FaultKind::Hindered, "{errno}");
        }
    }
}
