//! The service's own thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::oneshot;

use super::Driver;
use super::batching::BATCH;
use super::pacer::{Awaiting, Pacer};
use crate::core::Settings;
use crate::model::{Identity, LockError, Time};
use crate::store::{Contact, Fault, FaultKind, Host, Inbox, Job, Reply, ReplyTo, Request, Store};

/// The most timers that are handled before callers get the mutex back.
const TURN: usize = 256;

/// How often the thread of an abandoned service looks whether its last releases are done.
const LINGER_STEP: Duration = Duration::from_millis(50);

/// The longest sleep, which keeps far-off deadlines within what `Instant` can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Keeps the thread running.
pub(crate) struct Handle {
    pub driver: Arc<Driver>,
    runtime: runtime::Handle,
}

impl Handle {
    /// Starts a service on the store that `open` makes.
    pub fn start<S: Store + 'static>(
        io_timeout: Duration,
        open: impl FnOnce(&Identity, &Host) -> Arc<S>,
    ) -> Result<(Self, Arc<S>), LockError> {
        let failed = |error: &dyn std::fmt::Display| {
            LockError::config(format!("cannot start the service: {error}"))
        };
        let identity = Identity {
            client: getrandom::u64().map_err(|error| failed(&error))?,
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
        };
        let (hand_over, handed) = mpsc::channel::<(runtime::Runtime, Arc<Driver>)>();
        let run = move || {
            let Ok((runtime, driver)) = handed.recv() else { return };
            drop(runtime.block_on(runtime.spawn(drive(driver))));
            // A name lookup that hangs must not keep the thread.
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("business-lock".into());
        thread.spawn(run).map_err(|error| failed(&error))?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed(&error))?;

        let mut opened = None;
        let driver = Arc::<Driver>::new_cyclic(|inbox| {
            let _entered = runtime.enter();
            let store = open(&identity, &Host::new(inbox.clone(), runtime.handle().clone()));
            let abilities = store.abilities();
            let settings = Settings {
                identity,
                // Timers fire a little late, and a call must still end within `io_timeout`.
                grace: io_timeout - io_timeout / 20,
                confirm_offers: !abilities.offers_are_grants,
                passes_on: !abilities.answers_at_once,
            };
            Driver::new(settings, opened.insert(store).clone(), io_timeout)
        });
        let handle = Self { driver: driver.clone(), runtime: runtime.handle().clone() };
        hand_over.send((runtime, driver)).map_err(|error| failed(&error))?;
        Ok((handle, opened.expect("the driver has opened its store")))
    }

    /// Runs `task` on the service's thread, since the caller may have no tokio runtime, or one
    /// whose clock is paused.
    pub async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, LockError> {
        self.runtime.spawn(task).await.map_err(|_| LockError::unavailable("the service has failed"))
    }

    /// Waits for the store to catch up with what other services have done in memory.
    pub async fn allow_for_lag(&self, lag: Duration) {
        if !self.driver.store.abilities().answers_at_once && !lag.is_zero() {
            drop(self.run(async move { tokio::time::sleep(lag).await }).await);
        }
    }

    /// Sends a request that is not the core's, and waits for at most `io_timeout`.
    pub async fn ask(&self, request: Request) -> Result<Reply, LockError> {
        let silence = || LockError::unavailable("no answer from Redis within io_timeout");
        let (driver, timeout) = (self.driver.clone(), self.driver.io_timeout);
        let exchange = async move {
            loop {
                let (caller, result) = oneshot::channel();
                let job = Job { request: request.clone(), reply_to: ReplyTo::Caller(caller) };
                driver.with_state(|state, now| {
                    state.receive(driver.store.submit(vec![job], now), now)
                });
                match result.await.map_err(|_| silence())? {
                    Err(fault) if fault.kind == FaultKind::Passing => {
                        tokio::time::sleep(Duration::from_millis(10)).await
                    }
                    result => return result.map_err(|fault| fault.to_error()),
                }
            }
        };
        if self.driver.store.abilities().answers_at_once {
            return exchange.await;
        }
        self.run(async move { tokio::time::timeout(timeout, exchange).await })
            .await?
            .map_err(|_| silence())?
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.driver.lock().abandoned = true;
        self.driver.bell.notify_one();
    }
}

async fn drive(driver: Arc<Driver>) {
    let store = &driver.store;
    let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
    let mut pacer = Pacer::default();
    loop {
        let (mut jobs, mut alone, mut clock) = (Vec::new(), false, Time::ZERO);
        let pause = driver.with_state(|state, now| {
            (0..TURN).take_while(|_| state.core.tick(now)).for_each(drop);
            state.serve_from_memory(now);
            jobs.reserve(state.core.traffic().ready.min(BATCH));
            clock = now;
            for _ in 0..BATCH {
                let Some((lane, request)) = state.core.next_request(now) else { break };
                if state.core.is_impatient(lane)
                    && store.contact(store.server_of(&request.key)) == Contact::Down
                {
                    let fault = Fault::new(FaultKind::Outage, "Redis is down").unsent();
                    state.core.on_reply(lane, &request, Err(fault), now);
                } else {
                    jobs.push(Job { request, reply_to: ReplyTo::Lane(lane) });
                }
            }

            alone = state.at_once.is_none() && state.core.serves_one_caller();

            // An alarm that is still to come is kept even if its timer has gone: the next caller
            // will want a similar one, and then need not ring.
            let kept = if state.alarm > now { state.alarm } else { Time::NEVER };
            state.alarm = kept.min(state.needed_at(now));
            let limit = if state.abandoned { LINGER_STEP } else { LONGEST_SLEEP };
            (!state.abandoned || !state.core.is_idle()).then(|| limit.min(state.alarm - now))
        });
        let awaiting = if jobs.is_empty() { Awaiting::Caller } else { Awaiting::Reply };
        let failed = store.submit(jobs, clock);
        if !failed.is_empty() {
            driver.deliver(failed);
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
