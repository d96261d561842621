//! From a [`MutexElement`] to a [`LockGuard`].

use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;

use super::client::Client;
use super::coop::cooperate;
use super::guard::OnDrop;
use super::lease::{GrantedKeys, Lease};
use super::{LockGuard, MutexElement, Reservation, reentry};
use crate::core::{Acquired, Acquisition, WantedKey};
use crate::driver::Releasing;
use crate::model::{LockError, Mode, Purpose, Stamp, Terms, Text};
use crate::telemetry::{Success, WaitSpan};

pub(super) async fn acquire(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    cooperate().await;
    acquire_as(client, mutex, timeout, OnDrop::Post).await.map(Found::into_guard)
}

pub(super) fn acquire_blocking(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    block_on(acquire_as(client, mutex, timeout, OnDrop::Wait)).map(Found::into_guard)
}

pub(super) enum Found {
    /// With the stamp under which a value is to be stored.
    Lock(LockGuard, Stamp),
    /// Only for a call that wants one. Its wait is not finished, since the value may be of no use.
    Value(Arc<[u8]>, Option<Box<WaitSpan>>),
}

impl Found {
    pub fn into_guard(self) -> LockGuard {
        match self {
            Self::Lock(guard, _) => guard,
            Self::Value(..) => unreachable!("only a call that remembers reads a value"),
        }
    }

    fn traced(self) -> Self {
        match self {
            Self::Lock(guard, stamp) => Self::Lock(guard.traced(), stamp),
            value => value,
        }
    }
}

pub(super) async fn acquire_as(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
    on_drop: OnDrop,
) -> Result<Found, LockError> {
    let type_name = &mutex.terms().type_name;
    let wait = mutex.observe(&client.namespace, type_name, None);
    let terms = Terms { span: wait.span(), ..mutex.terms_under(client) };
    let result = match Attempt::new(client, mutex, terms, timeout) {
        Ok(attempt) => attempt.run(on_drop, None).await,
        Err(error) => Err(error),
    };
    if let Ok(Found::Value(value, _)) = result {
        return Ok(Found::Value(value, Some(Box::new(wait))));
    }
    // The guard comes first, since a subscriber may panic.
    wait.finish(type_name, result.as_ref().map(|_| Success::Acquired));
    result.map(Found::traced)
}

/// The wait is reported under `label`, and only a hold, which proves the text, under its own type.
pub(super) async fn acquire_reserved(
    client: &Arc<Client>,
    reservation: &Reservation,
    label: &Text,
    action: &str,
) -> Result<LockGuard, LockError> {
    let mutex = reservation.element().fail_open(false);
    let wait = mutex.observe(&client.namespace, label, Some(action));
    let purpose = Purpose::Resume(reservation.0.proof.into());
    let terms = Terms { purpose, span: wait.span(), ..mutex.terms_under(client) };
    let result = match Attempt::new(client, &mutex, terms, Duration::ZERO) {
        Ok(attempt) => attempt.run(OnDrop::GiveBack, Some(reservation)).await,
        Err(error) => Err(error),
    };
    wait.finish(label, result.as_ref().map(|_| Success::Acquired));
    Ok(result?.traced().into_guard())
}

/// A guard for a body that runs without its lock. It keeps nobody out.
pub(super) fn unlocked(client: &Arc<Client>, mutex: &MutexElement) -> LockGuard {
    let (Terms { type_name, mode, ttl, .. }, client) = (mutex.terms_under(client), client.clone());
    let (keys, resumed) = Default::default();
    let hold = GrantedKeys {
        client,
        type_name,
        mode,
        ttl,
        prefix_len: 0,
        fence: 0,
        keys,
        resumed,
        is_unlocked: true,
    };
    LockGuard::new(Lease(Arc::new(hold)), OnDrop::Nothing)
}

/// Gives back its claims if it is dropped half-way. Boxed, to keep every locked future small.
struct Attempt<'a> {
    client: &'a Arc<Client>,
    mutex: &'a MutexElement,
    acquisition: Acquisition,
    decided: bool,
}

impl<'a> Attempt<'a> {
    fn new(
        client: &'a Arc<Client>,
        mutex: &'a MutexElement,
        terms: Terms,
        timeout: Duration,
    ) -> Result<Box<Self>, LockError> {
        let inside_body = reentry::is_inside(client);
        let may_reenter = inside_body && !matches!(terms.purpose, Purpose::Resume(_));
        let wanted = |key: Arc<str>| WantedKey {
            outer: may_reenter.then(|| reentry::claim_on(client, &key)).flatten(),
            key,
        };
        let mut keys = mutex.redis_keys(&client.namespace)?.map(wanted);
        if terms.mode == Mode::Permits(0)
            && let Some(WantedKey { key, .. }) = keys.next()
        {
            return Err(LockError::taken(&key));
        }
        let acquisition = Acquisition::new(keys, terms, timeout, inside_body);
        Ok(Box::new(Self { client, mutex, acquisition, decided: false }))
    }

    async fn run(
        mut self: Box<Self>,
        on_drop: OnDrop,
        resumed: Option<&Reservation>,
    ) -> Result<Found, LockError> {
        let Self { client, mutex, .. } = *self;
        let result = std::future::poll_fn(|cx| {
            client.driver().poll(|core, now| self.acquisition.poll(core, now, cx.waker()))
        })
        .await;
        self.decided = true;
        // All or none: the keys that it did get are free again before the caller hears.
        if !self.acquisition.receipts.is_empty() {
            self.releasing().await;
        }
        let (keys, stamp) = match result?? {
            Acquired::Keys(keys, stamp) => (keys, stamp),
            Acquired::Value(value) => return Ok(Found::Value(value, None)),
        };
        let prefix_len = mutex.prefix_len(&client.namespace);
        let first = keys.iter().find(|held| Some(&held.key[prefix_len..]) == mutex.first_key());
        let (fence, terms) = (first.map_or(0, |held| held.fence), self.acquisition.terms());
        let (type_name, mode, ttl) = (terms.type_name.clone(), terms.mode, terms.ttl);
        let (client, resumed) = (client.clone(), resumed.cloned());
        let hold = GrantedKeys {
            client,
            type_name,
            mode,
            ttl,
            prefix_len,
            fence,
            keys,
            resumed,
            is_unlocked: false,
        };
        Ok(Found::Lock(LockGuard::new(Lease(Arc::new(hold)), on_drop), stamp))
    }

    fn releasing(&mut self) -> Releasing {
        Releasing::new(self.client.driver(), std::mem::take(&mut self.acquisition.receipts))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.decided {
            let _ = self.client.driver().with(|core, now| self.acquisition.retreat(core, 0, now));
            drop(self.releasing());
        }
    }
}
