use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use lock_harness::{Cluster, Relay, Sentinels, Server, Twemproxy};
use lock_runtime::{LockService, LockServiceBuilder, MutexElement};

use crate::until;

/// Makes a test on each [`Kind`] of each `async fn(backend)`, and checks that it leaves no key behind.
#[macro_export]
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        $crate::on_every_store!(@store memory Memory $($test)*);
        $crate::on_every_store!(@store standalone Standalone $($test)*);
        $crate::on_every_store!(@store sentinel Sentinel $($test)*);
        $crate::on_every_store!(@store cluster Cluster $($test)*);
        $crate::on_every_store!(@store twemproxy Twemproxy $($test)*);
        $crate::on_every_store!(@store slot_proxy SlotProxy $($test)*);
    };
    (@store $module:ident $kind:ident $($test:ident)*) => {
        mod $module {
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $test() {
                    let backend = $crate::Backend::new($crate::Kind::$kind);
                    $crate::soon(super::$test(&backend)).await;
                    backend.assert_clean().await;
                }
            )*
        }
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Standalone,
    Sentinel,
    Cluster,
    /// Two servers behind a proxy that routes by the first key, and has no RESP3 or pub/sub.
    Twemproxy,
    /// A proxy that answers `CROSSSLOT`, and has no RESP3.
    SlotProxy,
}

struct Deployment {
    url: String,
    primaries: Vec<Server>,
    _others: Vec<Server>,
    twemproxy: Option<Twemproxy>,
    _relay: Option<Relay>,
}

/// A store for one test. Tests that overlap share the servers, each in its own namespace.
pub struct Backend(Store);

enum Store {
    Memory(LockService),
    Redis { deployment: Arc<Deployment>, namespace: String },
}

impl Deployment {
    fn start(kind: Kind) -> Self {
        let (mut twemproxy, mut _relay) = (None, None);
        let (url, primaries, _others) = match kind {
            Kind::Sentinel => {
                let sentinels = Sentinels::start(0);
                (sentinels.url(), sentinels.servers, sentinels.sentinels)
            }
            Kind::Cluster => {
                let cluster = Cluster::start();
                (cluster.url(), cluster.servers, Vec::new())
            }
            Kind::Twemproxy => {
                let servers = vec![Server::start(), Server::start()];
                (twemproxy.insert(Twemproxy::over(&servers)).url(), servers, Vec::new())
            }
            Kind::SlotProxy => {
                let server = Server::start();
                let relay = _relay.insert(Relay::by_slot(server.port()));
                (relay.url(), vec![server], Vec::new())
            }
            Kind::Standalone | Kind::Memory => {
                let server = Server::start();
                (server.url(), vec![server], Vec::new())
            }
        };
        Self { url, primaries, _others, twemproxy, _relay }
    }
}

impl Backend {
    pub fn new(kind: Kind) -> Self {
        static RUNNING: [Mutex<Weak<Deployment>>; 6] = [const { Mutex::new(Weak::new()) }; 6];
        static TESTS: AtomicU32 = AtomicU32::new(0);
        if kind == Kind::Memory {
            return Self(Store::Memory(LockService::in_memory()));
        }
        let mut running = RUNNING[kind as usize].lock().unwrap_or_else(PoisonError::into_inner);
        let deployment = running.upgrade().unwrap_or_else(|| Arc::new(Deployment::start(kind)));
        *running = Arc::downgrade(&deployment);
        let namespace = format!("test{}:", TESTS.fetch_add(1, Ordering::Relaxed));
        Self(Store::Redis { deployment, namespace })
    }

    /// A new client. In memory there is only one.
    pub async fn client(&self) -> LockService {
        match &self.0 {
            Store::Memory(service) => service.clone(),
            Store::Redis { .. } => self.client_with(|builder| builder).await,
        }
    }

    /// A new client with more options. In memory it has a store of its own.
    pub async fn client_with(
        &self,
        options: impl FnOnce(LockServiceBuilder) -> LockServiceBuilder,
    ) -> LockService {
        match &self.0 {
            Store::Memory(_) => options(LockService::builder("memory://")).build().unwrap(),
            Store::Redis { deployment, namespace } => {
                let builder = LockService::builder(&deployment.url).namespace(namespace);
                // Without messages, only a renewal tells a holder that its key is gone.
                let builder = match self.has_messages() {
                    true => builder,
                    false => builder.default_ttl(Duration::from_millis(4500)),
                };
                options(builder.io_timeout(Duration::from_secs(10))).connect().await.unwrap()
            }
        }
    }

    /// Whether a client can be told something without asking.
    pub fn has_messages(&self) -> bool {
        !matches!(&self.0, Store::Redis { deployment, .. } if deployment.twemproxy.is_some())
    }

    pub async fn pair(&self) -> (LockService, LockService) {
        (self.client().await, self.client().await)
    }

    /// The server that has a lock's key, and the key with its namespace. `None` in memory.
    pub fn locate(&self, key: &str) -> Option<(&Server, String)> {
        let Store::Redis { deployment, namespace } = &self.0 else { return None };
        let key = format!("{namespace}{key}");
        if let Some(proxy) = &deployment.twemproxy {
            return Some((proxy.owner(&deployment.primaries, &key), key));
        }
        let serves = |server: &&Server| server.try_call::<bool>(&["EXISTS", &key]).is_ok();
        Some((deployment.primaries.iter().find(serves).unwrap(), key))
    }

    /// Takes a key from all its holders.
    pub async fn revoke(&self, mutex: &MutexElement) {
        let operator = self.client().await;
        for holder in operator.inspect(mutex).await.unwrap().holders {
            assert!(operator.force_release(mutex, &holder).await.unwrap());
        }
    }

    /// Waits until the test has no key left, for much less than a default lease.
    pub async fn assert_clean(&self) {
        let Store::Redis { deployment, namespace } = &self.0 else { return };
        let left = || {
            deployment
                .primaries
                .iter()
                .flat_map(Server::lock_keys)
                .filter(|key| key.starts_with(namespace))
        };
        let clean = tokio::time::timeout(
            Duration::from_secs(15),
            until("no key is left", async || left().count() == 0),
        );
        assert!(clean.await.is_ok(), "keys are left: {:?}", left().collect::<Vec<_>>());
    }
}
