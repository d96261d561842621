//! The Redis that the options name, and the keys in it.

use std::sync::Arc;
use std::time::Duration;

use super::arguments::{Lock, Options};
use super::exit::{Exit, Failure};
use crate::store::redis::{Primary, RedisStore};
use crate::{LockService, LockType, MutexElement};

/// Longer than a service's: an operator may be far from Redis, and would rather wait than fail.
const IO_TIMEOUT: Duration = Duration::from_secs(3);

/// What a command does to locks. Only one that holds a lock minds a server that may evict.
#[derive(Clone, Copy)]
pub enum Effect {
    /// It writes no epoch, and so begins no grace.
    None,
    /// It waits out a grace, in which a holder may still take its lock back.
    Repairs,
    /// It is refused wherever a service would be.
    #[cfg(unix)]
    Holds,
}

pub struct Target {
    pub service: LockService,
    store: Arc<RedisStore>,
    options: Options,
}

impl Target {
    pub fn new(options: &Options, effect: Effect) -> Result<Self, Failure> {
        let url = options.url.as_deref().filter(|url| !url.is_empty()).ok_or_else(|| {
            Failure::new(Exit::Failed, "no Redis is named: give --url, or set REDIS_URL")
        })?;
        let builder = LockService::builder(url)
            .namespace(options.namespace.as_deref().unwrap_or_default())
            .io_timeout(IO_TIMEOUT);
        let builder = match effect {
            Effect::None => builder.recovery_grace(Duration::ZERO).allow_eviction(true),
            Effect::Repairs => builder.allow_eviction(true),
            #[cfg(unix)]
            Effect::Holds => builder,
        };
        let (service, store) = builder.build_with_store()?;
        Ok(Self { service, store, options: options.clone() })
    }

    pub fn in_namespace(&self, namespace: &str) -> Result<Self, Failure> {
        let mut options = self.options.clone();
        options.namespace = Some(namespace.into());
        Self::new(&options, Effect::None)
    }

    pub fn namespace(&self) -> &str {
        self.options.namespace.as_deref().unwrap_or_default()
    }

    pub fn mutex(&self, Lock { lock_type, key }: Lock) -> MutexElement {
        MutexElement::new(self.prefixed(lock_type), key)
    }

    /// What the Redis key of every lock of the type, or of any type, starts with.
    pub fn stem(&self, lock_type: Option<&LockType>) -> String {
        let prefix = lock_type.map(|it| it.key_prefix().concat()).or(self.options.prefix.clone());
        self.namespace().to_owned() + &prefix.unwrap_or_default()
    }

    pub fn prefixed(&self, lock_type: LockType) -> LockType {
        self.options.prefix.iter().fold(lock_type, LockType::with_prefix)
    }

    /// The service knows its primaries only once a request has had its answer.
    pub fn primaries(&self) -> Vec<Primary> {
        self.store.primaries()
    }
}
