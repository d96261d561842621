//! Runs a body once, and gives its value to the calls that repeat it.

#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use pollster::block_on;

use super::acquire::{Found, acquire_as, unlocked};
use super::client::Client;
use super::codec::{Codec, Encoded, Miss};
use super::element::check_span;
use super::fingerprint::Fingerprint;
use super::guard::OnDrop;
use super::{LockGuard, LockService, MutexElement};
#[cfg(feature = "serde")]
use super::{
    body::{Guarded, OnLost},
    finish::on_cancel_finish,
};
use crate::driver::Asking;
use crate::model::{BusyReason, LockError, Mode, Plain, Purpose, Stamp, Text};
use crate::store::{Answer, Step, ValueStep};
use crate::telemetry::{Success, count_unstored, throttled};

/// It names no value yet, so the store first says which it has.
const FORGET: Step = Step::Value(ValueStep::Forget(Stamp(0)));

impl LockService {
    /// Runs `body` under a lock unless it has succeeded in the last `remember`, and then gives a
    /// copy of what it gave. This is the attribute's `remember`, where it is described in full.
    ///
    /// Whatever changes the answer must be in the key or the [fingerprint](MutexElement::fingerprint).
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
    ///     let receipt = locks.once(&event, wait, day, |_| async move { Ok::<_, LockError>(attempt) });
    ///     assert_eq!(receipt.await?, 1);
    /// }
    /// # Ok::<(), LockError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run), and the body's. [`LockError::NotReplayable`] if the body has
    /// succeeded but its value could not be kept, [`LockError::Mismatch`] if it was for another
    /// [fingerprint](MutexElement::fingerprint), and [`LockError::Config`] unless `mutex` is one
    /// exclusive key.
    ///
    /// # Cancel safety
    ///
    /// A body that has started runs to its end, even if this future is dropped or the lease is lost.
    /// [`shutdown`](Self::shutdown) waits for it.
    #[cfg(feature = "serde")]
    pub async fn once<T, E, F>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        remember: Duration,
        body: impl FnOnce(super::Lease) -> F,
    ) -> Result<T, E>
    where
        T: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
        E: From<LockError> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        match Codec::new().remember(remember).begin(&self.0, mutex, timeout, OnDrop::Post).await? {
            Turn::Replay(result) => result,
            Turn::Run(guard, memo) => {
                on_cancel_finish(memo.store_from(Guarded::call(guard, OnLost::Finish, body))).await
            }
        }
    }

    /// As [`once`](Self::once), for work that is safe to repeat, so its body is dropped with this
    /// future. This is the attribute's `cache`, where it is described in full.
    ///
    /// Needs the feature `serde`.
    ///
    /// # Errors
    ///
    /// The body's, and those for a mistake in `mutex`. Where `once` would fail for the store's sake,
    /// or for a value that cannot be kept, the body runs without the lock.
    #[cfg(feature = "serde")]
    pub async fn cached<T, E, F>(
        &self,
        mutex: &MutexElement,
        timeout: Duration,
        span: Duration,
        body: impl FnOnce(super::Lease) -> F,
    ) -> Result<T, E>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
        E: From<LockError>,
        F: Future<Output = Result<T, E>>,
    {
        match Codec::new().cache(span).begin(&self.0, mutex, timeout, OnDrop::Post).await? {
            Turn::Replay(result) => result,
            Turn::Run(guard, memo) => {
                memo.store_from(Guarded::call(guard, OnLost::Finish, body)).await
            }
        }
    }

    /// Deletes the value that is remembered for a key, if there is one, so that the next call runs.
    ///
    /// It also discards the value of a `cache` that is being filled. A body with `remember` that is
    /// running now still stores its own.
    ///
    /// # Errors
    ///
    /// Those of [`inspect`](Self::inspect).
    pub async fn forget(&self, mutex: &MutexElement) -> Result<(), LockError> {
        let forget =
            async { self.0.ask(&self.only_key(mutex)?, FORGET).await.map(|_| Success::Changed) };
        self.observed(mutex, &mutex.terms().type_name, "forget", forget).await.map(drop)
    }

    /// The size of the value that is remembered for a key.
    #[cfg(feature = "cli")]
    pub(crate) async fn remembered_bytes(
        &self,
        mutex: &MutexElement,
    ) -> Result<Option<usize>, LockError> {
        Ok(match self.0.ask(&self.only_key(mutex)?, crate::core::RECALL).await? {
            Answer::Value(value) => Some(value.len()),
            _ => None,
        })
    }
}

