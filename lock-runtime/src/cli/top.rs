//! `lockctl top`.

use std::cmp::Reverse;
use std::io::{self, IsTerminal};
use std::time::Duration;

use serde_json::{Value, json};

use super::arguments::Top;
use super::exit::{Exit, Failure};
use super::list::{Found, find};
use super::output::{self, Format};
use super::show::{holder_cells, holder_json, rounded, status_json};
use super::target::Target;
use crate::model::Plain;
use crate::{Holder, LockStatus, Waiter};

const ROWS: usize = 10;

/// Each round scans all of Redis.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn top(target: &Target, top: Top, format: Format) -> Result<Exit, Failure> {
    let look = async || find(target, top.lock_type.clone()).await;
    let mut screen = match (format, look().await?) {
        (Format::Json, found) => return Ok(output::print_json(&json(&found)).map(|()| Exit::Done)?),
        (Format::Text, found) => text(&found),
    };
    if top.once || !io::stdout().is_terminal() {
        output::print(&screen)?;
        return Ok(Exit::Done);
    }
    loop {
        output::print(&format!("{CLEAR_SCREEN}{screen}"))?;
        tokio::time::sleep(top.interval.max(LEAST_INTERVAL)).await;
        // An outage is when it is most wanted, so it goes on.
        screen = match look().await {
            Ok(found) => text(&found),
            Err(failure) => format!("{}\n", Plain(&failure.message)),
        };
    }
}

fn most_wanted(found: &Found) -> Vec<&LockStatus> {
    let mut wanted: Vec<_> = found.locks.iter().filter(|lock| lock.waiters > 0).collect();
    wanted.sort_by_key(|lock| Reverse((lock.waiters, longest_wait(lock))));
    wanted.truncate(ROWS);
    wanted
}

fn longest_wait(lock: &LockStatus) -> Option<Duration> {
    lock.queue.iter().map(Waiter::waited_for).max()
}

/// One holder of each key, so that many readers do not fill the table.
fn longest_holds(found: &Found) -> Vec<(&LockStatus, &Holder)> {
    let mut holds: Vec<_> =
        found.locks.iter().filter_map(|lock| Some((lock, oldest(lock)?))).collect();
    holds.sort_by_key(|(_, holder)| Reverse(holder.held_for()));
    holds.truncate(ROWS);
    holds
}

fn oldest(lock: &LockStatus) -> Option<&Holder> {
    lock.holders.iter().max_by_key(|holder| holder.held_for())
}

fn text(found: &Found) -> String {
    let waiters: usize = found.locks.iter().map(|lock| lock.waiters).sum();
    let wanted = most_wanted(found).into_iter().map(|lock| {
        let [holder, .., description] = oldest(lock).map(holder_cells).unwrap_or_default();
        let longest = longest_wait(lock).map_or("unknown".into(), rounded);
        [found.key(lock).into(), lock.waiters.to_string(), longest, holder, description]
    });
    let holds = longest_holds(found).into_iter().map(|(lock, holder)| {
        let [holder, state, _, held, _, description] = holder_cells(holder);
        [found.key(lock).into(), held, state, holder, description]
    });
    let wanted_headings = ["MOST WANTED", "WAITERS", "LONGEST WAIT", "HOLDER", "DESCRIPTION"];
    let hold_headings = ["LONGEST HELD", "HELD FOR", "STATE", "HOLDER", "DESCRIPTION"];
    format!(
        "{} held, {waiters} waiting\n{}\n{}\n{}",
        found.locks.len(),
        found.elsewhere.hint(),
        output::table([wanted_headings.map(String::from)].into_iter().chain(wanted)),
        output::table([hold_headings.map(String::from)].into_iter().chain(holds)),
    )
}

fn json(found: &Found) -> Value {
    let wanted = most_wanted(found).into_iter().map(|lock| status_json(found.key(lock), lock));
    let holds = longest_holds(found).into_iter().map(|(lock, holder)| {
        json!({ "key": found.key(lock), "redis_key": lock.key, "holder": holder_json(holder) })
    });
    found.elsewhere.add_to(json!({
        "held": found.locks.len(),
        "most_wanted": wanted.collect::<Value>(),
        "longest_held": holds.collect::<Value>(),
    }))
}
