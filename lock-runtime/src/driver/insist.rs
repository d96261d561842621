//! A request that must reach the store before a claim is released, whatever becomes of its caller.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::Either;

use super::engine::{Driver, Thread};
use super::handle::{Handle, exchange, exchange_in_time, silence};
use crate::core::{ClaimId, Standing};
use crate::model::LockError;
use crate::store::{Reply, Request};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Handle {
    /// Sends `request` now, and again through an outage for as long as `claim` holds, or for
    /// `at_least`. The claim is not released meanwhile.
    /// The future may be dropped, and waits for at most `io_timeout`.
    pub fn insist(
        &self,
        request: Request,
        claim: ClaimId,
        at_least: Duration,
    ) -> impl Future<Output = Result<Reply, LockError>> + use<'_> {
        let driver = self.driver.clone();
        if driver.store.abilities().answers_at_once {
            let reply = exchange(&driver, request, Thread::Callers).now_or_never();
            return Either::Left(std::future::ready(reply.unwrap_or_else(|| Err(silence()))));
        }
        let is_kept = match driver.with(|core, _| core.add_guard(claim)) {
            Ok(is_kept) => is_kept,
            Err(broken) => return Either::Left(std::future::ready(Err(broken.into()))),
        };
        let io_timeout = driver.io_timeout;
        let task = self.runtime.spawn(async move {
            let reply = repeat(&driver, request, claim, at_least).await;
            let _ = driver.with_state(Thread::Services, |state, now| {
                let receipt = is_kept.then(|| state.core.close(claim, now)).flatten();
                receipt.into_iter().for_each(|receipt| state.core.discard(receipt));
            });
            reply
        });
        let bounded = async move { tokio::time::timeout(io_timeout, task).await.ok()?.ok() };
        Either::Right(async { self.run(bounded).await?.unwrap_or_else(|| Err(silence())) })
    }
}

async fn repeat(
    driver: &Driver,
    request: Request,
    claim: ClaimId,
    at_least: Duration,
) -> Result<Reply, LockError> {
    let began = Instant::now();
    loop {
        let reply = exchange_in_time(driver, request.clone()).await;
        let standing =
            driver.with_state(Thread::Services, |state, now| state.core.standing(claim, now))?;
        let goes_on = standing == Standing::Held || began.elapsed() < at_least;
        if !(goes_on && matches!(reply, Err(LockError::Unavailable { .. }))) {
            return reply;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
