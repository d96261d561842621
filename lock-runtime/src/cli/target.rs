//! The Redis that the options name, and the keys in it.

use std::sync::Arc;
use std::time::Duration;

use super::arguments::{Lock, Options};
use super::exit::{Exit, Failure};
use crate::store::redis::{Primary, RedisStore};
use crate::{LockService, LockType, MutexElement};

/// Longer than a service's: an operator may be far from Redis, and would rather wait than fail.
const IO_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Target {
    pub service: LockService,
    store: Arc<RedisStore>,
    prefix: Option<String>,
}

impl Target {
    pub fn new(options: &Options) -> Result<Self, Failure> {
        let url = options.url.as_deref().filter(|url| !url.is_empty()).ok_or_else(|| {
            Failure::new(Exit::Failed, "no Redis is named: give --url, or set REDIS_URL")
        })?;
        let (service, store) = LockService::builder(url)
            .namespace(options.namespace.clone().unwrap_or_default())
            .io_timeout(IO_TIMEOUT)
            .build_with_store()?;
        Ok(Self { service, store, prefix: options.prefix.clone() })
    }

    pub fn namespace(&self) -> &str {
        &self.service.0.namespace
    }

    pub fn mutex(&self, Lock { lock_type, key }: Lock) -> MutexElement {
        MutexElement::new(self.prefixed(lock_type), key)
    }

    /// What every Redis key of the type starts with.
    pub fn stem(&self, lock_type: LockType) -> String {
        format!("{}{}", self.namespace(), self.prefixed(lock_type).key_prefix().concat())
    }

    fn prefixed(&self, lock_type: LockType) -> LockType {
        self.prefix.iter().fold(lock_type, LockType::with_prefix)
    }

    /// The service knows its primaries only once a request has had its answer.
    pub fn primaries(&self) -> Vec<Primary> {
        self.store.primaries()
    }
}

/// Makes `text` match only itself in a Redis pattern.
pub fn escape_glob(text: &str) -> String {
    let escape = |c| matches!(c, '*' | '?' | '[' | ']' | '\\').then_some('\\');
    text.chars().flat_map(|c| escape(c).into_iter().chain([c])).collect()
}
