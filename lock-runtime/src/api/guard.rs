use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pollster::block_on;
use smallvec::SmallVec;

use super::lease::{GrantedKeys, Lease};
use crate::core::{Core, Loss, Notice, ReleaseOutcome, Standing};
use crate::driver::Releasing;
use crate::model::{CallSpan, LockError};
use crate::telemetry;

/// Holds a lock, and renews its lease, until it is dropped. It offers the methods of [`Lease`].
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// let guard = locks.lock(&order, Duration::from_secs(5)).await?;
/// println!("checking out under token {}", guard.fence());
/// guard.unlock().await?;
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
///
/// Dropping it works on any thread, with or without a runtime, and does not block: the release
/// goes out in the background. It does wait, for at most `io_timeout`, if the guard came from
/// [`lock_blocking`](crate::LockService::lock_blocking) or the thread is panicking.
///
/// A guard cannot tell a cancellation from a return, so it has no
/// [cancel delay](macro@crate::business_lock#cancellation). For a write in a future that may be
/// dropped, use [`run`](crate::LockService::run) or the attribute.
#[must_use = "the lock is released when the guard drops"]
pub struct LockGuard {
    lease: Lease,
    on_drop: OnDrop,
    /// `release = "background"`: the end of its body does not wait for the release.
    in_background: bool,
    /// The core has been told that a loss drops this guard's body.
    aborts: bool,
    span: Option<Arc<CallSpan>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDrop {
    Post,
    /// As `Post`, for the guard that has resumed a reservation. Only its `unlock` ends that.
    GiveBack,
    Wait,
    Nothing,
}

impl LockGuard {
    pub(super) fn new(lease: Lease, on_drop: OnDrop) -> Self {
        Self { lease, on_drop, in_background: false, aborts: false, span: None }
    }

    /// Opens the span of its hold.
    pub(super) fn traced(mut self) -> Self {
        let GrantedKeys { client, type_name, keys, fence, .. } = &*self.lease.0;
        let first = keys.iter().find(|held| held.fence == *fence);
        self.span = first.and_then(|held| telemetry::hold_span(type_name, &held.key, *fence));
        if let Some(span) = &self.span {
            let owners = client.driver().with(|core, _| {
                keys.iter().for_each(|held| core.set_span(held.claim, span));
                span.own().map(|own| {
                    (own, Vec::from_iter(keys.iter().map(|held| core.owner_of(held.claim))))
                })
            });
            if let Ok(Some((span, owners))) = owners {
                telemetry::name_holders(span, keys, &owners);
            }
        }
        self
    }

    pub(super) fn release_in_background(&mut self) {
        self.in_background = true;
        if self.on_drop == OnDrop::Wait {
            self.on_drop = OnDrop::Post;
        }
    }

    /// The check before each poll of a body that a loss drops.
    pub(super) fn check_for_abort(&mut self) -> Result<(), LockError> {
        let (hold, is_first) = (&*self.lease.0, !std::mem::replace(&mut self.aborts, true));
        let checked = hold.client.driver().with(|core, now| {
            hold.check(core, now)?;
            if is_first {
                hold.keys.iter().for_each(|held| core.set_aborts(held.claim, true));
            }
            Ok(())
        });
        checked.unwrap_or_else(|broken| hold.broken(broken))
    }

    pub(super) fn owns(&self) -> bool {
        self.on_drop != OnDrop::Nothing
    }

    /// Its claims have been closed in another way. Gives the span of its hold.
    pub(super) fn disown(&mut self) -> Option<Arc<CallSpan>> {
        self.on_drop = OnDrop::Nothing;
        self.span.take()
    }

    /// The release at the end of a body.
    pub(super) fn finish(&mut self) -> Unlocking {
        if !self.in_background {
            return self.release();
        }
        Unlocking { awaited: None, ..self.release() }
    }

    /// A view of this lock that can be cloned and sent elsewhere.
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Releases the lock, and waits until it is free or handed on. If Redis does not confirm
    /// that within `io_timeout`, this still succeeds and the release is retried in the background.
    ///
    /// On a guard from [`resume`](crate::LockService::resume), it also ends the reservation.
    ///
    /// # Errors
    ///
    /// Only [`LockError::Lost`]: the lease had ended under the holder.
    ///
    /// # Cancel safety
    ///
    /// The lock is released even if the future is dropped.
    pub async fn unlock(mut self) -> Result<(), LockError> {
        if self.on_drop == OnDrop::GiveBack {
            let GrantedKeys { client, keys, .. } = &*self.lease.0;
            let _ = client.driver().with(|core, now| core.end_reservation(keys, now));
        }
        self.release().await
    }

