//! Runs a body once, and gives its value to the calls that repeat it.

#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use pollster::block_on;

use super::acquire::{Found, acquire_as};
use super::client::Client;
use super::codec::Codec;
use super::element::check_span;
use super::guard::OnDrop;
use super::{LockGuard, LockService, MutexElement};
use crate::driver::Asking;
use crate::model::{LockError, Mode, Plain, Stamp};
use crate::store::{Step, ValueStep};
use crate::telemetry::throttled;

impl LockService {
    /// Runs `body` under a lock unless it has succeeded in the last `remember`, and then gives a
    /// copy of what it gave. This is the attribute's `remember`, where it is described in full.
    ///
    /// Needs the feature `serde`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
    /// # pollster::block_on(async {
    /// # let locks = LockService::in_memory();
    /// let event = MutexElement::new(LockType::new("WEBHOOK"), "evt_17");
    /// let (wait, day) = (Duration::from_secs(10), Duration::from_secs(24 * 3600));
    /// for attempt in 1..=3 {
    ///     let receipt = locks.once(&event, wait, day, |_| async { Ok::<_, LockError>(attempt) });
    ///     assert_eq!(receipt.await?, 1);
    /// }
    /// # Ok::<(), LockError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run), and the body's. [`LockError::NotReplayable`] if the body has
    /// succeeded but its value could not be kept, and [`LockError::Config`] unless `mutex` is one
    /// exclusive key.
    #[cfg(feature = "serde")]
    pub async fn once<T, E, F>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        remember: Duration,
        body: impl FnOnce(super::Lease) -> F,
    ) -> Result<T, E>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
        E: From<LockError>,
        F: Future<Output = Result<T, E>>,
    {
        use super::body::{Guarded, OnLost};

        let once = Once { span: remember, codec: Codec::new() };
        match once.begin(&self.0, mutex, timeout, OnDrop::Post).await? {
            Turn::Replay(result) => result,
            Turn::Run(guard, memo) => {
                let result = Guarded::call(guard, OnLost::Abort, body).await?;
                memo.store(result, &Refusal::default()).await
            }
        }
    }

    /// Deletes the value that is remembered for a key, if there is one, so that the next call runs.
    /// A body that is running now still stores its own, and so may one whose value has met an
    /// outage. Both hold the key until then, so to be sure, call this while holding it.
    ///
    /// # Errors
    ///
    /// Those of [`inspect`](Self::inspect).
    pub async fn forget(&self, mutex: &MutexElement) -> Result<(), LockError> {
        let forget = Step::Value(ValueStep::Forget(Stamp::default()));
        self.0.ask(&self.only_key(mutex)?, forget).await.map(drop)
    }
}

/// Refuses every function but the first that remembers under a type.
pub(super) fn check_sole_user(name: &str, function: &'static str) -> Result<(), LockError> {
    static USERS: RwLock<BTreeMap<String, &str>> = RwLock::new(BTreeMap::new());
    let known = USERS.read().unwrap_or_else(PoisonError::into_inner).get(name).copied();
    let first = known.unwrap_or_else(|| {
        USERS.write().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_insert(function)
    });
    if first == function {
        return Ok(());
    }
    Err(LockError::config(format!(
        "{first} and {function} both `remember` under the type {name}, so each would get the \
         other's answers; give one of them a type of its own"
    )))
}

/// How a call's result is remembered.
pub(super) struct Once<R> {
    pub span: Duration,
    pub codec: Codec<R>,
}

pub enum Turn<G, R> {
    Run(G, Memo<R>),
    Replay(R),
}

impl<R> Once<R> {
    pub async fn begin(
        self,
        client: &Arc<Client>,
        mutex: &MutexElement,
        timeout: Duration,
        on_drop: OnDrop,
    ) -> Result<Turn<LockGuard, R>, LockError> {
        let keys: Vec<_> = mutex.redis_keys(&client.namespace)?.collect();
        let ([key], Mode::Exclusive) = (&keys[..], mutex.terms().mode) else {
            return Err(LockError::config("`remember` needs one exclusive key"));
        };
        check_span("remember", self.span)?;
        match Box::pin(acquire_as(client, &mutex.clone().for_once(), timeout, on_drop)).await? {
            Found::Value(value) => self.codec.decode(key, &value).map(Turn::Replay),
            Found::Lock(guard, stamp) => {
                let memo = Memo { guard: guard.keep(), once: self, stamp };
                Ok(Turn::Run(guard, memo))
            }
        }
    }
}

/// Keeps a body's lock until its value is stored.
pub struct Memo<R> {
    pub(super) guard: LockGuard,
    once: Once<R>,
    stamp: Stamp,
}

impl<R> Memo<R> {
    /// Stores `result` unless a lock below this one has made it up for a `refusal`.
    pub async fn store(mut self, result: R, refusal: &Refusal) -> R {
        if let Some(value) = (!refusal.is_set()).then(|| self.once.codec.encode(&result)).flatten()
        {
            remember(&self.guard, (self.stamp, self.once.span, value)).await;
        }
        // A body that ran to its end keeps its result.
        let _ = self.guard.finish().await;
        result
    }

    pub fn store_blocking(self, result: R, refusal: &Refusal) -> R {
        block_on(self.store(result, refusal))
    }
}

/// Set when one of a function's stacked locks gives an error, so that its body has not run to its end.
#[derive(Default)]
pub struct Refusal(AtomicBool);

impl Refusal {
    pub fn note(&self, error: LockError) -> LockError {
        self.0.store(true, Ordering::Relaxed);
        error
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The loss of the lease is reported as any other.
async fn remember(guard: &LockGuard, value: (Stamp, Duration, Arc<[u8]>)) {
    let (driver, held) = (guard.0.client.driver(), &guard.0.keys[0]);
    let Ok(Some(query)) = driver.with(|core, now| core.remember(&held.key, held.claim, value, now))
    else {
        return;
    };
    if let Err(error) = Asking::new(driver, query).await {
        let (key, message) = (
            held.key.clone(),
            "a result may not be remembered, and then its work would be repeated",
        );
        throttled(message, &guard.0.type_name, move |suppressed| {
            tracing::warn!(key = %Plain(&key), %error, suppressed, "{message}");
        });
    }
}
