//! Each lock, used as its own documentation shows.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use lock_runtime::{LockError, LockService, business_lock};
use redis::IntoConnectionInfo;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use serde::{Deserialize, Serialize};

use crate::workload::{Network, Pattern, Workload};

const TTL: Duration = Duration::from_secs(30);

/// The `timeout` of the README's examples.
const TIMEOUT: Duration = Duration::from_secs(5);

static COMPARE_AND_DELETE: LazyLock<redis::Script> = LazyLock::new(|| {
    redis::Script::new(
        "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0",
    )
});

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Contender {
    Ours,
    /// This lock with `release = "background"`.
    Background,
    /// This lock at its last release.
    Released,
    Rslock,
    RslockTuned,
    AsyncRedisLock,
    AsyncRedisLockTuned,
    Bare,
    /// The limit for tasks of one process.
    Mutex,
}

impl Contender {
    pub const ALL: [Self; 9] = [
        Self::Ours,
        Self::Background,
        Self::Released,
        Self::Rslock,
        Self::RslockTuned,
        Self::AsyncRedisLock,
        Self::AsyncRedisLockTuned,
        Self::Bare,
        Self::Mutex,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "business_lock",
            Self::Background => "business_lock, background",
            Self::Mutex => "tokio::sync::Mutex",
            Self::Released => "business_lock, released",
            Self::Rslock => "rslock",
            Self::RslockTuned => "rslock, tuned",
            Self::AsyncRedisLock => "async-redis-lock",
            Self::AsyncRedisLockTuned => "async-redis-lock, tuned",
            Self::Bare => "bare SET NX PX",
        }
    }

    pub fn is_business_lock(self) -> bool {
        matches!(self, Self::Ours | Self::Released)
    }

    pub fn is_rslock(self) -> bool {
        matches!(self, Self::Rslock | Self::RslockTuned)
    }

    pub fn runs(self, workload: &Workload) -> bool {
        match self {
            Self::Background => workload.pattern == Pattern::KeyEach && workload.tasks == 1,
            Self::Mutex => {
                matches!(workload.pattern, Pattern::OneKey(_)) && workload.processes == 1
            }
            Self::AsyncRedisLock | Self::AsyncRedisLockTuned => {
                workload.network != Network::Cluster
                    && !matches!(workload.pattern, Pattern::Arrivals { .. })
            }
            _ => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Wait,
    /// This lock gives up after [`TIMEOUT`], and rslock once it is out of tries.
    Limited,
    TryOnce,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would slow only one contender")]
pub enum Client {
    Ours,
    Background(LockService),
    Rslock(rslock::LockManager),
    AsyncRedisLock(async_redis_lock::Locker, async_redis_lock::Options),
    Bare(MultiplexedConnection),
    BareOnCluster(ClusterConnection),
    Mutex(Arc<tokio::sync::Mutex<()>>),
}

#[business_lock(type = "BENCH", key = name, timeout = timeout)]
async fn ours(
    name: &str,
    timeout: Duration,
    body: impl Future<Output = ()>,
) -> Result<(), LockError> {
    body.await;
    Ok(())
}

#[business_lock(type = "BENCH", key = name, timeout = Duration::MAX, release = "background")]
async fn in_background(name: &str, body: impl Future<Output = ()>) -> Result<(), LockError> {
    body.await;
    Ok(())
}

/// The least that a lock in Redis can do: two round trips.
async fn bare(
    connection: &mut impl ConnectionLike,
    key: &str,
    patience: Patience,
    body: impl Future<Output = ()>,
) -> bool {
    let (owner, mut set) = (fastrand::u64(..), redis::cmd("SET"));
    set.arg(key).arg(owner).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
    while !set.query_async::<bool>(connection).await.unwrap() {
        if patience == Patience::TryOnce {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    body.await;
    COMPARE_AND_DELETE.key(key).arg(owner).invoke_async::<()>(connection).await.unwrap();
    true
}

fn cluster_nodes(url: &str) -> Option<Vec<String>> {
    let nodes = url.strip_prefix("redis+cluster://")?.split(',');
    Some(nodes.map(|node| format!("redis://{node}")).collect())
}

/// The `redis` crate leaves Nagle's algorithm on, which holds a request back behind an earlier one.
fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn single(url: &str, tcp: TcpSettings) -> redis::Client {
    redis::Client::open(url.into_connection_info().unwrap().set_tcp_settings(tcp)).unwrap()
}

fn cluster(nodes: Vec<String>, tcp: TcpSettings) -> ClusterClient {
    ClusterClient::builder(nodes).tcp_settings(tcp).build().unwrap()
}

impl Client {
    pub async fn connect(contender: Contender, url: &str, patience: Patience) -> Self {
        match contender {
            Contender::Ours | Contender::Background | Contender::Released => {
                let service = LockService::connect(url).await.unwrap();
                service.clone().install().unwrap();
                if contender == Contender::Background {
                    Self::Background(service)
                } else {
                    Self::Ours
                }
            }
            Contender::Rslock | Contender::RslockTuned => {
                let is_tuned = contender == Contender::RslockTuned;
                let tcp = if is_tuned { no_delay() } else { TcpSettings::default() };
                let mut manager = match cluster_nodes(url) {
                    Some(nodes) => rslock::LockManager::from_cluster_client(cluster(nodes, tcp)),
                    None => rslock::LockManager::from_clients(vec![single(url, tcp)]),
                };
                match (contender, patience) {
                    (_, Patience::TryOnce) => manager.set_retry(1, Duration::from_millis(2)),
                    (Contender::RslockTuned, _) => {
                        manager.set_retry(u32::MAX, Duration::from_millis(2))
                    }
                    _ => {}
                }
                Self::Rslock(manager)
            }
            Contender::AsyncRedisLock | Contender::AsyncRedisLockTuned => {
                let mut options = async_redis_lock::Options::new()
                    .timeout((patience == Patience::TryOnce).then_some(Duration::ZERO));
                if contender == Contender::AsyncRedisLockTuned {
                    options = options.retry(Duration::from_millis(1));
                }
                Self::AsyncRedisLock(
                    async_redis_lock::Locker::from_redis_url(url).await.unwrap(),
                    options,
                )
            }
            Contender::Mutex => Self::Mutex(Arc::default()),
            Contender::Bare => match cluster_nodes(url) {
                Some(nodes) => Self::BareOnCluster(
                    cluster(nodes, no_delay()).get_async_connection().await.unwrap(),
                ),
                None => Self::Bare(
                    single(url, no_delay()).get_multiplexed_async_connection().await.unwrap(),
                ),
            },
        }
    }

    /// The process is killed after this, so its last release must have gone out.
    pub async fn finish(self) {
        if let Self::Background(service) = self {
            service.shutdown().await;
        }
    }

    /// Runs `body` under the lock `key`, which is `BENCH:` and a name. False if it was refused.
    pub async fn with_lock(
        &mut self,
        key: &str,
        patience: Patience,
        body: impl Future<Output = ()>,
    ) -> bool {
        match self {
            Self::Ours => {
                let timeout = match patience {
                    Patience::Wait => Duration::MAX,
                    Patience::Limited => TIMEOUT,
                    Patience::TryOnce => Duration::ZERO,
                };
                match ours(&key["BENCH:".len()..], timeout, body).await {
                    Err(LockError::Busy { .. }) => return false,
                    Err(_) if patience == Patience::Limited => return false,
                    result => result.unwrap(),
                }
            }
            Self::Background(_) => in_background(&key["BENCH:".len()..], body).await.unwrap(),
            Self::Rslock(manager) => {
                let lock = match patience {
                    Patience::Wait => manager.acquire_no_guard(key.as_bytes(), TTL).await,
                    Patience::Limited | Patience::TryOnce => {
                        manager.lock(key.as_bytes(), TTL).await
                    }
                };
                let Ok(lock) = lock else { return false };
                body.await;
                manager.unlock(&lock).await;
            }
            Self::AsyncRedisLock(locker, options) => {
                let Ok(lock) = locker.acquire_with_options(options, key).await else {
                    return false;
                };
                body.await;
                lock.release().await.unwrap();
            }
            Self::Bare(connection) => return bare(connection, key, patience, body).await,
            Self::BareOnCluster(connection) => return bare(connection, key, patience, body).await,
            Self::Mutex(mutex) => {
                let _guard = mutex.lock().await;
                body.await;
            }
        }
        true
    }
}