/// Refuses all but the first function, and type of value, that keeps values under a lock type.
pub(super) fn check_sole_user(
    name: &str,
    function: &'static str,
    value_type: &'static str,
) -> Result<(), LockError> {
    static USERS: RwLock<BTreeMap<String, (&str, &str)>> = RwLock::new(BTreeMap::new());
    let known = USERS.read().unwrap_or_else(PoisonError::into_inner).get(name).copied();
    let (first, first_type) = known.unwrap_or_else(|| {
        *USERS
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(name.into())
            .or_insert((function, value_type))
    });
    let users = match (first == function, first_type == value_type) {
        (true, true) => return Ok(()),
        (true, false) => format!("{function} for {first_type} and for {value_type}"),
        (false, _) => format!("{first} and {function}"),
    };
    Err(LockError::config(format!(
        "{users} both `remember` or `cache` under the type {name}, so each would get the other's \
         answers; give one of them a type of its own"
    )))
}

/// How a call's result is kept.
pub struct Once<R> {
    span: Duration,
    pub(super) codec: Codec<R>,
    pub(super) is_cache: bool,
}

impl<R> Codec<R> {
    pub fn remember(self, span: Duration) -> Once<R> {
        Once { span, codec: self, is_cache: false }
    }

    pub fn cache(self, span: Duration) -> Once<R> {
        Once { span, codec: self, is_cache: true }
    }
}

pub enum Turn<G, R> {
    Run(G, Memo<R>),
    Replay(R),
}

impl<R> Once<R> {
    fn key_of(&self, client: &Client, mutex: &MutexElement) -> Result<Arc<str>, LockError> {
        let name = if self.is_cache { "cache" } else { "remember" };
        let mut keys = mutex.redis_keys(&client.namespace)?;
        let (1, Some(key), Mode::Exclusive) = (keys.len(), keys.next(), mutex.terms().mode) else {
            return Err(LockError::config(format!("`{name}` needs one exclusive key")));
        };
        check_span(name, self.span).map(|()| key)
    }

    pub(super) async fn begin(
        self,
        client: &Arc<Client>,
        mutex: &MutexElement,
        timeout: Duration,
        on_drop: OnDrop,
    ) -> Result<Turn<LockGuard, R>, LockError> {
        let refused = |error| mutex.refused(&client.namespace, error);
        let key = &self.key_of(client, mutex).map_err(refused)?;
        let (clock, mut has_forgotten) = (|| client.driver().with(|_, now| now), false);
        let deadline = clock().map_err(|broken| refused(broken.into()))? + timeout;
        let mutex = match self.is_cache {
            // A degraded claim would still take turns with the service's other callers.
            true => mutex.clone().with_purpose(Purpose::Cache).fail_open(false),
            false => mutex.clone().with_purpose(Purpose::Once),
        };
        let (type_name, fingerprint) = (&mutex.terms().type_name, mutex.given_fingerprint());
        let (guard, stamp) = loop {
            let timeout = if has_forgotten { deadline - clock()? } else { timeout };
            let (value, wait) = match Box::pin(acquire_as(client, &mutex, timeout, on_drop)).await {
                Ok(Found::Lock(guard, stamp)) => break (guard, stamp),
                Ok(Found::Value(value, wait)) => (value, wait),
                Err(error) if self.is_cache && is_the_caches_fault(&error) => {
                    if !matches!(error, LockError::Busy { .. }) {
                        warn(
                            "a cache cannot be used, so its work runs without a lock",
                            type_name,
                            key,
                            error,
                        );
                    }
                    break (unlocked(client, &mutex), Stamp::default());
                }
                Err(error) => return Err(error),
            };
            let is_stale = {
                let decoded = self.codec.decode(&value, fingerprint);
                let is_stale = matches!(decoded, Err(Miss::Stale(_)));
                let result = decoded.map_err(|miss| miss.into_error(key));
                if let Some(wait) = wait {
                    wait.finish(type_name, result.as_ref().map(|_| Success::Replayed));
                }
                if !(self.is_cache && matches!(result, Err(LockError::NotReplayable { .. }))) {
                    return result.map(Turn::Replay);
                }
                is_stale
            };
            let may_refill = is_stale && !std::mem::replace(&mut has_forgotten, true);
            if !may_refill || client.ask(key, FORGET).await.is_err() {
                break (unlocked(client, &mutex), Stamp::default());
            }
        };
        let memo = Memo { guard: guard.keep(), once: self, stamp, fingerprint };
        Ok(Turn::Run(guard, memo))
    }
}

