//! Whether a primary is set up so that it keeps its locks.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, InfoDict, RedisResult, Value};

use super::finding::{Finding, Verdict};
use crate::cli::target::reason;

const OLDEST_VERSION: [u32; 2] = [6, 2];
const REPLICA_PATIENCE_MS: &str = "2000";

async fn ask<T: FromRedisValue>(
    primary: &mut MultiplexedConnection,
    command: &[&str],
) -> RedisResult<T> {
    redis::Cmd::new().arg(command).query_async(primary).await
}

/// From `HELLO`, which every user may run.
pub async fn version(primary: &mut MultiplexedConnection) -> Finding {
    let hello: HashMap<String, Value> = ask(primary, &["HELLO", "3"]).await.unwrap_or_default();
    let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
    judge_version(&field("server").unwrap_or_default(), &field("version").unwrap_or_default())
}

fn judge_version(server: &str, version: &str) -> Finding {
    const FIX: &str = "use Redis 6.2 or later, or Valkey";
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    match numbers.first_chunk() {
        None => Verdict::Unknown.because("the server does not give its version", FIX),
        Some(&found) if found < OLDEST_VERSION => {
            Verdict::Fail.because(format!("{server} {version} is too old"), FIX)
        }
        Some(_) => Finding::ok(format!("{server} {version}")),
    }
}

pub async fn eviction(primary: &mut MultiplexedConnection) -> Finding {
    const FIX: &str = "set maxmemory-policy to noeviction, or give locks a Redis of their own";
    match memory_settings(primary).await {
        None => Verdict::Unknown.because(
            "neither INFO nor CONFIG gives this user the eviction policy",
            "make sure that maxmemory-policy is noeviction, or allow +info",
        ),
        Some((policy, _)) if policy == "noeviction" => {
            Finding::ok("maxmemory-policy is noeviction")
        }
        Some((policy, 0)) => Verdict::Warn.because(
            format!("maxmemory-policy {policy} will evict held locks if maxmemory is ever set"),
            FIX,
        ),
        Some((policy, _)) => Verdict::Fail.because(
            format!("maxmemory-policy {policy} evicts held locks when memory is full"),
            FIX,
        ),
    }
}

/// The policy, and the limit in bytes.
async fn memory_settings(primary: &mut MultiplexedConnection) -> Option<(String, u64)> {
    if let Ok(info) = ask::<InfoDict>(primary, &["INFO", "memory"]).await
        && let Some(settings) = info.get("maxmemory_policy").zip(info.get("maxmemory"))
    {
        return Some(settings);
    }
    let mut config: HashMap<String, String> =
        ask(primary, &["CONFIG", "GET", "maxmemory*"]).await.ok()?;
    config.remove("maxmemory-policy").zip(config.get("maxmemory")?.parse().ok())
}

pub async fn replicas(primary: &mut MultiplexedConnection) -> Finding {
    let info = ask::<InfoDict>(primary, &["INFO", "replication"]).await;
    match info.ok().and_then(|info| info.get("connected_slaves")) {
        None => Verdict::Unknown.because(
            "INFO does not give this user the replicas",
            "allow +info; if a replica can be promoted, build services with replica_acks",
        ),
        Some(0) => Verdict::Warn.because(
            "none, so there are no locks while this primary is down",
            "if that matters, add a replica under Sentinel or Cluster, and set replica_acks",
        ),
        Some(count) => acknowledgements(primary, count).await,
    }
}

async fn acknowledgements(primary: &mut MultiplexedConnection, count: u32) -> Finding {
    match ask::<u32>(primary, &["WAIT", &count.to_string(), REPLICA_PATIENCE_MS]).await {
        Ok(acks) if acks >= count => Finding::ok(format!(
            "{count} in step; a failover keeps the locks of services with replica_acks({count})"
        )),
        Ok(acks) => Verdict::Warn.because(
            format!("{acks} of {count} in step, so a failover may lose locks"),
            "find the lagging replica in INFO replication, and repair or remove it",
        ),
        Err(error) => Verdict::Warn.because(
            format!("{count} connected, but replica_acks cannot work: {}", reason(&error)),
            "ACL SETUSER <user> +wait",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for (version, verdict) in [
            ("6.0.20", Verdict::Fail),
            ("6.2.0", Verdict::Ok),
            ("6.10.1", Verdict::Ok),
            ("10.0.0", Verdict::Ok),
            ("", Verdict::Unknown),
        ] {
            assert_eq!(judge_version("redis", version).verdict, verdict, "{version}");
        }
    }
}
