//! `lockctl show`, and the way that every command presents a lock.

use std::time::Duration;

use serde_json::{Value, json};

use super::arguments::Lock;
use super::exit::{Exit, Failure};
use super::namespaces::Namespaces;
use super::output::{self, Format};
use super::remembered::Remembered;
use super::target::Target;
use crate::model::Plain;
use crate::{Holder, HolderState, LockMode, LockStatus, Waiter};

/// Of a description, once its bytes have become text.
const SHOWN_BYTES: usize = 1024;

pub async fn show(target: &Target, lock: Lock, format: Format) -> Result<Exit, Failure> {
    let key = lock.key.clone();
    let mutex = target.mutex(lock);
    let status = target.service.inspect(&mutex).await?;
    let value = Remembered::find(target, &mutex, &status.key).await?;
    let has_nothing = status.holders.is_empty() && value.is_none();
    let elsewhere = Namespaces::glance_if(has_nothing, target).await;
    match format {
        Format::Text => {
            let value = value.map(|value| format!("\nIt has {}.\n", value.describe()));
            output::print(&(describe(&status) + &value.unwrap_or_default() + &elsewhere.hint()))?;
        }
        Format::Json => {
            let mut json = elsewhere.add_to(status_json(&key, &status));
            json["remembered"] = value.is_some().into();
            json["remembered_left_ms"] = value.and_then(|value| value.left).map(millis).into();
            output::print_json(&json)?;
        }
    }
    Ok(Exit::Done)
}

pub fn describe(LockStatus { key, holders, waiters, queue, .. }: &LockStatus) -> String {
    let state = if holders.is_empty() { "free" } else { "held" };
    let mut text = format!("{} is {state}, with {waiters} waiting\n", Plain(key));
    for holder in holders {
        let id = holder.0.owner.id().map(|id| ("id", id));
        let facts = HOLDER_HEADINGS.into_iter().zip(holder_cells(holder)).chain(id);
        text += "\n";
        text += &output::table(facts.map(|(heading, cell)| [format!("  {heading}"), cell]));
    }
    if !queue.is_empty() {
        let headings =
            ["  WAITER", "MODE", "WAITED FOR", "CALLERS", "DESCRIPTION"].map(String::from);
        text += "\n";
        text += &output::table([headings].into_iter().chain(queue.iter().map(waiter_cells)));
    }
    match waiters.saturating_sub(queue.iter().map(Waiter::callers).sum()) {
        0 => text,
        rest => format!("{text}  and {rest} more\n"),
    }
}

pub const HOLDER_HEADINGS: [&str; 6] =
    ["holder", "state", "mode", "held for", "lease left", "description"];

pub fn holder_cells(holder: &Holder) -> [String; 6] {
    let process = match holder.pid().zip(holder.host()) {
        Some((pid, host)) => format!("pid {pid} on {host}"),
        None => "a foreign client".into(),
    };
    let state = match holder.state() {
        HolderState::Running if holder.is_waiting() => "waiting for another key",
        HolderState::Running => "running",
        HolderState::MinHold => "ended; kept by min_hold",
        HolderState::Reserved => "reserved",
        HolderState::Foreign => "unknown",
    };
    let description = holder.description();
    let fits = (0..=SHOWN_BYTES).rev().find_map(|end| description.get(..end));
    let shown = fits.unwrap_or_default();
    [
        process,
        state.into(),
        holder.mode().to_string(),
        holder.held_for().map_or("unknown".into(), rounded),
        holder.lease_left().map_or("no expiry".into(), rounded),
        format!("{shown}{}", if shown == description { "" } else { "..." }),
    ]
}

fn waiter_cells(waiter: &Waiter) -> [String; 5] {
    [
        format!("  pid {} on {}", waiter.pid(), waiter.host()),
        waiter.mode().to_string(),
        rounded(waiter.waited_for()),
        waiter.callers().to_string(),
        waiter.description().into(),
    ]
}

pub fn rounded(span: Duration) -> String {
    let span = match span.as_secs() {
        0 => Duration::from_millis(span.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(span).to_string()
}

/// `key` is as the command line takes it, without the namespace and the prefix.
pub fn status_json(key: &str, status: &LockStatus) -> Value {
    json!({
        "key": key,
        "redis_key": status.key,
        "holders": status.holders.iter().map(holder_json).collect::<Value>(),
        "waiters": status.waiters,
        "queue": status.queue.iter().map(waiter_json).collect::<Value>(),
    })
}

pub fn holder_json(holder: &Holder) -> Value {
    let (mode, permits) = mode_json(holder.mode());
    json!({
        "id": holder.0.owner.id(),
        "description": holder.description(),
        "host": holder.host(),
        "pid": holder.pid(),
        "foreign": holder.is_foreign(),
        "mode": mode,
        "permits": permits,
        "waiting": holder.is_waiting(),
        "kept_by_min_hold": holder.state() == HolderState::MinHold,
        "reserved": holder.state() == HolderState::Reserved,
        "held_for_ms": holder.held_for().map(millis),
        "lease_left_ms": holder.lease_left().map(millis),
    })
}

fn waiter_json(waiter: &Waiter) -> Value {
    let (mode, permits) = mode_json(waiter.mode());
    json!({
        "description": waiter.description(),
        "host": waiter.host(),
        "pid": waiter.pid(),
        "mode": mode,
        "permits": permits,
        "callers": waiter.callers(),
        "waited_for_ms": millis(waiter.waited_for()),
    })
}

fn mode_json(mode: LockMode) -> (&'static str, Option<u32>) {
    match mode {
        LockMode::Exclusive => ("exclusive", None),
        LockMode::Shared => ("shared", None),
        LockMode::Permits(permits) => ("permits", Some(permits)),
    }
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}