/// As against a mistake of the caller's, or a limit that it has set.
fn is_the_caches_fault(error: &LockError) -> bool {
    match error {
        LockError::Busy { reason, .. } => *reason != BusyReason::TooManyWaiters,
        LockError::Unavailable { .. }
        | LockError::Denied { .. }
        | LockError::WouldDeadlock { .. }
        | LockError::ShutDown => true,
        _ => false,
    }
}

/// Keeps a body's lock until its value is stored.
pub struct Memo<R> {
    pub(super) guard: LockGuard,
    once: Once<R>,
    stamp: Stamp,
    fingerprint: Option<Fingerprint>,
}

impl<R> Memo<R> {
    /// Stores `result` unless a lock below this one has made it up for a `refusal`.
    pub async fn store(mut self, result: R, refusal: &Refusal) -> R {
        if let Some(held) = self.guard.0.keys.first().filter(|_| !refusal.is_set())
            && let Some(Encoded { bytes, flaw }) = self.once.codec.encode(&result, self.fingerprint)
        {
            let stored = remember(&self.guard, (self.stamp, self.once.span, bytes)).await;
            let failure = match (flaw, stored) {
                (_, Err(error)) => Some((
                    "a result may not be remembered, and then its work would be repeated",
                    error.to_string(),
                )),
                (flaw, Ok(())) => {
                    flaw.map(|flaw| ("a result cannot be kept for later calls", flaw))
                }
            };
            if let Some((message, error)) = failure {
                count_unstored(&self.guard.0.type_name);
                warn(message, &self.guard.0.type_name, &held.key, error);
            }
        }
        // A body that ran to its end keeps its result.
        let _ = self.guard.finish().await;
        result
    }

    pub fn store_blocking(self, result: R, refusal: &Refusal) -> R {
        block_on(self.store(result, refusal))
    }
}

#[cfg(feature = "serde")]
impl<T, E: From<LockError>> Memo<Result<T, E>> {
    async fn store_from(self, body: Guarded<impl Future<Output = Result<T, E>>>) -> Result<T, E> {
        let result = body.await?;
        self.store(result, &Refusal::default()).await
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

async fn remember(guard: &LockGuard, value: (Stamp, Duration, Arc<[u8]>)) -> Result<(), LockError> {
    let (driver, held) = (guard.0.client.driver(), &guard.0.keys[0]);
    let not_held = || LockError::unavailable("the lease is lost or degraded");
    let query = driver.with(|core, now| core.remember(&held.key, held.claim, value, now))?;
    match Asking::new(driver, query.ok_or_else(not_held)?).await? {
        Answer::Gone => Err(not_held()),
        _ => Ok(()),
    }
}

fn warn(message: &'static str, type_name: &Text, key: &Arc<str>, error: impl ToString) {
    let (lock_type, key, error) = (type_name.clone(), key.clone(), error.to_string());
    throttled(message, type_name, move |suppressed| {
        tracing::warn!(lock_type = &*lock_type, key = %Plain(&key), error = %Plain(&error), suppressed, "{message}");
    });
}
