use std::future::pending;
use std::time::{Duration, Instant};

use lock_runtime::MutexElement;
use lock_tests::*;

on_every_store!(
    a_blocked_runtime_does_not_starve_renewal,
    calls_in_one_batch_keep_their_own_terms,
    a_revoked_lease_aborts_its_body,
    a_finishing_body_is_told_and_keeps_its_result,
    a_stale_holder_leaves_its_successor_alone,
    max_hold_ends_a_hung_body,
    a_guard_past_max_hold_is_not_renewed,
    min_hold_outlasts_the_body,
);

fn each_mode() -> [MutexElement; 3] {
    [key("x"), key("s").shared(), key("p").permits(2)]
}

async fn a_blocked_runtime_does_not_starve_renewal(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let blocked = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let guards =
            each_mode().map(|mutex| runtime.block_on(ours.lock(&mutex.ttl(ms(900)), NOW)).unwrap());
        runtime.block_on(async { std::thread::sleep(ms(2700)) });
        guards
    });
    let guards = blocked.join().unwrap();
    for (guard, name) in guards.into_iter().zip(["x", "s", "p"]) {
        assert_error!(theirs.lock(&key(name), NOW).await, Busy);
        guard.unlock().await.unwrap();
    }
}

async fn a_revoked_lease_aborts_its_body(backend: &Backend) {
    let locks = backend.client().await;
    for mutex in each_mode() {
        let body = async |_| {
            backend.revoke(&mutex).await;
            pending::<()>().await;
        };
        assert_error!(locks.run(&mutex, NOW, body).await, Lost, "deleted");
    }
}

async fn a_finishing_body_is_told_and_keeps_its_result(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let body = async |lease: lock_runtime::Lease| {
        lease.verify().await.unwrap();
        backend.revoke(&mutex).await;
        assert_error!(lease.verify().await, Lost);
        lease.lost().await;
        lease.is_held()
    };
    assert!(!locks.run_to_end(&mutex, NOW, body).await.unwrap());
}

async fn a_stale_holder_leaves_its_successor_alone(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    for successor in [&ours, &theirs] {
        let stale = ours.lock(&key("a"), NOW).await.unwrap();
        let waiter = enqueue(successor, &key("a")).await;
        backend.revoke(&key("a")).await;
        let next = waiter.await.unwrap().unwrap();
        assert!(next.fence() > stale.fence());
        assert_error!(stale.unlock().await, Lost);
        next.verify().await.unwrap();
        next.unlock().await.unwrap();
    }
}

async fn max_hold_ends_a_hung_body(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let began = Instant::now();
    assert_error!(
        ours.run(&key("a").max_hold(ms(150)), NOW, |_| pending::<()>()).await,
        Lost,
        "max_hold"
    );
    assert!(began.elapsed() >= ms(150));
    drop(theirs.lock(&key("a"), ms(15_000)).await.unwrap());
}

async fn a_guard_past_max_hold_is_not_renewed(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a").ttl(ms(600)).max_hold(ms(50)), NOW).await.unwrap();
    let _rival = theirs.lock(&key("a"), Duration::MAX).await.unwrap();
    assert_error!(guard.unlock().await, Lost, "max_hold");
}

async fn min_hold_outlasts_the_body(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let (job, began) = (key("job").ttl(ms(900)).min_hold(ms(2000)), Instant::now());
    let run = || ours.run(&job, NOW, |_| async {});
    let (first, second) = tokio::join!(run(), run());
    assert!(first.is_ok());
    assert_error!(second, Busy);
    assert_error!(theirs.lock(&job, NOW).await, Busy);

    drop(theirs.lock(&key("job"), Duration::MAX).await.unwrap());
    assert!(began.elapsed() >= ms(2000));
}

async fn calls_in_one_batch_keep_their_own_terms(backend: &Backend) {
    let locks = backend.client().await;
    let ttl = |index: u64| ms([900, 900, 60_000, 600_000][index as usize % 4]);
    let call = async |index: u64| {
        // Later takes travel with the first ones' renewals and releases.
        tokio::time::sleep(ms(index / 20 * 300)).await;
        let mutex = key(index).ttl(ttl(index)).desc(index / 3);
        let guard = locks.lock(&mutex, NOW).await.unwrap();
        tokio::time::sleep(ms(600)).await;
        let holder = locks.inspect(&mutex).await.unwrap().holders.remove(0);
        assert_eq!(holder.description(), (index / 3).to_string());
        let left = holder.lease_left().unwrap();
        assert!(left <= ttl(index) + ms(5) && left + ms(30_000) > ttl(index), "{index}: {left:?}");
        guard.unlock().await.unwrap();
    };
    futures_util::future::join_all((0..80).map(call)).await;
}
