use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_runtime::{BusyReason, LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use tokio::time::sleep;

on_every_store!(
    a_refusal_names_the_holder,
    busy_comes_no_sooner_than_the_timeout,
    a_free_key_is_granted_however_short_the_timeout,
    the_unlock_follows_a_slow_commit,
    tokens_rise_from_holder_to_holder,
    one_of_many_simultaneous_tries_wins,
    any_text_is_a_key_of_its_own,
    bad_keys_and_options_run_nothing,
    threads_need_no_runtime,
);

async fn a_refusal_names_the_holder(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let _guard = ours.lock(&key("a").desc("password\nreset"), NOW).await.unwrap();
    for caller in [&ours, &theirs] {
        let error = caller.lock(&key("a"), NOW).await.unwrap_err();
        let LockError::Busy { key, reason: BusyReason::Held, holder: Some(holder), .. } = &error
        else {
            panic!("{error}")
        };
        assert!(key.ends_with("T:a"));
        assert_eq!(
            (holder.description(), holder.pid()),
            ("password\nreset", Some(std::process::id()))
        );
        assert!(error.to_string().contains(r#"T:a is busy: held by "password\nreset""#), "{error}");
    }
    theirs.lock(&key("b"), NOW).await.unwrap().unlock().await.unwrap();
}

async fn busy_comes_no_sooner_than_the_timeout(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let _guard = ours.lock(&key("a"), NOW).await.unwrap();
    for caller in [&ours, &theirs] {
        let began = Instant::now();
        assert_error!(caller.lock(&key("a"), ms(200)).await, Busy, "timed out");
        assert!(began.elapsed() >= ms(200));
    }
}

async fn a_free_key_is_granted_however_short_the_timeout(backend: &Backend) {
    let locks = backend.client().await;
    for timeout in [Duration::from_nanos(1), Duration::from_micros(50), Duration::MAX] {
        locks.lock(&key("a"), timeout).await.unwrap().unlock().await.unwrap();
    }
}

struct Account {
    locks: LockService,
    total: Arc<AtomicU32>,
}

impl Account {
    async fn add_unlocked(&self) {
        let read = self.total.load(SeqCst);
        sleep(ms(2)).await;
        self.total.store(read + 1, SeqCst);
    }

    #[business_lock(type = "T", key = "total", timeout = 60, service = self.locks)]
    async fn add(&self) -> Result<(), LockError> {
        self.add_unlocked().await;
        Ok(())
    }
}

#[async_trait::async_trait]
trait Ledger {
    async fn add_boxed(&self) -> Result<(), LockError>;
}

#[async_trait::async_trait]
impl Ledger for Account {
    #[business_lock(type = "T", key = "total", timeout = 60, service = self.locks)]
    async fn add_boxed(&self) -> Result<(), LockError> {
        self.add_unlocked().await;
        Ok(())
    }
}

async fn the_unlock_follows_a_slow_commit(backend: &Backend) {
    let total = Arc::new(AtomicU32::new(0));
    let accounts =
        <[_; 2]>::from(backend.pair().await).map(|locks| Account { locks, total: total.clone() });
    let fifty = || accounts.iter().cycle().take(50);

    join_all(fifty().map(Account::add)).await;
    assert_eq!(total.swap(0, SeqCst), 50);
    join_all(fifty().map(Account::add_boxed)).await;
    assert_eq!(total.swap(0, SeqCst), 50);
    join_all(fifty().map(Account::add_unlocked)).await;
    assert!(total.load(SeqCst) < 50, "the test cannot tell a lock from none");
}

async fn tokens_rise_from_holder_to_holder(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let last = Arc::new(AtomicI64::new(0));
    // Enough callers in one process to use up the places under one token.
    let tasks = (0..2400).map(|index| {
        let (locks, last) =
            (if index < 2200 { ours.clone() } else { theirs.clone() }, last.clone());
        tokio::spawn(async move {
            let guard = locks.lock(&key("a"), Duration::MAX).await.unwrap();
            assert!(last.swap(guard.fence(), SeqCst) < guard.fence());
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
}

async fn one_of_many_simultaneous_tries_wins(backend: &Backend) {
    let (clients, mutex) = (<[_; 2]>::from(backend.pair().await), key("a"));
    let results =
        join_all(clients.iter().cycle().take(100).map(|locks| locks.lock(&mutex, NOW))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(
        results.iter().filter(|result| matches!(result, Err(LockError::Busy { .. }))).count(),
        99
    );
}

async fn any_text_is_a_key_of_its_own(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let longest = "x".repeat(1024);
    let texts = [
        "a", "A", "a ", "{", "}", "{}", "{a}", "}{a}", "a{a}", "*", "\0", "\r\n", "'\"]]", "锁",
        "%s", &longest,
    ];
    let parts = [["a:b", "c"], ["a", "b:c"], ["a\\", "b"], ["a", "\\b"]];
    let mutexes = texts
        .map(key)
        .into_iter()
        .chain(parts.map(|parts| MutexElement::parts(LockType::new("T"), parts)));
    let mut guards = Vec::new();
    for mutex in mutexes {
        let guard = ours.lock(&mutex, NOW).await.unwrap();
        assert_error!(theirs.lock(&mutex, NOW).await, Busy);
        let waiter = enqueue(&theirs, &mutex).await;
        drop(guard);
        guards.push(waiter.await.unwrap().unwrap());
    }
}

async fn bad_keys_and_options_run_nothing(backend: &Backend) {
    let locks = backend.client().await;
    let run = async |mutex: MutexElement| {
        locks.run::<std::future::Ready<()>>(&mutex, NOW, |_| panic!("the body ran")).await
    };
    assert_error!(run(key("")).await, InvalidKey, "empty");
    assert_error!(run(keys(["a", ""])).await, InvalidKey, "empty");
    assert_error!(
        run(MutexElement::parts(LockType::new("T"), ["a", ""])).await,
        InvalidKey,
        "empty"
    );
    assert_error!(run(key("x".repeat(1025))).await, InvalidKey, "1024");
    assert_error!(run(keys(0..)).await, InvalidKey, "1000");
    assert_error!(run(MutexElement::new(LockType::new("a b"), "a")).await, Config, "lock type");
    assert_error!(run(key("a").ttl(ms(99))).await, Config, "100ms");
    assert_error!(run(key("a").ttl(Duration::MAX)).await, Config, "10 years");
    assert_error!(run(key("a").permits(0)).await, Busy);
    assert_error!(run(key("a").permits(2).shared()).await, Config, "both");
}

async fn threads_need_no_runtime(backend: &Backend) {
    let (clients, total) = (<[_; 2]>::from(backend.pair().await), AtomicU32::new(0));
    let add = |_| {
        let read = total.load(SeqCst);
        std::thread::sleep(ms(1));
        total.store(read + 1, SeqCst);
    };
    std::thread::scope(|threads| {
        for locks in clients.iter().cycle().take(4) {
            threads.spawn(move || {
                (0..20).for_each(|_| locks.run_blocking(&key("a"), Duration::MAX, add).unwrap())
            });
        }
    });
    assert_eq!(total.load(SeqCst), 80);
}
