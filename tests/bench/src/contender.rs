//! Each lock, used as its own documentation shows.

use std::sync::LazyLock;
use std::time::Duration;

use lock_runtime::{LockError, LockService, business_lock};
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};

use crate::workload::Network;

const TTL: Duration = Duration::from_secs(30);

static COMPARE_AND_DELETE: LazyLock<redis::Script> = LazyLock::new(|| {
    redis::Script::new(
        "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0",
    )
});

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Contender {
    Ours,
    /// This lock at its last release.
    Released,
    Rslock,
    RslockTuned,
    AsyncRedisLock,
    AsyncRedisLockTuned,
    Bare,
}

impl Contender {
    pub const ALL: [Self; 7] = [
        Self::Ours,
        Self::Released,
        Self::Rslock,
        Self::RslockTuned,
        Self::AsyncRedisLock,
        Self::AsyncRedisLockTuned,
        Self::Bare,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "business_lock",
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

    pub fn runs_on(self, network: Network) -> bool {
        network != Network::Cluster || self.is_business_lock() || self.is_rslock()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Wait,
    TryOnce,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would slow only one contender")]
pub enum Client {
    Ours,
    Rslock(rslock::LockManager),
    AsyncRedisLock(async_redis_lock::Locker, async_redis_lock::Options),
    Bare(MultiplexedConnection),
}

#[business_lock(type = "BENCH", key = name, timeout = timeout)]
async fn ours(name: &str, timeout: Duration, body: impl FnOnce()) -> Result<(), LockError> {
    body();
    Ok(())
}

impl Client {
    pub async fn connect(contender: Contender, url: &str, patience: Patience) -> Self {
        match contender {
            Contender::Ours | Contender::Released => {
                LockService::connect(url).await.unwrap().install().unwrap();
                Self::Ours
            }
            Contender::Rslock | Contender::RslockTuned => {
                let mut manager = match url.strip_prefix("redis+cluster://") {
                    Some(nodes) => rslock::LockManager::new_cluster(
                        nodes.split(',').map(|node| format!("redis://{node}")).collect(),
                    )
                    .unwrap(),
                    None => rslock::LockManager::new(vec![url]),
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
            Contender::Bare => Self::Bare(
                redis::Client::open(url).unwrap().get_multiplexed_async_connection().await.unwrap(),
            ),
        }
    }

    /// Runs `body` under the lock `key`, which is `BENCH:` and a name. False if it was refused.
    pub async fn with_lock(&mut self, key: &str, patience: Patience, body: impl FnOnce()) -> bool {
        match self {
            Self::Ours => {
                let timeout =
                    if patience == Patience::Wait { Duration::MAX } else { Duration::ZERO };
                match ours(&key["BENCH:".len()..], timeout, body).await {
                    Err(LockError::Busy { .. }) => return false,
                    result => result.unwrap(),
                }
            }
            Self::Rslock(manager) => {
                let lock = match patience {
                    Patience::Wait => manager.acquire_no_guard(key.as_bytes(), TTL).await,
                    Patience::TryOnce => manager.lock(key.as_bytes(), TTL).await,
                };
                let Ok(lock) = lock else { return false };
                body();
                manager.unlock(&lock).await;
            }
            Self::AsyncRedisLock(locker, options) => {
                let Ok(lock) = locker.acquire_with_options(options, key).await else {
                    return false;
                };
                body();
                lock.release().await.unwrap();
            }
            Self::Bare(connection) => {
                let (owner, mut set) = (fastrand::u64(..), redis::cmd("SET"));
                set.arg(key).arg(owner).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
                while !set.query_async::<bool>(connection).await.unwrap() {
                    if patience == Patience::TryOnce {
                        return false;
                    }
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                body();
                COMPARE_AND_DELETE
                    .key(key)
                    .arg(owner)
                    .invoke_async::<()>(connection)
                    .await
                    .unwrap();
            }
        }
        true
    }
}
