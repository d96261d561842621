use std::cell::Cell;
use std::time::Duration;

use lock_runtime::{Lease, LockError, LockService, MutexElement};
use lock_tests::*;

on_every_store!(
    a_nested_call_shares_the_hold,
    a_nested_call_cannot_ask_for_more,
    join_branches_exclude_each_other,
    other_tasks_on_the_thread_are_strangers,
    a_lost_hold_cannot_be_re_entered,
    nested_keys_may_be_partly_new,
    a_nested_guard_keeps_the_outer_hold,
);

async fn fence_of(locks: &LockService, mutex: &MutexElement) -> Result<i64, LockError> {
    locks.run(mutex, NOW, |lease| async move { lease.fence() }).await
}

async fn a_nested_call_shares_the_hold(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let (exclusive, shared, permits) =
        (key("a"), key("a").shared(), |count| key("a").permits(count));
    let cases = [
        (exclusive.clone(), exclusive.clone()),
        (exclusive.clone(), shared.clone()),
        (exclusive, permits(2)),
        (shared.clone(), shared),
        (permits(1), permits(1)),
        (permits(2), permits(3)),
    ];
    for (outer, inner) in cases {
        let body = async |lease: Lease| {
            let twice = ours.run(&inner, NOW, |_| fence_of(&ours, &inner));
            assert_eq!(twice.await.unwrap().unwrap(), lease.fence());
            assert_eq!(
                ours.run_blocking(&inner, NOW, |nested| nested.fence()).unwrap(),
                lease.fence()
            );
            assert_eq!(theirs.inspect(&outer).await.unwrap().holders.len(), 1);
        };
        ours.run(&outer, NOW, body).await.unwrap();
    }
}

async fn a_nested_call_cannot_ask_for_more(backend: &Backend) {
    let locks = backend.client().await;
    let (shared, permits) = (key("a").shared(), |count| key("a").permits(count));
    let cases = [
        (shared.clone(), key("a")),
        (shared.clone(), permits(2)),
        (permits(2), key("a")),
        (permits(2), shared),
        (permits(3), permits(2)),
    ];
    for (outer, inner) in cases {
        assert_error!(
            locks.run(&outer, NOW, |_| locks.lock(&inner, Duration::MAX)).await.unwrap(),
            WouldDeadlock
        );
    }
}

async fn join_branches_exclude_each_other(backend: &Backend) {
    let (locks, inside) = (backend.client().await, Cell::new(false));
    let branch = async |mutex: &MutexElement, timeout| {
        let body = async |_| {
            assert!(!inside.replace(true), "two branches overlap");
            tokio::time::sleep(ms(20)).await;
            inside.set(false);
        };
        locks.run(mutex, timeout, body).await
    };
    let three = async |mutex: &MutexElement| {
        let (first, second, third) = tokio::join!(biased; branch(mutex, Duration::MAX), branch(mutex, Duration::MAX), branch(mutex, NOW));
        assert!(first.is_ok() && second.is_ok());
        assert_error!(third, Busy);
    };
    three(&key("a")).await;
    for mutex in [key("a"), key("a").permits(5)] {
        locks.run(&mutex, NOW, |_| three(&mutex)).await.unwrap();
    }
}

async fn other_tasks_on_the_thread_are_strangers(backend: &Backend) {
    let locks = backend.client().await;
    let body = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let stranger = || {
            let locks = locks.clone();
            runtime.spawn(async move { fence_of(&locks, &key("a")).await })
        };
        assert_error!(
            runtime.block_on(locks.run(&key("a"), NOW, |_| stranger())).unwrap().unwrap(),
            Busy
        );
        assert_error!(
            locks.run_blocking(&key("a"), NOW, |_| runtime.block_on(stranger())).unwrap().unwrap(),
            Busy
        );
    };
    std::thread::spawn(body).join().unwrap();
}

async fn a_lost_hold_cannot_be_re_entered(backend: &Backend) {
    let locks = backend.client().await;
    let body = async |lease: Lease| {
        let inner = async |_| {
            backend.revoke(&key("a")).await;
            std::future::pending::<()>().await;
        };
        assert_error!(locks.run(&key("a"), NOW, inner).await, Lost);
        assert!(!lease.is_held());
        fence_of(&locks, &key("a")).await
    };
    assert_error!(locks.run_to_end(&key("a"), NOW, body).await.unwrap(), Lost);
}

async fn nested_keys_may_be_partly_new(backend: &Backend) {
    let locks = backend.client().await;
    let body = async |outer: Lease| {
        let both = locks.lock(&keys(["a", "b"]), NOW).await.unwrap();
        assert_eq!(both.fence_for("b"), Some(outer.fence()));
        both.unlock().await.unwrap();
        assert!(is_free(&locks, &key("a")).await && !is_free(&locks, &key("b")).await);
    };
    locks.run(&key("b"), NOW, body).await.unwrap();
}

async fn a_nested_guard_keeps_the_outer_hold(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let nested = locks.run(&mutex, NOW, |_| locks.lock(&mutex, NOW)).await.unwrap().unwrap();
    nested.verify().await.unwrap();
    nested.unlock().await.unwrap();
    assert!(is_free(&locks, &mutex).await);
}
