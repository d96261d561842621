//! From a [`MutexElement`] to a [`LockGuard`].

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::guard::OnDrop;
use super::lease::Hold;
use super::session::Session;
use super::{LockGuard, MutexElement, reentry};
use crate::core::{Acquisition, Target};
use crate::driver::Releasing;
use crate::model::LockError;
use crate::telemetry::{self, CallMeter};

pub(super) async fn acquire(
    session: &Arc<Session>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    // A refusal can be immediate, and a task that retries in a loop must not starve the holder.
    tokio::task::coop::consume_budget().await;
    measured(session, mutex, timeout, OnDrop::Post).await
}

pub(super) fn acquire_blocking(
    session: &Arc<Session>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    pollster::block_on(measured(session, mutex, timeout, OnDrop::Wait))
}

async fn measured(
    session: &Arc<Session>,
    mutex: &MutexElement,
    timeout: Duration,
    on_drop: OnDrop,
) -> Result<LockGuard, LockError> {
    let meter = CallMeter::start(&mutex.terms.type_name);
    let mut attempt = Attempt { session, mutex, timeout, acquisition: None, first_key: None };
    let result = std::future::poll_fn(|cx| attempt.poll(cx)).await;
    meter.finish(result.as_ref().err());
    match result {
        Ok(hold) => Ok(LockGuard::new(hold, on_drop)),
        Err(error) => {
            telemetry::refused(&mutex.terms.type_name, &error);
            // All or none: the keys that it did get are free again before the caller hears.
            if let Some(acquisition) =
                attempt.acquisition.take().filter(|done| !done.receipts.is_empty())
            {
                Box::pin(Releasing::new(session.driver(), acquisition.receipts)).await;
            }
            Err(error)
        }
    }
}

/// Gives back its claims if it is dropped half-way.
struct Attempt<'a> {
    session: &'a Arc<Session>,
    mutex: &'a MutexElement,
    timeout: Duration,
    acquisition: Option<Acquisition>,
    first_key: Option<Arc<str>>,
}

impl Attempt<'_> {
    fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<Hold, LockError>> {
        let Self { session, mutex, timeout, .. } = *self;
        let (mut targets, mut nested) = (smallvec::SmallVec::<[_; 1]>::new(), false);
        if self.acquisition.is_none() {
            let keys = mutex.redis_keys(&session.namespace)?;
            self.first_key = keys.first().cloned();
            targets.extend(
                keys.into_iter().map(|key| Target { outer: reentry::claim_on(session, &key), key }),
            );
            nested = reentry::is_inside(session);
        }
        let grants = std::task::ready!(session.driver().poll(|core, now| {
            let acquisition = self.acquisition.get_or_insert_with(|| {
                Acquisition::new(
                    core,
                    targets.drain(..),
                    mutex.terms(session.fail_open),
                    timeout,
                    nested,
                    now,
                )
            });
            let result = acquisition.poll(core, now, cx.waker());
            if let Poll::Ready(Ok(_)) = result {
                acquisition.receipts.drain(..).for_each(|receipt| core.discard(receipt));
            }
            result
        }))?;
        self.acquisition = None;
        let first = grants.iter().find(|grant| Some(&grant.key) == self.first_key.as_ref());
        Poll::Ready(Ok(Hold {
            session: session.clone(),
            type_name: mutex.terms.type_name.clone(),
            prefix_len: mutex.prefix_len(&session.namespace),
            fence: first.map_or(0, |grant| grant.fence),
            grants,
        }))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(mut acquisition) = self.acquisition.take() {
            let driver = self.session.driver();
            driver.with(|core, now| acquisition.retreat(core, 0, now));
            drop(Releasing::new(driver, acquisition.receipts));
        }
    }
}