    /// As [`unlock`](Self::unlock), but blocks the thread.
    ///
    /// # Errors
    ///
    /// Only [`LockError::Lost`].
    pub fn unlock_blocking(self) -> Result<(), LockError> {
        block_on(self.unlock())
    }

    pub(super) fn release(&mut self) -> Unlocking {
        let hold = &*self.lease.0;
        let owns = std::mem::replace(&mut self.on_drop, OnDrop::Nothing) != OnDrop::Nothing;
        let had_body = std::mem::take(&mut self.aborts);
        let close = |core: &mut Core, now| {
            if had_body {
                hold.keys.iter().for_each(|held| core.set_aborts(held.claim, false));
            }
            let (lost, keys) = (hold.check(core, now).err(), hold.keys.iter().filter(|_| owns));
            let mut receipts = SmallVec::<[_; 2]>::new();
            keys.filter_map(|held| core.close(held.claim, now)).for_each(|id| receipts.push(id));
            (lost, receipts)
        };
        let driver = hold.client.driver();
        let (lost, receipts) = driver
            .with(close)
            .unwrap_or_else(|broken| (hold.broken(broken).err(), SmallVec::new()));
        let span = self.span.take();
        if let Some(span) = &span
            && owns
            && lost.is_some()
        {
            span.end_as("lost");
        }
        let awaited =
            (!receipts.is_empty()).then(|| (Releasing::new(driver, receipts), self.lease.clone()));
        Unlocking { awaited, lost: lost.map(Box::new), span }
    }
}

impl Lease {
    /// Delays the release until the returned guard drops too, for work that is handed to `spawn`
    /// or `spawn_blocking`. After the release, it gives a guard that holds nothing.
    pub fn keep(&self) -> LockGuard {
        let GrantedKeys { client, keys, .. } = &*self.0;
        let kept = client.driver().with(|core, now| {
            let released = Standing::Lost(Loss::Released);
            let kept = keys.iter().all(|held| core.standing(held.claim, now) != released)
                && keys.iter().all(|held| core.add_guard(held.claim));
            kept.then(|| core.span_of(keys.first()?.claim))
        });
        match kept {
            Ok(Some(span)) => LockGuard {
                lease: self.clone(),
                on_drop: OnDrop::Post,
                in_background: false,
                aborts: false,
                span,
            },
            _ => LockGuard::new(self.clone(), OnDrop::Nothing),
        }
    }
}

impl Deref for LockGuard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        match self.on_drop {
            OnDrop::Wait if !std::thread::panicking() => drop(block_on(self.release())),
            OnDrop::Wait | OnDrop::Post | OnDrop::GiveBack => drop(self.release()),
            OnDrop::Nothing => {}
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.lease).finish()
    }
}

/// A release that is under way.
pub(super) struct Unlocking {
    /// `None` if the store need not hear of it, or nobody waits for that.
    awaited: Option<(Releasing, Lease)>,
    lost: Option<Box<LockError>>,
    span: Option<Arc<CallSpan>>,
}

impl Future for Unlocking {
    type Output = Result<(), LockError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.awaited {
            Some((releasing, _)) => ready!(Pin::new(releasing).poll(cx)),
            None => ReleaseOutcome::Done,
        };
        let span = self.span.take();
        if let Some(lost) = self.lost.take() {
            return Poll::Ready(Err(*lost));
        }
        let Some((_, lease)) = &self.awaited else { return Poll::Ready(Ok(())) };
        lease.0.report_release(outcome, span);
        let gone = lease.0.keys.first().filter(|_| outcome == ReleaseOutcome::Gone);
        Poll::Ready(gone.map_or(Ok(()), |first| Err(Loss::Removed.to_error(&first.key))))
    }
}

impl GrantedKeys {
    pub(super) fn report_release(&self, outcome: ReleaseOutcome, span: Option<Arc<CallSpan>>) {
        if let Some((event, first)) = outcome.event().zip(self.keys.first()) {
            let (type_name, key) = (self.type_name.clone(), first.key.clone());
            telemetry::notice(Notice { type_name, key, event, span });
        }
    }
}
