//! Finds the keys of locks, one `SCAN` at a time, on a connection of its own to each primary.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use redis::Value;

use super::layout::Layout;
use super::link::Context;
use super::net::SideConnection;
use super::net::fault::Meaning;
use crate::store::{Fault, FaultKind, KeyPage, KeyPages, KeySearch};

const KEYS_PER_SCAN: u64 = 1000;

struct Scan {
    /// Those that are not finished, from the last.
    primaries: Vec<SideConnection>,
    cursor: String,
    search: KeySearch,
    layout: Layout,
}

pub(super) fn pages(
    primaries: Vec<SideConnection>,
    context: &Context,
    search: KeySearch,
) -> KeyPages {
    if context.findings.hides_servers() && !context.is_cluster() {
        const REASON: &str = "cannot SCAN through a proxy over several servers, which may show the \
                              keys of only one; list each server by its own URL";
        return stream::iter([Err(Fault::new(FaultKind::Config, REASON))]).boxed();
    }
    let layout = context.encoder.layout.clone();
    let scan = Scan { primaries, cursor: "0".into(), search, layout };
    let pages = stream::try_unfold(scan, |mut scan| async {
        Ok(scan.next_page().await?.map(|page| (page, scan)))
    });
    pages.boxed()
}

/// Makes `text` match only itself in a Redis pattern.
pub(crate) fn escape_glob(text: &str) -> String {
    let escape = |c| matches!(c, '*' | '?' | '[' | ']' | '\\').then_some('\\');
    text.chars().flat_map(|c| escape(c).into_iter().chain([c])).collect()
}

impl Scan {
    async fn next_page(&mut self) -> Result<Option<KeyPage>, Fault> {
        let Some(primary) = self.primaries.last_mut() else { return Ok(None) };
        let (pattern, count) = (escape_glob(&self.search.prefix) + "*", KEYS_PER_SCAN.to_string());
        let reply = primary.ask(&["SCAN", &self.cursor, "MATCH", &pattern, "COUNT", &count]).await;
        let (cursor, found): (String, Vec<Vec<u8>>) = reply
            .map_err(|fault| Fault::new(fault.kind, format!("cannot SCAN {}", fault.reason)))?;

        // Redis does not say how many keys it passed over.
        let (matched, is_last) = (found.len() as u64, cursor == "0");
        let scanned = if is_last { matched } else { matched.max(KEYS_PER_SCAN) };
        let mut keys: Vec<Arc<str>> =
            found.iter().filter_map(|key| str::from_utf8(key).ok()).map(Arc::from).collect();
        let skipped = if self.search.takes_foreign { matched - keys.len() as u64 } else { 0 };
        keys.retain(|key| **key != self.search.prefix && !self.layout.is_side_key(key));
        if !self.search.takes_foreign {
            keys = only_ours(primary, keys).await?;
        }
        if is_last {
            self.primaries.pop();
        }
        self.cursor = cursor;
        Ok(Some(KeyPage { keys, scanned, skipped }))
    }
}

/// A lock is a string that starts with our mark, or a sorted set that has it. The application's
/// own values may be huge, so no more than that is read.
async fn only_ours(
    primary: &mut SideConnection,
    keys: Vec<Arc<str>>,
) -> Result<Vec<Arc<str>>, Fault> {
    let start_of = |key: &Arc<str>| redis::cmd("GETRANGE").arg(&**key).arg(0).arg(3).take();
    let mark_in = |key: &Arc<str>| redis::cmd("ZSCORE").arg(&**key).arg("~bl2").take();
    let questions: Vec<_> = keys.iter().flat_map(|key| [start_of(key), mark_in(key)]).collect();
    let mut replies = primary.exchange(&questions).await?.into_iter();
    let mut ours = Vec::new();
    for key in keys {
        let [start, mark] = [(); 2].map(|()| replies.next().unwrap_or_default());
        let is_ours = match (start, mark) {
            (Value::BulkString(start), _) => start == b"bl1 ",
            (Value::ServerError(error), mark) if Meaning::of(&error) == Meaning::WrongType => {
                matches!(mark, Value::Double(_) | Value::BulkString(_))
            }
            // Its slot is moving. Looking at the lock itself follows it.
            (Value::ServerError(error), _)
                if matches!(Meaning::of(&error), Meaning::Moved | Meaning::Ask) =>
            {
                true
            }
            (other, _) => primary.read::<()>(other).map(|()| false)?,
        };
        ours.extend(is_ours.then_some(key));
    }
    Ok(ours)
}
