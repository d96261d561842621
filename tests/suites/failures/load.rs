//! Many callers on a healthy Redis.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockService, MutexElement};
use lock_tests::*;
use tokio::task::JoinSet;

use crate::{HOUR, Rig, connect};

fn callers(
    locks: &LockService,
    mutex: &MutexElement,
    count: usize,
) -> JoinSet<lock_runtime::LockGuard> {
    let caller = |_| {
        let (locks, mutex) = (locks.clone(), mutex.clone());
        async move { locks.lock(&mutex, PATIENCE).await.unwrap() }
    };
    (0..count).map(caller).collect()
}

#[tokio::test]
async fn permits_that_come_free_together_go_to_the_earliest_callers() {
    let (rig, mutex) = (Rig::start().await, key("a").permits(100));
    let holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let mut services = Vec::new();
    for (count, total) in [(1, 1), (149, 150), (150, 300)] {
        services.push(callers(&connect(&rig.server.url()).await, &mutex, count));
        await_waiters(&rig.rival, &mutex, total).await;
        let has_tickets =
            async || rig.rival.inspect(&mutex).await.unwrap().queue.len() > total * 2 / 3;
        until("the lines have their tickets", has_tickets).await;
    }
    drop(holder);
    let mut guards = Vec::new();
    for (service, count) in services.iter_mut().zip([1, 99]) {
        for _ in 0..count {
            guards.push(soon(service.join_next()).await.unwrap().unwrap());
        }
    }
    assert!(services[2].try_join_next().is_none());
}

#[tokio::test]
async fn a_busy_runtime_is_no_overload() {
    let rig = Rig::start().await;
    let locks = connect(&rig.server.url()).await;
    let _holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let _waiters = callers(&locks, &key("a"), 1100);
    await_waiters(&rig.rival, &key("a"), 1100).await;
    // From another thread, so that they are in the runtime's shared queue.
    let runtime = tokio::runtime::Handle::current();
    let spawn = move || (0..100_000).for_each(|_| drop(runtime.spawn(async {})));
    std::thread::spawn(spawn).join().unwrap();
    locks.lock(&key("free"), NOW).await.unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_flood_of_reads_sends_none_to_the_database() {
    let (rig, fills) = (Rig::start().await, AtomicUsize::new(0));
    let read = async |name: usize| {
        let fill = |_| async { Ok::<_, LockError>(fills.fetch_add(1, SeqCst)) };
        rig.rival.cached(&key(name % 100), PATIENCE, HOUR, fill).await.unwrap()
    };
    join_all((0..100).map(read)).await;
    join_all((0..20_000).map(read)).await;
    assert_eq!(fills.load(SeqCst), 100);
}
