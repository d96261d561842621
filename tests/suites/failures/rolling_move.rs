//! The steps of docs/from-set-nx.md, beside rslock and a hand-written `SET NX` lock.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::Server;
use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;

const PAGE: &str = include_str!("../../../docs/from-set-nx.md");
const OLD_TTL: Duration = Duration::from_secs(30);

macro_rules! quoted {
    ($($code:tt)*) => {
        const QUOTED: &str = stringify!($($code)*);
        $($code)*
    };
}

quoted! {
    const ORDER: LockType = LockType::new("ORDER").prefix("lock:order:");

    async fn ship(locks: &LockService, id: u64) -> Result<bool, LockError> {
        let order = MutexElement::new(ORDER, id).max_hold(Duration::from_secs(30));
        let Some(guard) = locks.try_lock(&order).await? else { return Ok(false) };
        update_order(id).await;
        guard.unlock().await?;
        Ok(true)
    }

    #[business_lock(type = ORDER, key = id, service = locks, timeout = 5, max_hold = 30, on_lost = "finish")]
    async fn refund(locks: &LockService, id: u64) -> Result<(), LockError> {
        update_order(id).await;
        Ok(())
    }
}

fn block_of_page(language: &str) -> &'static str {
    PAGE.split_once(&format!("```{language}")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_code_here_is_that_of_the_page() {
    let lines = block_of_page("rust").lines().map(|line| line.split("//").next().unwrap());
    let page: String = lines.flat_map(str::split_whitespace).collect();
    assert!(page.ends_with(&QUOTED.split_whitespace().collect::<String>()));
}

/// How often each order was updated. Each test has an order of its own.
static UPDATES: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());

fn updates(id: u64) -> usize {
    UPDATES.lock().unwrap().get(&id).copied().unwrap_or(0)
}

/// Loses an update if two overlap.
async fn update_order(id: u64) {
    let before = updates(id);
    tokio::time::sleep(ms(10)).await;
    UPDATES.lock().unwrap().insert(id, before + 1);
}

#[derive(Clone, Copy)]
enum OldCode {
    Rslock,
    ByHand,
}

enum OldLock {
    Rslock(rslock::Lock),
    ByHand { key: String, value: String },
}

impl OldCode {
    async fn try_lock(self, server: &Server, id: u64) -> Option<OldLock> {
        let key = format!("lock:order:{id}");
        match self {
            Self::Rslock => {
                let mut manager = rslock::LockManager::new(vec![server.url()]);
                manager.set_retry(1, ms(1));
                manager.lock(key.as_str(), OLD_TTL).await.ok().map(OldLock::Rslock)
            }
            Self::ByHand => {
                let (value, ttl) = (fastrand::u64(..).to_string(), OLD_TTL.as_millis().to_string());
                let reply: Option<String> = server.call(&["SET", &key, &value, "NX", "PX", &ttl]);
                reply.map(|_| OldLock::ByHand { key, value })
            }
        }
    }

    async fn lock(self, server: &Server, id: u64) -> OldLock {
        let mut lock = None;
        until("the old code has the lock", async || {
            lock = self.try_lock(server, id).await;
            lock.is_some()
        })
        .await;
        lock.unwrap()
    }
}

impl OldLock {
    async fn unlock(self, server: &Server) {
        match self {
            Self::Rslock(lock) => lock.release().await,
            Self::ByHand { key, value } => {
                server.run(&["EVAL", block_of_page("lua"), "1", &key, &value]);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum NewCode {
    Guard,
    Attribute,
}

impl NewCode {
    async fn update(self, locks: &LockService, id: u64) {
        until("the new code has run", async || match self {
            Self::Guard => ship(locks, id).await.unwrap(),
            Self::Attribute => match refund(locks, id).await {
                Err(LockError::Busy { .. }) => false,
                result => result.map(|()| true).unwrap(),
            },
        })
        .await;
    }
}

/// What a replica runs.
#[derive(Clone, Copy)]
enum Version {
    Old,
    Both,
    Moved,
}

struct Replica {
    old: OldCode,
    new: NewCode,
    locks: LockService,
    version: Version,
}

impl Replica {
    async fn update(&self, server: &Server, id: u64) {
        let old_lock = match self.version {
            Version::Old | Version::Both => Some(self.old.lock(server, id).await),
            Version::Moved => None,
        };
        match self.version {
            Version::Old => update_order(id).await,
            Version::Both | Version::Moved => self.new.update(&self.locks, id).await,
        }
        if let Some(lock) = old_lock {
            lock.unlock(server).await;
        }
    }
}

/// Rolls out each version in turn, with all the replicas contending at every step. Any
/// `namespace` makes the new key differ from the old.
async fn updates_lost(id: u64, namespace: &str, deploys: &[Version]) -> usize {
    const TURNS: usize = 3;
    let (server, mut replicas) = (Server::start(), Vec::new());
    for new in [NewCode::Guard, NewCode::Attribute] {
        for old in [OldCode::Rslock, OldCode::ByHand] {
            let locks = LockService::builder(server.url()).namespace(namespace).connect();
            replicas.push(Replica { old, new, locks: locks.await.unwrap(), version: Version::Old });
        }
    }
    let mut expected = updates(id);
    for &version in deploys {
        for next in 0..replicas.len() {
            replicas[next].version = version;
            join_all(replicas.iter().map(async |replica| {
                for _ in 0..TURNS {
                    replica.update(&server, id).await;
                }
            }))
            .await;
            expected += replicas.len() * TURNS;
        }
    }
    expected - updates(id)
}

#[tokio::test]
async fn a_move_on_the_same_key_and_back_has_no_overlap() {
    assert_eq!(updates_lost(1, "", &[Version::Moved, Version::Old]).await, 0);
}

#[tokio::test]
async fn a_move_to_a_new_key_in_two_deploys_has_no_overlap() {
    assert_eq!(updates_lost(2, "new:", &[Version::Both, Version::Moved]).await, 0);
}

#[tokio::test]
async fn keys_that_differ_overlap() {
    until("an update is lost", async || updates_lost(3, "new:", &[Version::Moved]).await > 0).await;
}

#[tokio::test]
async fn each_refuses_the_other_and_leaves_its_lock_alone() {
    let server = Server::start();
    let (locks, order) = (crate::connect(&server.url()).await, MutexElement::new(ORDER, 4));
    for old in [OldCode::Rslock, OldCode::ByHand] {
        let stale = old.lock(&server, 4).await;
        assert!(!ship(&locks, 4).await.unwrap());
        assert!(locks.inspect(&order).await.unwrap().holders[0].is_foreign());

        server.run(&["PEXPIRE", "lock:order:4", "0"]);
        let guard = locks.lock(&order, NOW).await.unwrap();
        assert!(old.try_lock(&server, 4).await.is_none());
        if let OldLock::Rslock(lock) = &stale {
            assert!(lock.lock_manager.extend(lock, OLD_TTL).await.is_err());
        }
        stale.unlock(&server).await;
        guard.verify().await.unwrap();
        guard.unlock().await.unwrap();
    }
}
