//! Whether a primary is set up so that it keeps its locks.

use std::collections::HashMap;
use std::time::Duration;

use redis::{InfoDict, Value};

use super::finding::{Finding, Verdict};
use crate::LockError;
use crate::store::redis::{Capabilities, Primary, SideConnection};

const REPLICA_WAIT_MS: &str = "2000";

/// A burst of grants may put a counter a little ahead.
const HARMLESS_AHEAD: Duration = Duration::from_secs(1);

/// For the record only: whether locks work is found out by trying.
pub async fn version(primary: &mut SideConnection) -> Finding {
    let hello: HashMap<String, Value> = primary.ask(&["HELLO", "3"]).await.unwrap_or_default();
    let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
    Finding::ok(match field("server").zip(field("version")) {
        Some((server, version)) => format!("{server} {version}"),
        None => "not given, as is usual behind a proxy".into(),
    })
}

pub async fn eviction(primary: &mut SideConnection) -> Finding {
    const FIX: &str = "set maxmemory-policy to noeviction. Where it cannot be changed, give locks \
                       a Redis of their own, build services with allow_eviction(true), and \
                       alert on evicted_keys above 0 and on used_memory \
                       near maxmemory";
    match memory_settings(primary).await {
        None => Verdict::Unknown
            .because("neither INFO nor CONFIG gives this user the eviction policy", FIX),
        Some((policy, _)) if policy == "noeviction" => {
            Finding::ok("maxmemory-policy is noeviction")
        }
        Some((policy, 0)) => Verdict::Warn.because(
            format!("maxmemory-policy {policy} will evict held locks if maxmemory is ever set"),
            FIX,
        ),
        Some((policy, _)) => Verdict::Fail.because(
            format!("maxmemory-policy {policy} evicts held locks when memory is full, so services refuse this server"),
            FIX,
        ),
    }
}

/// The policy, and the limit in bytes.
async fn memory_settings(primary: &mut SideConnection) -> Option<(String, u64)> {
    if let Ok(info) = primary.ask::<InfoDict>(&["INFO", "memory"]).await
        && let Some(settings) = info.get("maxmemory_policy").zip(info.get("maxmemory"))
    {
        return Some(settings);
    }
    let mut config: HashMap<String, String> =
        primary.ask(&["CONFIG", "GET", "maxmemory*"]).await.ok()?;
    config.remove("maxmemory-policy").zip(config.get("maxmemory")?.parse().ok())
}

pub async fn replicas(primary: &mut SideConnection, key: &str) -> Finding {
    let info = primary.ask::<InfoDict>(&["INFO", "replication"]).await;
    match info.ok().and_then(|info| info.get("connected_slaves")) {
        None => Verdict::Unknown.because(
            "INFO does not give this user the replicas",
            "allow +info; if a replica can be promoted, build services with replica_acks",
        ),
        Some(0) => Verdict::Warn.because(
            "none, so there are no locks while this primary is down",
            "if that matters, add a replica under Sentinel or Cluster, and set replica_acks",
        ),
        Some(count) => acknowledgements(primary, key, count).await,
    }
}

async fn acknowledgements(primary: &mut SideConnection, key: &str, count: u32) -> Finding {
    // From Redis 7.2, WAIT covers only what its own connection has written.
    let write = "redis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])";
    let acks = async {
        primary.ask::<Value>(&["EVAL", write, "1", key]).await?;
        primary.ask::<u32>(&["WAIT", &count.to_string(), REPLICA_WAIT_MS]).await
    };
    match acks.await {
        Ok(acks) if acks >= count => Finding::ok(format!(
            "{count} in step; a failover keeps the locks of services with replica_acks({count})"
        )),
        Ok(acks) => Verdict::Warn.because(
            format!("{acks} of {count} in step, so a failover may lose locks"),
            "find the lagging replica in INFO replication, and repair or remove it",
        ),
        Err(fault) => Verdict::Warn.because(
            format!("{count} connected, but replica_acks cannot work: {}", fault.reason),
            match fault.to_error() {
                LockError::Denied { .. } => "ACL SETUSER <user> +wait",
                _ => "without WAIT a failover may lose locks, so fence your writes",
            },
        ),
    }
}

pub async fn tokens(primary: &mut Primary, capabilities: &Capabilities) -> Finding {
    match primary.furthest_counter(capabilities).await {
        Ok((_, ahead)) if ahead < HARMLESS_AHEAD => Finding::ok("no counter is ahead of the clock"),
        Ok((counter, ahead)) => Verdict::Warn.because(
            format!(
                "{counter} is {} ahead of the server's clock, so tokens may repeat or fall if a \
                 failover or restart loses it",
                humantime::format_duration(Duration::from_secs(ahead.as_secs()))
            ),
            "correct the clock if it is slow, and set replica_acks; do not lower the counter, \
             whose tokens are in your data",
        ),
        Err(fault) => Verdict::Unknown.because(&fault.reason, "allow +eval, +time and +mget"),
    }
}
