//! From a [`MutexElement`] to a [`LockGuard`].

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pollster::block_on;

use super::client::Client;
use super::guard::OnDrop;
use super::lease::{Hold, Lease};
use super::{LockGuard, MutexElement, reentry};
use crate::core::{Acquisition, WantedKey};
use crate::driver::Releasing;
use crate::model::{LockError, Terms};
use crate::telemetry::Wait;

pub(super) async fn acquire(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    // A refusal can be immediate, and a task that retries in a loop must not starve the holder.
    tokio::task::coop::consume_budget().await;
    acquire_as(client, mutex, timeout, OnDrop::Post).await
}

pub(super) fn acquire_blocking(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
) -> Result<LockGuard, LockError> {
    block_on(acquire_as(client, mutex, timeout, OnDrop::Wait))
}

pub(super) async fn acquire_as(
    client: &Arc<Client>,
    mutex: &MutexElement,
    timeout: Duration,
    on_drop: OnDrop,
) -> Result<LockGuard, LockError> {
    let type_name = &mutex.terms().type_name;
    let wait = Wait::start(type_name, || mutex.redis_keys(&client.namespace).ok()?.next());
    let result = match Attempt::new(client, mutex, timeout, &wait) {
        Ok(mut attempt) => {
            let result = std::future::poll_fn(|cx| attempt.poll(cx)).await;
            // All or none: the keys that it did get are free again before the caller hears.
            if !attempt.acquisition.receipts.is_empty() {
                Releasing::new(client.driver(), std::mem::take(&mut attempt.acquisition.receipts))
                    .await;
            }
            result
        }
        Err(error) => Err(error),
    };
    // The guard comes first, since a subscriber may panic.
    let result = result.map(|lease| LockGuard::new(lease, on_drop));
    wait.finish(type_name, result.as_ref().err());
    result.map(LockGuard::traced)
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
        timeout: Duration,
        wait: &Wait,
    ) -> Result<Box<Self>, LockError> {
        let inside_body = reentry::is_inside(client);
        let wanted = |key: Arc<str>| WantedKey {
            outer: inside_body.then(|| reentry::claim_on(client, &key)).flatten(),
            key,
        };
        let keys = mutex.redis_keys(&client.namespace)?.map(wanted);
        let terms = Terms { span: wait.span(), ..mutex.terms_under(client) };
        let acquisition = Acquisition::new(keys, terms, timeout, inside_body);
        Ok(Box::new(Self { client, mutex, acquisition, decided: false }))
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<Lease, LockError>> {
        let Self { client, mutex, .. } = *self;
        let result = ready!(
            client.driver().poll(|core, now| { self.acquisition.poll(core, now, cx.waker()) })
        );
        self.decided = true;
        let (keys, prefix_len) = (result??, mutex.prefix_len(&client.namespace));
        let first = keys.iter().find(|held| Some(&held.key[prefix_len..]) == mutex.first_key());
        let fence = first.map_or(0, |held| held.fence);
        let (client, Terms { type_name, mode, ttl, .. }) =
            (client.clone(), mutex.terms_under(client));
        Poll::Ready(Ok(Lease(Arc::new(Hold {
            client,
            type_name,
            mode,
            ttl,
            prefix_len,
            fence,
            keys,
            resumed: None,
        }))))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.decided {
            let driver = self.client.driver();
            let _ = driver.with(|core, now| self.acquisition.retreat(core, 0, now));
            drop(Releasing::new(driver, std::mem::take(&mut self.acquisition.receipts)));
        }
    }
}
