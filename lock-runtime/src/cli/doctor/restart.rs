//! What a restart of a primary would cost.

use std::collections::HashMap;

use redis::InfoDict;

use super::finding::{Finding, Verdict};
use crate::LockError;
use crate::store::redis::SideConnection;

/// Holders take their locks back only if services see that the server has changed.
pub async fn recovery(primary: &mut SideConnection) -> Finding {
    const RISK: &str = "on Redis 6 or behind a proxy a restart from a snapshot, or a failover, may \
                        go unseen, and a key be granted beside its holder";
    match primary.ask::<InfoDict>(&["INFO", "server"]).await {
        Ok(info) if info.contains_key(&"run_id") => {
            Finding::ok("INFO shows a restart or a failover, so holders keep their locks")
        }
        Err(fault) if matches!(fault.to_error(), LockError::Denied { .. }) => Verdict::Warn
            .because(
                format!("without INFO a server that evicts is not refused, and {RISK}"),
                "ACL SETUSER <user> +info",
            ),
        _ => Verdict::Warn.because(
            format!("INFO gives no run_id here: {RISK}"),
            "connect to Redis itself if you can, and fence your writes",
        ),
    }
}

/// No process can put a remembered value or a reservation back.
pub async fn persistence(primary: &mut SideConnection) -> Finding {
    const FIX: &str = "if you use remember or reservations, set appendonly yes";
    let info = primary.ask::<InfoDict>(&["INFO", "persistence"]).await.ok();
    let has_log = match info.and_then(|info| info.get::<u8>("aof_enabled")) {
        Some(enabled) => Some(enabled == 1),
        None => setting(primary, "appendonly").await.map(|it| it == "yes"),
    };
    let Some(has_log) = has_log else {
        return Verdict::Unknown.because(
            "neither INFO nor CONFIG tells this user whether values and reservations survive a restart",
            format!("allow +info; {FIX}"),
        );
    };
    if has_log {
        let but = match setting(primary, "appendfsync").await.as_deref() {
            Some("always") => "",
            Some("everysec") => ", but for the last second or two if the machine crashes",
            _ => ", but for those that are not yet on disk if the machine crashes",
        };
        return Finding::ok(format!("values and reservations survive a restart{but}"));
    }
    let lost = match setting(primary, "save").await.as_deref() {
        Some("") => "a restart loses all values and reservations",
        Some(_) => "a crash loses the values and reservations since the last snapshot",
        None => {
            "a crash loses the values and reservations since the last snapshot, or all if there is none"
        }
    };
    Verdict::Warn.because(lost, FIX)
}

async fn setting(primary: &mut SideConnection, name: &str) -> Option<String> {
    primary.ask::<HashMap<String, String>>(&["CONFIG", "GET", name]).await.ok()?.remove(name)
}
