//! Looking at locks, and breaking them.

use std::sync::Arc;
use std::time::Duration;

use super::{LockService, MutexElement};
use crate::model::{Holder, LockError, LockStatus};
use crate::store::{Answer, Page, Step};
use crate::telemetry::Success;

/// A holder this new may have passed its ticket to a successor that Redis does not name yet.
const PASS_ON_LAG: Duration = Duration::from_millis(100);

impl LockService {
    /// Checks that Redis answers and lets this service run its scripts, and names any command
    /// that its ACL lacks. It takes no lock. On Cluster it reaches one primary.
    ///
    /// # Errors
    ///
    /// [`LockError::Unavailable`] if Redis does not answer within `io_timeout`,
    /// [`LockError::Denied`] if it refuses, and [`LockError::Config`] if it does not suit the URL.
    /// [`LockError::ShutDown`] once [`shutdown`](Self::shutdown) has begun, so that a readiness probe fails.
    pub async fn ping(&self) -> Result<(), LockError> {
        if self.0.is_stopping() {
            return Err(LockError::ShutDown);
        }
        self.0.ask(&self.0.probe, Step::Check).await?;
        // A start-up check should be followed in the log by nothing that it caused.
        self.0.handle.flush_log().await;
        Ok(())
    }

    /// Who holds a key and how many wait for it, in all processes. `mutex` must have one key.
    ///
    /// Hundreds of readers or permit holders are read a page at a time, so one that comes or goes
    /// meanwhile may be listed or not.
    ///
    /// # Errors
    ///
    /// [`LockError::InvalidKey`] unless `mutex` has one valid key, [`LockError::Config`] for a bad
    /// option, and those of [`ping`](Self::ping).
    pub async fn inspect(&self, mutex: &MutexElement) -> Result<LockStatus, LockError> {
        self.inspect_key(self.only_key(mutex)?).await
    }

    /// Takes a key from a holder that [`inspect`](Self::inspect) gave, and wakes the next
    /// waiter. Returns `false`, and changes nothing, if that holder no longer has the key.
    ///
    /// The holder is told that it has lost its lease, but may be in the middle of a write.
    ///
    /// # Errors
    ///
    /// Those of [`inspect`](Self::inspect), and [`LockError::Config`] for a holder that it did not
    /// give for this key.
    pub async fn force_release(
        &self,
        mutex: &MutexElement,
        holder: &Holder,
    ) -> Result<bool, LockError> {
        let evict = self.evict(mutex, holder);
        Ok(self.observed(mutex, &mutex.terms().type_name, "force_release", evict).await?
            == Success::Changed)
    }

    async fn evict(&self, mutex: &MutexElement, holder: &Holder) -> Result<Success, LockError> {
        let key = self.only_key(mutex)?;
        if !holder.is_from_store() || holder.0.key != key {
            return Err(LockError::config(
                "force_release takes a holder that `inspect` gave for this key",
            ));
        }
        self.0
            .handle
            .allow_for_lag(PASS_ON_LAG.saturating_sub(holder.held_for().unwrap_or(PASS_ON_LAG)))
            .await;
        Ok(match self.0.ask(&key, Step::Evict(holder.clone())).await? {
            Answer::Done => Success::Changed,
            _ => Success::Unchanged,
        })
    }

    pub(super) async fn inspect_key(&self, key: Arc<str>) -> Result<LockStatus, LockError> {
        let look = async |after| match self.0.ask(&key, Step::Look(after)).await? {
            Answer::Page(page) => Ok(*page),
            _ => Err(LockError::unavailable("the store showed nothing")),
        };
        let Page { mut holders, mut more_after, floor, waiters, queue } = look(None).await?;
        // Holders that came after the first page could keep this going for ever.
        while let Some(place) = more_after.filter(|place| *place < floor) {
            let page = look(Some(place)).await?;
            holders.extend(page.holders);
            more_after = page.more_after;
        }
        Ok(LockStatus { key: key.to_string(), holders, waiters, queue })
    }

    pub(super) fn only_key(&self, mutex: &MutexElement) -> Result<Arc<str>, LockError> {
        let mut keys = mutex.redis_keys(&self.0.namespace)?;
        match (keys.len(), keys.next()) {
            (1, Some(key)) => Ok(key),
            (count, _) => {
                Err(LockError::invalid_key(format!("this takes one key at a time, not {count}")))
            }
        }
    }
}
