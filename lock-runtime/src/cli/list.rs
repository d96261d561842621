//! `lockctl list`.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::show::{HOLDER_HEADINGS, holder_cells, status_json};
use super::target::{Target, escape_glob};
use crate::store::redis::Primary;
use crate::{LockStatus, LockType};

const SCAN_COUNT: &str = "1000";
const INSPECTED_AT_ONCE: usize = 64;

pub async fn list(target: &Target, lock_type: LockType, format: Format) -> Result<Exit, Failure> {
    let stem = target.stem(lock_type);
    let mut locks: Vec<LockStatus> = stream::iter(lock_keys(target, &stem).await?)
        .map(|key| target.service.inspect_key(key.into()))
        .buffered(INSPECTED_AT_ONCE)
        .try_collect()
        .await?;
    // Some have been released since the scan.
    locks.retain(|lock| !lock.holders.is_empty());

    let locks = locks.iter().map(|lock| (&lock.key[stem.len()..], lock));
    match format {
        Format::Json => {
            output::print_json(&locks.map(|(key, lock)| status_json(key, lock)).collect())?
        }
        Format::Text if locks.len() == 0 => {
            output::note(format!("no lock is held under \"{stem}\""))
        }
        Format::Text => output::print(&table(locks))?,
    }
    Ok(Exit::Done)
}

async fn lock_keys(target: &Target, stem: &str) -> Result<Vec<String>, Failure> {
    target.service.ping().await?;
    let mut found = BTreeSet::new();
    for primary in target.primaries() {
        found.extend(scan(primary, stem).await?);
    }
    let total = found.len();
    let mut keys: Vec<_> =
        found.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect();
    if keys.len() < total {
        output::note(format!("left out keys that are not UTF-8: {}", total - keys.len()));
    }
    let side_stems = ["~bl:", "~bl{"].map(|mark| format!("{}{mark}", target.namespace()));
    keys.retain(|key| key != stem && !side_stems.iter().any(|side| key.starts_with(side)));
    Ok(keys)
}

async fn scan(mut primary: Primary, stem: &str) -> Result<Vec<Vec<u8>>, Failure> {
    let pattern = format!("{}*", escape_glob(stem));
    let (mut keys, mut cursor) = (Vec::new(), 0);
    loop {
        let command = ["SCAN", &cursor.to_string(), "MATCH", &pattern, "COUNT", SCAN_COUNT];
        let (next, batch): (u64, Vec<Vec<u8>>) = (primary.console.ask(&command).await)
            .map_err(|fault| Failure::new(Exit::Failed, format!("cannot SCAN {}", fault.reason)))?;
        keys.extend(batch);
        if next == 0 {
            return Ok(keys);
        }
        cursor = next;
    }
}

fn table<'a>(locks: impl Iterator<Item = (&'a str, &'a LockStatus)>) -> String {
    let row = |key: &str, waiters, [holder, mode, held, left, description]: [String; 5]| {
        [key.to_owned(), holder, mode, held, left, waiters, description]
    };
    let mut rows = vec![row("KEY", "WAITERS".into(), HOLDER_HEADINGS.map(str::to_uppercase))];
    for (key, LockStatus { holders, waiters, .. }) in locks {
        rows.extend(
            holders.iter().map(|holder| row(key, waiters.to_string(), holder_cells(holder))),
        );
    }
    output::table(rows)
}
