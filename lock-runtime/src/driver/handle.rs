//! Starts a service, keeps it running, and runs tasks on its thread.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::runtime;

use super::engine::Driver;
use super::state::Broken;
use super::threads::{self, OwnRuntime};
use crate::model::{Identity, LockError};
use crate::store::{KeyPage, KeyPages, KeySearch, Outlet, Store};

/// A subscriber may be blocked for good.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);

/// Keeps the service's thread running.
pub(crate) struct Handle {
    pub driver: Arc<Driver>,
    runtime: runtime::Handle,
}

impl Handle {
    /// Starts a service on the store that `open` makes.
    pub fn start<S: Store + 'static>(
        io_timeout: Duration,
        lead_grace: Duration,
        open: impl FnOnce(&Identity, &Outlet) -> Arc<S>,
    ) -> Result<(Self, Arc<S>), LockError> {
        let failed = |error: &dyn std::fmt::Display| {
            LockError::config(format!("cannot start the service: {error}"))
        };
        let identity = Identity {
            client: getrandom::u64().map_err(|error| failed(&error))?,
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
        };
        let own_runtime = OwnRuntime::new().map_err(|error| failed(&error))?;
        let runtime = own_runtime.get().handle().clone();
        let mut opened = None;
        let driver = Arc::<Driver>::new_cyclic(|inbox| {
            let _entered = runtime.enter();
            let store = open(&identity, &Outlet::new(inbox.clone(), runtime.clone()));
            Driver::new(identity.clone(), opened.insert(store).clone(), io_timeout, lead_grace)
        });
        runtime.spawn(driver.clone().serve());
        let counting = driver.clone();
        runtime.spawn(async move { counting.reporter.count_floods().await });
        #[cfg(feature = "metrics")]
        {
            crate::telemetry::describe_again();
            runtime.spawn(super::sampler::Sampler::run(driver.clone(), identity.client));
        }
        threads::start(own_runtime, driver.wakers.clone()).map_err(|error| failed(&error))?;
        Ok((Self { driver, runtime }, opened.expect("the driver has opened its store")))
    }

    /// Runs `task` on the service's thread, since the caller may have no tokio runtime, or one
    /// whose clock is paused.
    pub async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, LockError> {
        self.driver.with(|_, _| ())?;
        let task = self.runtime.spawn(task);
        let _abort = AbortOnDrop(task.abort_handle(), &self.driver);
        let mut outcome = pin!(self.driver.wakers.shield(task));
        let outcome = std::future::poll_fn(|cx| match self.driver.is_forked() {
            true => Err(Broken::Forked).into(),
            false => outcome.as_mut().poll(cx).map_err(|_| Broken::Failed),
        });
        Ok(outcome.await?)
    }

    /// Gives the log a moment to catch up with the service's thread.
    pub async fn flush_log(&self) {
        if let Some(flushed) =
            (!self.driver.is_forked()).then(|| self.driver.reporter.flush()).flatten()
        {
            drop(self.run(async { tokio::time::timeout(FLUSH_LIMIT, flushed).await }).await);
        }
    }

    /// Waits for the store to catch up with what other services have done in memory.
    pub async fn allow_for_lag(&self, lag: Duration) {
        if !self.driver.store.abilities().answers_at_once && !lag.is_zero() {
            drop(self.run(async move { tokio::time::sleep(lag).await }).await);
        }
    }

    pub fn list(&self, search: KeySearch) -> KeyPages {
        self.driver.store.list(search)
    }

    /// The next page and the rest, or `None` at the end.
    pub async fn next_page(
        &self,
        pages: KeyPages,
    ) -> Result<Option<(KeyPage, KeyPages)>, LockError> {
        let (page, rest) = match self.driver.store.abilities().answers_at_once {
            true => pages.into_future().await,
            false => self.run(pages.into_future()).await?,
        };
        Ok(page.transpose().map_err(|fault| fault.to_error())?.map(|page| (page, rest)))
    }
}

