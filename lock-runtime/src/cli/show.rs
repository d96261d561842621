//! `lockctl show`, and the way that every command presents a lock.

use std::time::Duration;

use serde_json::{Value, json};

use super::arguments::Lock;
use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::target::Target;
use crate::model::{Mode, Owner, Plain};
use crate::{Holder, LockStatus};

/// A foreign value can be of any size. JSON has the whole of it.
const SHOWN_BYTES: usize = 1024;

pub async fn show(target: &Target, lock: Lock, format: Format) -> Result<Exit, Failure> {
    let key = lock.key.clone();
    let status = target.service.inspect(&target.mutex(lock)).await?;
    match format {
        Format::Text => output::print(&describe(&status))?,
        Format::Json => output::print_json(&status_json(&key, &status))?,
    }
    Ok(Exit::Done)
}

pub fn describe(LockStatus { key, holders, waiters, .. }: &LockStatus) -> String {
    let state = if holders.is_empty() { "free" } else { "held" };
    let mut text = format!("{} is {state}, with {waiters} waiting\n", Plain(key));
    for holder in holders {
        let facts = HOLDER_HEADINGS.into_iter().zip(holder_cells(holder));
        text += "\n";
        text += &output::table(facts.map(|(heading, cell)| [format!("  {heading}"), cell]));
    }
    text
}

pub const HOLDER_HEADINGS: [&str; 5] = ["holder", "mode", "held for", "lease left", "description"];

pub fn holder_cells(holder: &Holder) -> [String; 5] {
    let process = match holder.pid().zip(holder.host()) {
        Some((pid, host)) => format!("pid {pid} on {host}"),
        None => "a foreign client".into(),
    };
    let ended = if is_min_hold(holder) { " (ended; kept by min_hold)" } else { "" };
    let description = holder.description();
    let shown = &description[..description.floor_char_boundary(SHOWN_BYTES)];
    [
        process + ended,
        holder.0.mode.to_string(),
        holder.held_for().map_or("unknown".into(), rounded),
        holder.lease_left().map_or("no expiry".into(), rounded),
        format!("{shown}{}", if shown == description { "" } else { "..." }),
    ]
}

fn rounded(span: Duration) -> String {
    let span = if span.as_secs() > 0 { Duration::from_secs(span.as_secs()) } else { span };
    humantime::format_duration(span).to_string()
}

fn is_min_hold(holder: &Holder) -> bool {
    matches!(holder.0.owner, Owner::Kept { .. })
}

/// `key` is as the command line takes it, without the namespace and the prefix.
pub fn status_json(key: &str, status: &LockStatus) -> Value {
    let holders: Vec<_> = status.holders.iter().map(holder_json).collect();
    json!({ "key": key, "redis_key": status.key, "holders": holders, "waiters": status.waiters })
}

pub fn holder_json(holder: &Holder) -> Value {
    let (mode, permits) = match holder.0.mode {
        Mode::Exclusive => ("exclusive", None),
        Mode::Shared => ("shared", None),
        Mode::Permits(permits) => ("permits", Some(permits)),
    };
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    json!({
        "description": holder.description(),
        "host": holder.host(),
        "pid": holder.pid(),
        "foreign": holder.is_foreign(),
        "mode": mode,
        "permits": permits,
        "kept_by_min_hold": is_min_hold(holder),
        "held_for_ms": holder.held_for().map(millis),
        "lease_left_ms": holder.lease_left().map(millis),
    })
}
