//! The service's own thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::oneshot;

use super::batching::BATCH;
use super::pacer::{Awaiting, Pacer};
use super::{Driver, Memory};
use crate::core::Settings;
use crate::model::{Identity, LockError, Time};
use crate::store::redis::{Job, RedisSettings, ReplyTo, Router};
use crate::store::{FaultKind, Reply, Request};

/// The most timers that are handled before callers get the mutex back.
const TURN: usize = 256;

/// How often the thread of an abandoned service looks whether its last releases are done.
const LINGER_STEP: Duration = Duration::from_millis(50);

/// The longest sleep, which keeps far-off deadlines within what `Instant` can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Keeps the thread running.
pub(crate) struct Handle {
    pub driver: Arc<Driver>,
    pub router: Option<Arc<Router>>,
    runtime: runtime::Handle,
}

impl Handle {
    /// With no `redis`, the locks are in memory.
    pub fn start(redis: Option<RedisSettings>, io_timeout: Duration) -> Result<Self, LockError> {
        let failed = |error: &dyn std::fmt::Display| {
            LockError::config(format!("cannot start the service: {error}"))
        };
        let identity = Identity {
            client: getrandom::u64().map_err(|error| failed(&error))?,
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
        };
        let settings = Settings {
            identity: identity.clone(),
            // Timers fire a little late, and a call must still end within `io_timeout`.
            grace: io_timeout - io_timeout / 20,
            confirm_offers: redis.as_ref().is_some_and(|redis| redis.replica_acks > 0),
            passes_on: redis.is_some(),
        };
        let memory = redis.is_none().then(|| Memory::new(identity.clone()));
        let driver = Driver::new(settings, memory, io_timeout);

        let (report, started) = mpsc::channel();
        let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Err(error) => drop(report.send(Err(error))),
            Ok(runtime) => {
                runtime.block_on(async {
                    let router = redis.map(|redis| Router::start(redis, &identity, driver.clone()));
                    let main = tokio::spawn(drive(driver.clone(), router.clone()));
                    drop(report.send(Ok(Self {
                        driver,
                        router,
                        runtime: runtime::Handle::current(),
                    })));
                    drop(main.await);
                });
                // A name lookup that hangs must not keep the thread.
                runtime.shutdown_background();
            }
        };
        std::thread::Builder::new()
            .name("business-lock".into())
            .spawn(run)
            .map_err(|error| failed(&error))?;
        started.recv().map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }

    /// Waits for the store to catch up with what other services have done in memory.
    pub async fn allow_for_lag(&self, lag: Duration) {
        if self.router.is_some() && !lag.is_zero() {
            drop(self.runtime.spawn(async move { tokio::time::sleep(lag).await }).await);
        }
    }

    /// Sends a request that is not the core's, and waits for at most `io_timeout`.
    pub async fn ask(&self, request: Request) -> Result<Reply, LockError> {
        let silence = || LockError::unavailable("no answer from Redis within io_timeout");
        let Some(router) = self.router.clone() else {
            let result = self
                .driver
                .with_state(|state, now| Some(state.memory.as_mut()?.apply(&request, now)));
            return result.ok_or_else(silence)?.map_err(|fault| fault.to_error());
        };
        let exchange = async move {
            loop {
                let (caller, result) = oneshot::channel();
                router.submit(vec![Job::new(request.clone(), ReplyTo::Caller(caller))]);
                match result.await.map_err(|_| silence())? {
                    Err(fault) if fault.kind == FaultKind::Passing => {
                        tokio::time::sleep(Duration::from_millis(10)).await
                    }
                    result => return result.map_err(|fault| fault.to_error()),
                }
            }
        };
        // The caller may have no tokio runtime, or one whose clock is paused.
        let timeout = self.driver.io_timeout;
        let bounded =
            self.runtime.spawn(async move { tokio::time::timeout(timeout, exchange).await });
        bounded.await.map_err(|_| silence())?.map_err(|_| silence())?
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.driver.lock().abandoned = true;
        self.driver.bell.notify_one();
    }
}

async fn drive(driver: Arc<Driver>, router: Option<Arc<Router>>) {
    let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
    let mut pacer = Pacer::default();
    loop {
        let (mut jobs, mut alone) = (Vec::new(), false);
        let pause = driver.with_state(|state, now| {
            (0..TURN).take_while(|_| state.core.tick(now)).for_each(drop);
            state.serve_from_memory(now);
            jobs.reserve(state.core.traffic().ready.min(BATCH));
            let requests = std::iter::from_fn(|| state.core.next_request(now)).take(BATCH);
            jobs.extend(requests.map(|(lane, request)| Job::new(request, ReplyTo::Lane(lane))));

            alone = router.is_some() && state.core.serves_one_caller();

            // An alarm that is still to come is kept even if its timer has gone: the next caller
            // will want a similar one, and then need not ring.
            let kept = if state.alarm > now { state.alarm } else { Time::NEVER };
            state.alarm = kept.min(state.needed_at(now));
            let limit = if state.abandoned { LINGER_STEP } else { LONGEST_SLEEP };
            (!state.abandoned || !state.core.is_idle()).then(|| limit.min(state.alarm - now))
        });
        let awaiting = if jobs.is_empty() { Awaiting::Caller } else { Awaiting::Reply };
        if let Some(router) = router.as_ref().filter(|_| !jobs.is_empty()) {
            router.submit(jobs);
        }
        match pause {
            None => return,
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(pause) => {
                sleep.as_mut().reset(tokio::time::Instant::now() + pause);
                let event = async {
                    tokio::select! {
                        biased;
                        () = driver.bell.notified() => {}
                        () = &mut sleep => {}
                    }
                };
                pacer.wait(alone.then_some(awaiting), event).await;
            }
        }
    }
}
