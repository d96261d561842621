use std::fmt::{self, Display};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::Reservation;
use super::client::Client;
use crate::core::{Core, GrantedKey, Standing, WatchId};
use crate::driver::{Asking, Broken};
use crate::model::{LockError, Mode, Text, Time};

/// The keys that one call was granted.
pub(super) struct GrantedKeys {
    pub client: Arc<Client>,
    pub type_name: Text,
    pub mode: Mode,
    pub ttl: Duration,
    /// Sorted by key.
    pub keys: SmallVec<[GrantedKey; 1]>,
    /// How many bytes of each key are the namespace and the prefix.
    pub prefix_len: usize,
    pub fence: i64,
    /// The reservation that it came from.
    pub resumed: Option<Reservation>,
    /// A cache's body runs without the keys that it asked for, and counts as degraded.
    pub is_unlocked: bool,
}

impl GrantedKeys {
    pub fn check(&self, core: &mut Core, now: Time) -> Result<(), LockError> {
        self.keys.iter().try_for_each(|held| match core.standing(held.claim, now) {
            Standing::Lost(loss) => Err(loss.to_error(&held.key)),
            Standing::Held | Standing::Degraded => Ok(()),
        })
    }

    /// What [`check`](Self::check) would say if the service could still be asked.
    pub fn broken(&self, broken: Broken) -> Result<(), LockError> {
        self.keys.first().map_or(Ok(()), |held| Err(broken.loss().to_error(&held.key)))
    }
}

/// A view of a held lock. It does not keep the lock: a [`LockGuard`](crate::LockGuard) does.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// let lease = locks.run(&order, Duration::ZERO, |lease| async move {
///     assert!(lease.is_held() && lease.fence() > 0);
///     lease
/// }).await?;
/// assert!(!lease.is_held());
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Lease(pub(super) Arc<GrantedKeys>);

impl Lease {
    /// The fencing token, which is greater for each later holder of the key. With several keys
    /// it is the first one's. It is 0 where no lock was taken.
    pub fn fence(&self) -> i64 {
        self.0.fence
    }

    /// The fencing token of one of the keys, given without its prefix. `None` if it is not one
    /// of them. For a key of several parts, pass [`parts`](crate::parts).
    pub fn fence_for(&self, key: impl Display) -> Option<i64> {
        let (key, GrantedKeys { keys, prefix_len, .. }) = (key.to_string(), &*self.0);
        let index = keys.binary_search_by(|held| held.key[*prefix_len..].cmp(&key)).ok()?;
        Some(keys[index].fence)
    }

    /// Each key, without its prefix, and its fencing token, in the order of the keys' text.
    pub fn fences(&self) -> impl ExactSizeIterator<Item = (&str, i64)> {
        self.0.keys.iter().map(|held| (&held.key[self.0.prefix_len..], held.fence))
    }

    /// Whether the lease is certain to be running in Redis, by this machine's clock. It is false
    /// once the lock is lost, degraded or released.
    pub fn is_held(&self) -> bool {
        !self.any_key(|standing| standing != Standing::Held)
    }

    /// Whether the work is going ahead without Redis, under `fail_open`.
    pub fn is_degraded(&self) -> bool {
        self.any_key(|standing| standing == Standing::Degraded)
    }

    pub(super) fn check(&self) -> Result<(), LockError> {
        let checked = self.0.client.driver().with(|core, now| self.0.check(core, now));
        checked.unwrap_or_else(|broken| self.0.broken(broken))
    }

    fn any_key(&self, test: impl Fn(Standing) -> bool) -> bool {
        let GrantedKeys { client, keys, is_unlocked, .. } = &*self.0;
        if *is_unlocked {
            return test(Standing::Degraded);
        }
        client
            .driver()
            .with(|core, now| keys.iter().any(|held| test(core.standing(held.claim, now))))
            .unwrap_or_else(|broken| test(Standing::Lost(broken.loss())))
    }

    /// Completes when the lease is lost or released.
    pub async fn lost(&self) {
        let mut watch = Watch::new(self.clone());
        std::future::poll_fn(|cx| watch.poll_loss(cx.waker())).await;
    }

    /// Asks Redis whether the lock is still this holder's, as before a step that cannot be undone.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if it is not, and [`LockError::Unavailable`] if Redis does not
    /// answer or the lease is degraded. [`LockError::Denied`] if Redis refuses the question.
    pub async fn verify(&self) -> Result<(), LockError> {
        if self.0.is_unlocked {
            return Err(LockError::unavailable("the lease is degraded"));
        }
        futures_util::future::try_join_all(self.0.keys.iter().map(|held| self.verify_key(held)))
            .await
            .map(drop)
    }

    async fn verify_key(
        &self,
        GrantedKey { key, claim, .. }: &GrantedKey,
    ) -> Result<(), LockError> {
        let (driver, lost) = (self.0.client.driver(), |broken: Broken| broken.loss().to_error(key));
        let query = driver.with(|core, now| core.verify(key, *claim, now)).map_err(lost)??;
        Asking::new(driver, query).await?;
        driver.with(|core, now| core.held_ticket(*claim, key, now).map(drop)).map_err(lost)?
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.keys.iter().map(|held| (&held.key, held.fence))).finish()
    }
}

/// One task's interest in the loss of a lease.
pub(super) struct Watch {
    lease: Lease,
    id: Option<WatchId>,
}

impl Watch {
    pub fn new(lease: Lease) -> Self {
        Self { lease, id: None }
    }

    pub fn poll_loss(&mut self, waker: &Waker) -> Poll<LockError> {
        self.poll_loss_or(waker, |_| Ok(()))
    }

    /// `also` is another reason to stop, for which the core wakes a claim's watchers.
    pub fn poll_loss_or(
        &mut self,
        waker: &Waker,
        also: impl FnOnce(&Core) -> Result<(), LockError>,
    ) -> Poll<LockError> {
        let hold = &*self.lease.0;
        hold.client
            .driver()
            .with(|core, now| {
                if let Err(lost) = hold.check(core, now).and_then(|()| also(core)) {
                    return Poll::Ready(lost);
                }
                let id = *self.id.get_or_insert_with(|| core.new_watch());
                hold.keys.iter().for_each(|held| core.watch(held.claim, id, waker));
                Poll::Pending
            })
            .unwrap_or_else(|broken| hold.broken(broken).err().map_or(Poll::Pending, Poll::Ready))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let GrantedKeys { client, keys, .. } = &*self.lease.0;
            let _ = client
                .driver()
                .with(|core, _| keys.iter().for_each(|held| core.unwatch(held.claim, id)));
        }
    }
}
