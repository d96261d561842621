//! Refuses a server that may evict, since a lock that was evicted looks like one that was released.

use redis::{InfoDict, Value};

use crate::store::Fault;
use crate::store::redis::net::{Dialect, Wire, fault};

/// It gives no text if this user may not ask, and nil if a script cannot.
const MEMORY: &str = concat!(
    include_str!("../info.lua"),
    "local text = info('memory') return text == false and '' or text"
);

/// A server that does not say is accepted. `key` is any that it serves.
pub(super) async fn refuse_eviction(
    wire: &mut Wire,
    dialect: Dialect,
    key: &str,
) -> Result<(), Fault> {
    // twemproxy passes INFO on only inside a script, and Redis Enterprise has it only outside.
    let mut answer = wire.ask(redis::cmd("EVAL").arg(MEMORY).arg(1).arg(key)).await?;
    if answer == Value::Nil && dialect != Dialect::HangsUp {
        answer = wire.ask(redis::cmd("INFO").arg("memory")).await?;
    }
    let Ok(info) = redis::from_redis_value::<InfoDict>(answer) else { return Ok(()) };
    match info.get::<String>("maxmemory_policy") {
        Some(policy) if policy != "noeviction" && info.get("maxmemory") != Some(0_u64) => {
            let problem = format!(
                "it may evict a lock that is held, since its maxmemory-policy is {}; set that to \
                 noeviction, or accept the risk with allow_eviction(true), or allow_eviction=true \
                 in the URL",
                policy.escape_debug()
            );
            Err(fault::mistake(&wire.address, problem))
        }
        _ => Ok(()),
    }
}