struct AbortOnDrop<'a>(tokio::task::AbortHandle, &'a Driver);

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        if !self.1.is_forked() {
            self.0.abort();
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.driver.abandon();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Poll;

    use super::*;
    use crate::core::{Acquired, Acquisition, WantedKey};
    use crate::driver::engine::Thread;
    use crate::model::{Terms, Text, Time};
    use crate::store::memory::MemoryStore;
    use crate::store::{Abilities, Contact, Job, Message, ServerId, Servers};
    use crate::{LockService, LockType, MutexElement};

    const HOUR: Duration = Duration::from_secs(3600);

    /// `epoch` is the only reading of the wall clock that a service takes.
    #[test]
    fn wall_clocks_an_hour_apart_have_no_effect() {
        let server = lock_harness::Server::start();
        let [fast, slow] = [(); 2].map(|()| LockService::builder(server.url()).build().unwrap());
        fast.0
            .driver()
            .with_state(Thread::Callers, |state, _| state.epoch = state.epoch + HOUR)
            .unwrap();
        let mutex = MutexElement::new(LockType::new("T"), "a");

        let mut last = 0;
        for (holder, rival) in [(&fast, &slow), (&slow, &fast), (&fast, &slow)] {
            let guard = holder.lock_blocking(&mutex, HOUR).unwrap();
            let refusal = rival.lock_blocking(&mutex, Duration::from_millis(50));
            assert!(matches!(refusal, Err(LockError::Busy { .. })));
            assert!(guard.is_held() && guard.fence() > last);
            last = guard.fence();
        }
    }

    /// Works from the service's thread, until it is told to panic there.
    struct Brittle(MemoryStore, Outlet, AtomicBool);

    impl Store for Brittle {
        fn abilities(&self) -> Abilities {
            Abilities { answers_at_once: false, offers_are_grants: true }
        }

        fn submit(&self, jobs: Vec<Job>, now: Time) -> Vec<Message> {
            assert!(!self.2.load(Ordering::Relaxed), "on purpose");
            self.0.submit(jobs, now)
        }

        fn list(&self, search: KeySearch) -> KeyPages {
            self.0.list(search)
        }
    }

    impl Servers for Brittle {
        fn server_of(&self, _: &str) -> ServerId {
            ServerId::default()
        }

        fn contact(&self, _: ServerId) -> Contact {
            Contact::Answering
        }
    }

    async fn lock(driver: &Driver) -> Result<crate::core::ClaimId, LockError> {
        let terms = Terms { fail_open: true, ..Terms::new(Text::Static("T"), HOUR) };
        let keys = [WantedKey { key: "a".into(), outer: None }].into_iter();
        let mut call = Acquisition::new(keys, terms, HOUR, false);
        let poll = |cx: &mut std::task::Context<'_>| {
            driver.poll(|core, now| call.poll(core, now, cx.waker()))
        };
        let Acquired::Keys(keys, _) = std::future::poll_fn(poll).await?? else { unreachable!() };
        Ok(keys[0].claim)
    }

    #[tokio::test]
    async fn a_panic_anywhere_in_the_service_is_told_to_every_caller_and_holder() {
        let panics: [fn(&Driver, &Brittle); 3] = [
            |driver, _| assert!(driver.with::<()>(|_, _| panic!("in the core")).is_err()),
            |_, store| store.1.spawn(async { panic!("in a task of the store") }),
            |_, store| store.2.store(true, Ordering::Relaxed),
        ];
        for panic in panics {
            let (handle, store) = Handle::start(HOUR, HOUR, |identity, outlet| {
                Arc::new(Brittle(MemoryStore::new(identity.clone()), outlet.clone(), false.into()))
            })
            .unwrap();
            let driver = &handle.driver;
            let claim = lock(driver).await.unwrap();
            let watch = driver.with(|core, _| core.new_watch()).unwrap();
            let holder = std::future::poll_fn(|cx| {
                driver.poll(|core, _| {
                    core.watch(claim, watch, cx.waker());
                    Poll::<()>::Pending
                })
            });
            // Each has a waker of its own, so each must be woken.
            let mut told = futures_util::stream::FuturesUnordered::<
                futures_util::future::LocalBoxFuture<'_, LockError>,
            >::new();
            told.push(Box::pin(async { holder.await.unwrap_err().into() }));
            told.push(Box::pin(async { lock(driver).await.unwrap_err() }));
            let told = async {
                assert!(futures_util::FutureExt::now_or_never(told.next()).is_none());
                panic(driver, &store);
                told.collect::<Vec<_>>().await
            };
            let mut errors = tokio::time::timeout(lock_harness::PATIENCE, told).await.unwrap();
            errors.push(lock(driver).await.unwrap_err());
            assert!(
                errors.iter().all(|error| error.to_string().contains("has failed")),
                "{errors:?}"
            );
        }
    }
}
