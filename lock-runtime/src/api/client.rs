use std::sync::Arc;
use std::time::Duration;

use crate::driver::{Asking, Driver, Handle};
use crate::model::LockError;
use crate::store::{Answer, Step};

pub(super) const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// One client of the store. Services, guards and leases all keep it running.
pub(crate) struct Client {
    pub handle: Handle,
    /// For `Debug` only.
    pub store_name: &'static str,
    pub namespace: String,
    pub fail_open: bool,
    pub defaults: Defaults,
    /// The key that `ping` looks at.
    pub probe: Arc<str>,
}

/// For attributes and types that give none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Defaults {
    pub timeout: Duration,
    pub ttl: Duration,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { timeout: Duration::ZERO, ttl: DEFAULT_TTL }
    }
}

impl Client {
    pub fn is_stopping(&self) -> bool {
        *self.driver().stopping.borrow()
    }

    pub async fn stopping(&self) {
        let _ = self.driver().stopping.subscribe().wait_for(|stopping| *stopping).await;
    }

    /// Waits for at most `io_timeout`.
    pub async fn ask(&self, key: &Arc<str>, step: Step) -> Result<Answer, LockError> {
        let query = self.driver().with(|core, now| core.ask(key, step, now))?;
        Asking::new(self.driver(), query).await
    }

    pub fn driver(&self) -> &Arc<Driver> {
        &self.handle.driver
    }
}
