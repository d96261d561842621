//! `lockctl list`.

use std::time::{Duration, Instant};

use super::arguments::List;
use super::exit::{Exit, Failure};
use super::namespaces::Namespaces;
use super::output::{self, Format};
use super::show::{HOLDER_HEADINGS, holder_cells, status_json};
use super::target::Target;
use crate::{Holder, LockStatus, LockType};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// The held locks, sorted by key.
pub struct Found {
    /// What all their keys start with.
    stem: String,
    pub locks: Vec<LockStatus>,
    pub elsewhere: Namespaces,
}

impl Found {
    /// As the command line takes it: without the namespace, and without the prefix if a type is given.
    pub fn key<'a>(&self, lock: &'a LockStatus) -> &'a str {
        &lock.key[self.stem.len()..]
    }
}

pub async fn list(target: &Target, list: List, format: Format) -> Result<Exit, Failure> {
    let mut found = find(target, list.lock_type).await?;
    if let Some(least) = list.held_for {
        // Nobody knows how long a foreign client has held.
        let is_old = |holder: &Holder| holder.held_for().is_some_and(|held| held >= least);
        found.locks.iter_mut().for_each(|lock| lock.holders.retain(is_old));
        found.locks.retain(|lock| !lock.holders.is_empty());
    }
    match format {
        Format::Json => {
            let locks = found.locks.iter().map(|lock| status_json(found.key(lock), lock));
            output::print_json(&locks.collect())?
        }
        Format::Text if found.locks.is_empty() => {
            let for_so_long = if list.held_for.is_some() { " for that long" } else { "" };
            let under = Some(&found.stem).filter(|stem| !stem.is_empty());
            let under = under.map(|stem| format!(" under \"{stem}\"")).unwrap_or_default();
            output::note(format!("no lock is held{under}{for_so_long}"))
        }
        Format::Text => output::print(&table(&found))?,
    }
    output::to_stderr(&found.elsewhere.hint());
    Ok(Exit::Done)
}

/// Reports its progress on standard error if it takes a while.
pub async fn find(target: &Target, lock_type: Option<LockType>) -> Result<Found, Failure> {
    let lock_type = lock_type.map(|lock_type| target.prefixed(lock_type));
    let stem = target.stem(lock_type.as_ref());
    let (mut search, mut locks) = (target.service.list(lock_type.as_ref()), Vec::new());
    let mut reported = Instant::now();
    while let Some(page) = search.next_page().await? {
        locks.extend(page.into_iter().filter(|lock| lock.key.starts_with(&stem)));
        if reported.elapsed() >= PROGRESS_INTERVAL {
            let (scanned, held) = (search.scanned(), locks.len());
            output::note(format!("scanned about {scanned} keys so far, and found {held} locks"));
            reported = Instant::now();
        }
    }
    if search.skipped() > 0 {
        output::note(format!("left out keys that are not UTF-8: {}", search.skipped()));
    }
    locks.sort_by(|a, b| a.key.cmp(&b.key));
    let elsewhere = Namespaces::survey(target).await?;
    count_waiters_elsewhere(target, &elsewhere, &mut locks).await?;
    Ok(Found { stem, locks, elsewhere })
}

/// A lock of a longer namespace is found too, but only a service of that one sees its queue.
async fn count_waiters_elsewhere(
    target: &Target,
    elsewhere: &Namespaces,
    sorted: &mut [LockStatus],
) -> Result<(), Failure> {
    for (namespace, queued) in elsewhere.queues() {
        let place = |key: &String| sorted.binary_search_by(|lock| lock.key.cmp(key)).ok();
        let places: Vec<_> = queued.iter().filter_map(place).collect();
        if places.is_empty() {
            continue;
        }
        let service = target.in_namespace(namespace)?.service;
        let keys = places.iter().map(|place| sorted[*place].key.as_str().into()).collect();
        for (place, lock) in places.into_iter().zip(service.inspect_keys(keys).await?) {
            (sorted[place].waiters, sorted[place].queue) = (lock.waiters, lock.queue);
        }
    }
    Ok(())
}

fn table(found: &Found) -> String {
    let row = |key: &str, waiters, [holder, state, mode, held, left, description]: [String; 6]| {
        [key.to_owned(), holder, state, mode, held, left, waiters, description]
    };
    let mut rows = vec![row("KEY", "WAITERS".into(), HOLDER_HEADINGS.map(str::to_uppercase))];
    for lock in &found.locks {
        let holder_row =
            |holder| row(found.key(lock), lock.waiters.to_string(), holder_cells(holder));
        rows.extend(lock.holders.iter().map(holder_row));
    }
    output::table(rows)
}
