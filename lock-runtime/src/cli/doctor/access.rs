//! Whether this user can connect, lock and be woken.

use std::time::Duration;

use redis::aio::MultiplexedConnection;

use super::finding::{Finding, Verdict};
use crate::cli::target::{Target, escape_glob, reason};
use crate::{Holder, LockError, LockType, MutexElement};

const COMMANDS: &str = "+hello +ping +select +eval +evalsha +time +mget +set +pttl +pexpire +del \
                        +unlink +zadd +zrem +zrank +zrange +zscore +zcount";

/// Enough keys that even a primary with few slots is likely to serve one.
const PROBE_CANDIDATES: u32 = 1000;
const PROBE_TTL: Duration = Duration::from_secs(15);

pub fn unreachable(error: &LockError) -> Finding {
    let fix = match error {
        LockError::Denied { .. } => {
            "check the user and password in the URL; the user needs +hello and +select, and on \
             Cluster +cluster|slots and +asking"
        }
        LockError::Unavailable { .. } => {
            "check the URL's host and port, that a primary runs there, and that no firewall is in \
             the way; a TLS port needs rediss://"
        }
        _ => "correct the URL; the server must be Redis 6.2 or later, or Valkey",
    };
    Verdict::Fail.because(error, fix)
}

pub async fn locking(target: &Target, primary: &mut MultiplexedConnection) -> Finding {
    let Some(mutex) = probe_on(target, primary).await else {
        return Finding::ok("not needed: this primary serves none of the namespace's keys");
    };
    let grant = format!("ACL SETUSER <user> {COMMANDS} ~{}*", escape_glob(target.namespace()));
    match take_and_release(target, &mutex).await {
        Ok(holders) if holders.iter().any(is_this_process) => {
            Verdict::Fail.because("took a probe lock, but could not release it", grant)
        }
        Ok(_) => Finding::ok("took, renewed and released a probe lock"),
        Err(error @ LockError::Unavailable { .. }) => Verdict::Fail.because(
            error,
            "the primary must accept writes: check its memory, disk and min-replicas-to-write",
        ),
        Err(error) => Verdict::Fail.because(error, grant),
    }
}

/// A lock that this primary serves, since each Cluster node has an ACL of its own. The keys are
/// the same each time, because each Cluster slot that is used keeps a token counter.
async fn probe_on(target: &Target, primary: &mut MultiplexedConnection) -> Option<MutexElement> {
    let probe = &target.service.0.probe;
    for number in 0..PROBE_CANDIDATES {
        let reply = redis::cmd("PTTL").arg(format!("{probe}{number}")).exec_async(primary).await;
        if !reply.is_err_and(|error| error.redirect_node().is_some()) {
            let lock_type =
                LockType::new("lockctl").with_prefix(&probe[target.namespace().len()..]);
            // Shared, so that two doctors do not refuse each other.
            return Some(MutexElement::new(lock_type, number).shared().ttl(PROBE_TTL));
        }
    }
    None
}

/// Returns who holds the lock afterwards: an unlock succeeds even if Redis refuses it.
async fn take_and_release(target: &Target, mutex: &MutexElement) -> Result<Vec<Holder>, LockError> {
    target.service.ping().await?;
    let guard = target.service.lock(mutex, Duration::ZERO).await?;
    let renewed = guard.verify().await;
    renewed.and(guard.unlock().await)?;
    Ok(target.service.inspect(mutex).await?.holders)
}

fn is_this_process(holder: &Holder) -> bool {
    holder.pid() == Some(std::process::id()) && holder.host() == gethostname::gethostname().to_str()
}

pub async fn pub_sub(target: &Target, primary: &mut MultiplexedConnection) -> Finding {
    let channel = format!("{}~bl:wake:doctor", target.namespace());
    let delivery = async {
        primary.subscribe(&channel).await?;
        redis::cmd("PUBLISH").arg(&channel).arg("").query_async::<u64>(primary).await
    };
    match delivery.await {
        Ok(0) => Verdict::Warn.because(
            "a message reached no subscriber, so waiters are served late",
            "connect to Redis itself, or through a proxy that carries pub/sub",
        ),
        Ok(_) => Finding::ok("waiters can be woken"),
        Err(error) => Verdict::Warn.because(
            format!("waiters cannot be woken, and are served late: {}", reason(&error)),
            format!(
                "ACL SETUSER <user> +subscribe +publish &{}~bl:wake:*",
                escape_glob(target.namespace())
            ),
        ),
    }
}
