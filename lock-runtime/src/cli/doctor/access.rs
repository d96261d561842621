//! Whether this user can connect, lock and be woken.

use std::time::Duration;

use super::finding::{Finding, Verdict};
use crate::cli::target::Target;
use crate::store::redis::{Capabilities, Primary, SCRIPT_COMMANDS, escape_glob};
use crate::{Holder, LockError, LockType, MutexElement};

const CONNECTION_COMMANDS: [&str; 5] = ["hello", "ping", "select", "eval", "evalsha"];
const PROBE_TTL: Duration = Duration::from_secs(15);

/// Longer than the default grace after a restart, in which nothing is granted.
const PROBE_WAIT: Duration = Duration::from_secs(4);

pub fn unreachable(error: &LockError, is_announced: bool) -> Finding {
    let fix = match error {
        LockError::Denied { .. } => {
            "check the user and password in the URL; the user needs +hello and +select, and on \
             Cluster +cluster|slots and +asking"
        }
        LockError::Unavailable { .. } if is_announced => {
            "if this primary runs, it is announced under an address that cannot be reached from \
             here: set cluster-announce-ip and -port (under Sentinel, replica-announce-ip and \
             -port), or build services with map_address"
        }
        LockError::Unavailable { .. } => {
            "check the URL's host and port, that a primary runs there, and that no firewall is in \
             the way; a TLS port needs rediss://"
        }
        _ => "correct the URL",
    };
    Verdict::Fail.because(error, fix)
}

pub fn cannot_lock(target: &Target, error: &LockError) -> Finding {
    let fix = match error {
        LockError::Denied { .. } => grant(target),
        LockError::Unavailable { .. } => {
            "the primary must accept writes: check its memory, disk and min-replicas-to-write"
                .into()
        }
        _ => "change what the error names, or connect to a Redis server itself".into(),
    };
    Verdict::Fail.because(error, fix)
}

fn grant(target: &Target) -> String {
    let commands = [&CONNECTION_COMMANDS[..], &SCRIPT_COMMANDS].concat().join(" +");
    format!("ACL SETUSER <user> +{commands} ~{}*", escape_glob(target.namespace()))
}

/// Takes a lock in the slot of `probe_key`, since each Cluster node has an ACL of its own. It is
/// the same each time, because each slot that is used keeps a token counter.
pub async fn locking(target: &Target, probe_key: &str) -> Finding {
    let lock_type = LockType::new("lockctl").with_prefix(format!("~bl:doctor{{{probe_key}}}"));
    // Shared, so that two doctors do not refuse each other.
    let mutex = MutexElement::new(lock_type, 0).shared().ttl(PROBE_TTL);
    match take_and_release(target, &mutex).await {
        Ok(holders) if holders.iter().any(is_this_process) => {
            Verdict::Fail.because("took a probe lock, but could not release it", grant(target))
        }
        Ok(_) => Finding::ok("took, renewed and released a probe lock"),
        Err(error) => cannot_lock(target, &error),
    }
}

/// Returns who holds the lock afterwards: an unlock succeeds even if Redis refuses it.
async fn take_and_release(target: &Target, mutex: &MutexElement) -> Result<Vec<Holder>, LockError> {
    let guard = target.service.lock(mutex, PROBE_WAIT).await?;
    let renewed = guard.verify().await;
    renewed.and(guard.unlock().await)?;
    Ok(target.service.inspect(mutex).await?.holders)
}

fn is_this_process(holder: &Holder) -> bool {
    holder.pid() == Some(std::process::id()) && holder.host() == gethostname::gethostname().to_str()
}

pub fn batching(capabilities: &Capabilities) -> Finding {
    Finding::ok(if capabilities.is_batched() {
        "batched: one script takes many locks"
    } else if capabilities.is_by_slot() {
        "not batched: a script's keys must be in one slot, so each takes one lock"
    } else {
        "not batched: this may be a proxy over several servers, so each script takes one lock"
    })
}

/// Publishes as a script does, to this process, which has just locked there and so is subscribed.
pub async fn pub_sub(
    target: &Target,
    primary: &mut Primary,
    key: &str,
    capabilities: &Capabilities,
) -> Finding {
    const THROUGH: &str = "to have them woken, connect to Redis itself, or through a proxy that \
                           carries pub/sub";
    let publish =
        ["EVAL", "return redis.call('PUBLISH', ARGV[1], '')", "1", key, &primary.channel()];
    let fault = match capabilities.why_polling() {
        Some(fault) => fault,
        None => match primary.connection.ask::<u64>(&publish).await {
            Ok(1..) => return Finding::ok("waiters are woken"),
            Ok(0) => {
                let detail = "a message reached no subscriber, so waiters are served late";
                return Verdict::Warn.because(detail, THROUGH);
            }
            Err(fault) => fault,
        },
    };
    let fix = match fault.to_error() {
        LockError::Denied { .. } => {
            let channels = escape_glob(target.namespace());
            format!("ACL SETUSER <user> +subscribe +publish &{channels}~bl:wake:*")
        }
        _ => THROUGH.into(),
    };
    Verdict::Warn.because(format!("waiters poll, and are served late: {}", fault.reason), fix)
}
