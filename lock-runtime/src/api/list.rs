//! Finding the locks that are held.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{LockService, LockType};
use crate::model::{Holder, LockError, LockStatus};
use crate::store::{KeyPages, KeySearch};

const INSPECTED_AT_ONCE: usize = 64;

impl LockService {
    /// The locks that are held now, in all processes: those of one type, or with `None` all in the
    /// service's namespace. Await it for all of them, sorted by key, or read it [a page at a
    /// time](LockList::next_page).
    ///
    /// Under a type's prefix, any key counts, as it would block a call: one that another kind of
    /// client wrote has a [foreign](Holder::is_foreign) holder. With `None`, only this crate's
    /// locks count, so the application's other keys never show. A lock of another namespace that
    /// starts with this service's shows too, but without its waiters.
    ///
    /// It scans the whole of Redis, so it is for an admin page and not for each request. A lock
    /// that is taken or released meanwhile may be listed or not.
    ///
    /// ```
    /// use std::time::Duration;
    /// use lock_runtime::{LockError, LockService, LockType, MutexElement};
    ///
    /// const ORDER: LockType = LockType::new("ORDER");
    ///
    /// # pollster::block_on(async {
    /// let locks = LockService::in_memory();
    /// let _guard = locks.lock(&MutexElement::new(ORDER, 7).desc("refund"), Duration::ZERO).await?;
    ///
    /// let held = locks.list(Some(&ORDER)).await?;
    /// assert_eq!(held[0].key, "ORDER:7");
    /// assert_eq!(held[0].holders[0].description(), "refund");
    /// # Ok::<(), LockError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unavailable`](LockError::Unavailable) if any primary does not answer.
    /// [`Denied`](LockError::Denied) without `+scan`, or with `None` without `+getrange`.
    /// [`Config`](LockError::Config) for a type with a bad name, or a proxy that has no `SCAN`.
    pub fn list(&self, lock_type: Option<&LockType>) -> LockList {
        let prefix = lock_type.map(|it| it.key_prefix().concat()).unwrap_or_default();
        let prefix = self.0.namespace.clone() + &prefix;
        let takes_foreign = lock_type.is_some();
        let state = match lock_type.map_or(Ok(()), LockType::validate) {
            Ok(()) => ListState::New(KeySearch { prefix, takes_foreign }),
            Err(error) => ListState::Failed(error),
        };
        let service = self.clone();
        LockList { service, state, takes_foreign, seen: HashSet::new(), scanned: 0, skipped: 0 }
    }

    /// Takes keys as Redis has them, and answers in their order.
    pub(crate) async fn inspect_keys(
        &self,
        keys: Vec<Arc<str>>,
    ) -> Result<Vec<LockStatus>, LockError> {
        let looks: Vec<_> = keys.into_iter().map(|key| self.inspect_key(key)).collect();
        stream::iter(looks).buffered(INSPECTED_AT_ONCE).try_collect().await
    }
}

/// A search for held locks, from [`LockService::list`]. Await it, or show progress as it goes:
///
/// ```
/// # use lock_runtime::{LockError, LockService};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let mut list = locks.list(None);
/// while let Some(page) = list.next_page().await? {
///     println!("{} more locks, after {} keys", page.len(), list.scanned());
/// }
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[must_use = "nothing is listed until it is awaited"]
pub struct LockList {
    service: LockService,
    state: ListState,
    takes_foreign: bool,
    seen: HashSet<Arc<str>>,
    scanned: u64,
    skipped: u64,
}

enum ListState {
    New(KeySearch),
    Reading(KeyPages),
    Done,
    Failed(LockError),
}

impl LockList {
    /// The locks among the next thousand or so keys, which may be none, or `None` at the end. No
    /// lock comes twice.
    ///
    /// # Errors
    ///
    /// Those of [`LockService::list`]. Each later call gives the same error.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses its page, so later calls give [`Config`](LockError::Config).
    pub async fn next_page(&mut self) -> Result<Option<Vec<LockStatus>>, LockError> {
        let cancelled = LockError::config("a page of this list was cancelled; start a new list");
        let state = std::mem::replace(&mut self.state, ListState::Failed(cancelled));
        let read = self.read(state).await;
        read.inspect_err(|error| self.state = ListState::Failed(error.clone()))
    }

    /// About how many keys of any kind have been looked at so far.
    pub fn scanned(&self) -> u64 {
        self.scanned
    }

    /// How many keys under the type's prefix were left out so far, because they are not UTF-8.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    async fn read(&mut self, state: ListState) -> Result<Option<Vec<LockStatus>>, LockError> {
        let service = self.service.clone();
        let next = match state {
            ListState::New(search) => {
                service.ping().await?;
                service.0.handle.next_page(service.0.handle.list(search)).await?
            }
            ListState::Reading(pages) => service.0.handle.next_page(pages).await?,
            ListState::Done => None,
            ListState::Failed(error) => return Err(error),
        };
        let Some((mut page, rest)) = next else {
            self.state = ListState::Done;
            return Ok(None);
        };
        page.keys.retain(|key| self.seen.insert(key.clone()));
        let mut locks = service.inspect_keys(page.keys).await?;
        // Some have been released or overwritten since they were found.
        let counts = |holder: &Holder| self.takes_foreign || !holder.is_foreign();
        locks.retain(|lock: &LockStatus| lock.holders.iter().any(counts));
        (self.scanned, self.skipped) = (self.scanned + page.scanned, self.skipped + page.skipped);
        self.state = ListState::Reading(rest);
        Ok(Some(locks))
    }
}

impl IntoFuture for LockList {
    type Output = Result<Vec<LockStatus>, LockError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut locks = Vec::new();
            while let Some(page) = self.next_page().await? {
                locks.extend(page);
            }
            locks.sort_by(|a, b| a.key.cmp(&b.key));
            Ok(locks)
        })
    }
}

impl fmt::Debug for LockList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockList").field("scanned", &self.scanned).finish_non_exhaustive()
    }
}
