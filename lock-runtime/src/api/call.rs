//! One call of a function that has the attribute, from its arguments to its lock.

#![allow(missing_docs, reason = "public only for the macro")]

use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;

use super::acquire::{acquire, acquire_blocking};
use super::body::Section;
use super::client::Client;
use super::coop::cooperate;
use super::guard::OnDrop;
use super::once::{Once, Turn, check_sole_user};
use super::{LockGuard, LockService, MutexElement};
use crate::model::LockError;

/// A call's arguments, owned, so that nothing that was borrowed to make them crosses an await.
pub struct Call {
    mutex: MutexElement,
    timeout: Option<Duration>,
    service: Option<LockService>,
    in_background: bool,
}

impl Call {
    pub fn new(mutex: MutexElement, timeout: Option<Duration>) -> Self {
        Self { mutex, timeout, service: LockService::current(), in_background: false }
    }

    pub fn on(mutex: MutexElement, timeout: Option<Duration>, service: &LockService) -> Self {
        Self { mutex, timeout, service: Some(service.clone()), in_background: false }
    }

    #[must_use]
    pub fn released_in_background(self) -> Self {
        Self { in_background: true, ..self }
    }

    pub async fn lock(self) -> Result<LockGuard, LockError> {
        let (client, timeout) = self.client()?;
        acquire(client, &self.mutex, timeout).await.map(|guard| self.prepare(guard))
    }

    pub fn enter(self) -> Result<Section, LockError> {
        let (client, timeout) = self.client()?;
        acquire_blocking(client, &self.mutex, timeout)
            .map(|guard| Section::enter(self.prepare(guard)))
    }

    /// `function` tells it from every other that keeps values.
    pub async fn lock_once<R>(
        self,
        once: Once<R>,
        function: &'static str,
    ) -> Result<Turn<LockGuard, R>, LockError> {
        cooperate().await;
        self.begin_once(once, function, OnDrop::Post).await
    }

    pub fn enter_once<R>(
        self,
        once: Once<R>,
        function: &'static str,
    ) -> Result<Turn<Section, R>, LockError> {
        let turn = self.begin_once(once, function, OnDrop::Wait);
        Ok(match block_on(tokio::task::unconstrained(turn))? {
            Turn::Run(guard, memo) => Turn::Run(Section::enter(guard), memo),
            Turn::Replay(result) => Turn::Replay(result),
        })
    }

    async fn begin_once<R>(
        &self,
        once: Once<R>,
        function: &'static str,
        on_drop: OnDrop,
    ) -> Result<Turn<LockGuard, R>, LockError> {
        let (client, mut timeout) = self.client()?;
        if once.is_cache && self.timeout.is_none() {
            // A filler that has died keeps the key for no longer.
            timeout = self.mutex.terms_under(client).ttl;
        }
        check_sole_user(&self.mutex.terms().type_name, function, once.codec.value_type)
            .map_err(|error| self.mutex.refused(&client.namespace, error))?;
        Ok(match once.begin(client, &self.mutex, timeout, on_drop).await? {
            Turn::Run(guard, mut memo) => {
                memo.guard = self.prepare(memo.guard);
                Turn::Run(self.prepare(guard), memo)
            }
            replay => replay,
        })
    }

    fn client(&self) -> Result<(&Arc<Client>, Duration), LockError> {
        let refused = || self.mutex.refused("", LockError::NotConfigured);
        let client = &self.service.as_ref().ok_or_else(refused)?.0;
        Ok((client, self.timeout.unwrap_or(client.defaults.timeout)))
    }

    fn prepare(&self, mut guard: LockGuard) -> LockGuard {
        if self.in_background {
            guard.release_in_background();
        }
        guard
    }
}
