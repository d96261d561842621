//! What the service's thread does: fire the core's timers, and send its requests.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;

use super::engine::{Driver, Thread};
use super::state::Broken;
use crate::model::Time;
use crate::store::Inbox;

/// The most timers, and the most requests, that the thread handles before callers get the mutex.
/// That takes well under a millisecond.
const BATCH: usize = 256;

/// A sleep does not count a suspension, so a holder hears of a loss at most this long after one.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How often the thread of an abandoned service looks whether its last releases are done. Nobody
/// waits for it.
const ENDING_STEP: Duration = Duration::from_millis(50);

impl Driver {
    pub(super) fn abandon(&self) {
        if !self.is_forked() {
            self.abandoned.store(true, Ordering::Relaxed);
            self.bell.notify_one();
        }
    }

    /// All that the service's thread does, beside the store's tasks.
    pub(super) async fn serve(self: Arc<Self>) {
        if AssertUnwindSafe(self.drive()).catch_unwind().await.is_err() {
            self.on_panic();
        }
        // A service that has failed still has tasks whose callers wait for them.
        while !self.abandoned.load(Ordering::Relaxed) {
            self.bell.notified().await;
        }
    }

    async fn drive(&self) -> Result<(), Broken> {
        let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            let abandoned = self.abandoned.load(Ordering::Relaxed);
            let (jobs, now, alarm, idle) = self.with_state(Thread::Services, |state, now| {
                for _ in 0..BATCH {
                    if !state.core.tick(now) {
                        break;
                    }
                }
                state.serve_at_once(now);
                let jobs: Vec<_> = std::iter::from_fn(|| state.next_job(now)).take(BATCH).collect();
                // An alarm that is still to come is kept even if its timer has gone: the next
                // caller will want a similar one, and then need not ring.
                let kept = if state.alarm > now { state.alarm } else { Time::NEVER };
                state.alarm = kept.min(state.needed_at());
                (jobs, now, state.alarm, state.core.is_idle())
            })?;
            if abandoned && idle {
                return Ok(());
            }
            if !jobs.is_empty() {
                self.deliver(self.store.submit(jobs, now));
            }
            let pause = (alarm - now).min(if abandoned { ENDING_STEP } else { LONGEST_SLEEP });
            if pause.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            sleep.as_mut().reset(tokio::time::Instant::now() + pause);
            tokio::select! {
                biased;
                () = self.bell.notified() => {}
                () = &mut sleep, if abandoned || alarm != Time::NEVER => {}
            }
        }
    }
}
