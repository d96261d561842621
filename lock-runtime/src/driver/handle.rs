//! Starts a service, keeps it running, and runs tasks on its thread.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{self, Runtime};

use super::engine::{Driver, Timing};
use super::state::Broken;
use crate::model::{Identity, LockError};
use crate::store::{Outlet, Store};

/// A subscriber may be blocked for good, and a shutdown waits for this.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);

/// Keeps the service's thread running.
pub(crate) struct Handle {
    pub driver: Arc<Driver>,
    runtime: runtime::Handle,
}

impl Handle {
    /// Starts a service on the store that `open` makes.
    pub fn start<S: Store + 'static>(
        timing: Timing,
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
        let own_runtime = runtime::Builder::new_current_thread().enable_all().build();
        let own_runtime = own_runtime.map_err(|error| failed(&error))?;
        let (runtime, own_runtime) = (own_runtime.handle().clone(), OwnRuntime(Some(own_runtime)));
        let mut opened = None;
        let driver = Arc::<Driver>::new_cyclic(|inbox| {
            let _entered = runtime.enter();
            let store = open(&identity, &Outlet::new(inbox.clone(), runtime.clone()));
            Driver::new(identity.clone(), opened.insert(store).clone(), timing)
        });
        let serving = runtime.spawn(driver.clone().serve());
        let counting = driver.clone();
        runtime.spawn(async move { counting.reporter.count_floods().await });
        #[cfg(feature = "metrics")]
        {
            crate::telemetry::describe_again();
            runtime.spawn(super::sampler::Sampler::run(driver.clone(), identity.client));
        }
        let thread = std::thread::Builder::new().name("business-lock".into());
        thread.spawn(move || own_runtime.run(serving)).map_err(|error| failed(&error))?;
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
        // The caller may be blocking a tokio task, whose budget nothing would refill.
        let mut task = tokio::task::unconstrained(task);
        let outcome = std::future::poll_fn(|cx| match self.driver.is_forked() {
            true => Err(Broken::Forked).into(),
            false => task.poll_unpin(cx).map_err(|_| Broken::Failed),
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
}

/// A runtime that can be dropped anywhere, and that no hung name lookup keeps alive.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn run(self, task: impl Future) {
        self.0.as_ref().map(|runtime| runtime.block_on(task));
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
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
mod tests;
