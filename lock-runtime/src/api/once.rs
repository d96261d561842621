//! Runs a body once, and gives its value to the calls that repeat it.

#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use pollster::block_on;

use super::acquire::acquire_as;
use super::client::Client;
use super::codec::Codec;
use super::element::check_span;
use super::guard::OnDrop;
use super::{LockGuard, LockService, MutexElement, reentry};
use crate::core::Standing;
use crate::model::{LockError, Mode, Plain};
use crate::store::{Answer, MemoStep, Reply, Request, Step};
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
                memo.store(result).await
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
        self.0.handle.ask(request(&self.only_key(mutex)?, MemoStep::Forget)).await.map(drop)
    }
}

fn request(key: &Arc<str>, step: MemoStep) -> Request {
    Request::single(key.clone(), Step::Memo(Box::new(step)))
}

async fn recall(client: &Client, key: &Arc<str>) -> Result<Option<Arc<[u8]>>, LockError> {
    let reply = client.handle.ask(request(key, MemoStep::Recall)).await?;
    Ok(reply.snapshot.and_then(|snapshot| snapshot.remembered))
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
        if client.is_stopping() && !reentry::is_inside(client) {
            return Err(LockError::ShutDown);
        }
        match Box::pin(value_or_lock(client, mutex, key, timeout, on_drop)).await? {
            Found::Value(value) => self.codec.decode(key, &value).map(Turn::Replay),
            Found::Lock(guard) => {
                let memo = Memo { guard: guard.keep(), once: self };
                Ok(Turn::Run(guard, memo))
            }
        }
    }
}

enum Found {
    Value(Arc<[u8]>),
    /// Under the lock there is still no value.
    Lock(LockGuard),
}

async fn value_or_lock(
    client: &Arc<Client>,
    mutex: &MutexElement,
    key: &Arc<str>,
    timeout: Duration,
    on_drop: OnDrop,
) -> Result<Found, LockError> {
    let (began, may_open) = (Instant::now(), mutex.terms_under(client).fail_open);
    match recall(client, key).await {
        Ok(Some(value)) => return Ok(Found::Value(value)),
        Ok(None) => {}
        // The lock knows how to wait through an outage, and when to fail open.
        Err(LockError::Unavailable { .. }) if may_open || began.elapsed() < timeout => {}
        Err(error) => return Err(error),
    }
    let timeout = timeout.saturating_sub(began.elapsed());
    let guard = tokio::select! {
        biased;
        value = client.handle.next_value(key, began) => return Ok(Found::Value(value)),
        guard = acquire_as(client, mutex, timeout, on_drop) => guard?,
    };
    if guard.is_degraded() {
        return Ok(Found::Lock(guard));
    }
    let asked = Instant::now();
    let Some(value) = recall(client, key).await? else { return Ok(Found::Lock(guard)) };
    client.driver().fills.share(key, &value, asked);
    Ok(Found::Value(value))
}

/// Keeps a body's lock until its value is stored.
pub struct Memo<R> {
    pub(super) guard: LockGuard,
    once: Once<R>,
}

impl<R> Memo<R> {
    pub async fn store(mut self, result: R) -> R {
        if let Some(value) = self.once.codec.encode(&result) {
            Box::pin(remember(&self.guard, self.once.span, value)).await;
        }
        // A body that ran to its end keeps its result.
        let _ = self.guard.finish().await;
        result
    }

    pub fn store_blocking(self, result: R) -> R {
        block_on(tokio::task::unconstrained(self.store(result)))
    }
}

async fn remember(guard: &LockGuard, span: Duration, value: Arc<[u8]>) {
    let (client, held) = (&guard.0.client, &guard.0.keys[0]);
    let ticket = client.driver().with(|core, now| {
        (core.standing(held.claim, now) == Standing::Held).then(|| core.ticket_of(held.claim))?
    });
    let Ok(Some(ticket)) = ticket else { return };
    let (asked, step) = (Instant::now(), MemoStep::Remember { ticket, span, value: value.clone() });
    let mut reply =
        client.handle.insist(request(&held.key, step), held.claim, Duration::ZERO).await;
    match &reply {
        Ok(Reply { answers, .. }) if answers[..] == [Answer::Done] => {
            client.driver().fills.share(&held.key, &value, asked);
        }
        // The loss of the lease is reported as any other.
        Ok(_) => {}
        Err(error) => {
            let (key, error) = (held.key.clone(), error.clone());
            let message = "a result may not be remembered, and then its work would be repeated";
            throttled(message, &guard.0.type_name, move |suppressed| {
                tracing::warn!(key = %Plain(&key), %error, suppressed, "{message}");
            });
        }
    }
    while let Some(place) = reply.ok().and_then(|reply| reply.snapshot?.more_after) {
        reply = client.handle.ask(request(&held.key, MemoStep::TellAfter(place))).await;
    }
}
