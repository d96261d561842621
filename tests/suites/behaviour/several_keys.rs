use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_tests::*;

on_every_store!(
    each_key_has_its_token,
    a_refusal_leaves_no_key_held,
    opposite_orders_make_progress,
    cancelling_half_way_frees_the_rest,
    no_keys_lock_nothing_and_a_thousand_work,
    losing_one_key_loses_the_lease,
    min_hold_is_only_for_a_body_that_started,
);

async fn each_key_has_its_token(backend: &Backend) {
    let locks = backend.client().await;
    let guard = locks.lock(&keys(["b", "a", "b"]), NOW).await.unwrap();
    assert_eq!(guard.fence_for("b"), Some(guard.fence()));
    assert!(guard.fence_for("a").unwrap() > 0);
    assert_eq!(guard.fence_for("c"), None);
}

async fn a_refusal_leaves_no_key_held(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let _middle = theirs.lock(&key("b"), NOW).await.unwrap();
    let all = keys(["a", "b", "c"]);
    for (mutex, timeout) in
        [(all.clone(), NOW), (all.clone().shared(), ms(50)), (all.permits(2), ms(50))]
    {
        assert_error!(ours.lock(&mutex, timeout).await, Busy, "T:b");
        assert!(is_free(&theirs, &key("a")).await && is_free(&theirs, &key("c")).await);
    }
}

async fn opposite_orders_make_progress(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let orders = [
        keys(["a", "b"]),
        keys(["b", "a"]),
        keys(["c", "a"]),
        keys(["b", "c"]).shared(),
        keys(["a", "a"]),
    ];
    let calls = orders.iter().cycle().zip([&ours, &theirs].into_iter().cycle()).take(100);
    let calls =
        calls.map(|(mutex, locks)| locks.run(mutex, Duration::MAX, |_| tokio::task::yield_now()));
    assert_eq!(try_join_all(calls).await.unwrap().len(), 100);
}

async fn cancelling_half_way_frees_the_rest(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let _last = theirs.lock(&key("b"), NOW).await.unwrap();
    let call = tokio::spawn(async move { ours.lock(&keys(["a", "b"]), Duration::MAX).await });
    await_waiters(&theirs, &key("b"), 1).await;
    let partial = theirs.inspect(&key("a")).await.unwrap().holders;
    assert!(
        partial[0].lease_left().unwrap() <= Duration::from_secs(3),
        "a caller that dies now would block for its ttl"
    );
    call.abort();
    drop(theirs.lock(&key("a"), Duration::from_secs(15)).await.unwrap());
}

async fn no_keys_lock_nothing_and_a_thousand_work(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    assert_eq!(ours.run(&keys(0..0), NOW, |lease| async move { lease.fence() }).await.unwrap(), 0);
    let guard = ours.lock(&keys(0..1000), NOW).await.unwrap();
    assert_error!(theirs.lock(&key(999), NOW).await, Busy);
    guard.unlock().await.unwrap();
}

async fn losing_one_key_loses_the_lease(backend: &Backend) {
    let locks = backend.client().await;
    let body = async |_| {
        backend.revoke(&key("b")).await;
        pending::<()>().await;
    };
    assert_error!(locks.run(&keys(["a", "b"]), NOW, body).await, Lost, "T:b");
    drop(locks.lock(&key("a"), ms(15_000)).await.unwrap());
}

async fn min_hold_is_only_for_a_body_that_started(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let (hour, half_hour) = (Duration::from_secs(3600), Duration::from_secs(1800));
    let (job, obstacle) =
        (keys(["a", "b"]).min_hold(hour), theirs.lock(&key("b"), NOW).await.unwrap());
    assert_error!(ours.lock(&job, NOW).await, Busy);
    assert!(is_free(&theirs, &key("a")).await);

    obstacle.unlock().await.unwrap();
    let guard = ours.lock(&job, NOW).await.unwrap();
    let is_kept = async |name| {
        theirs.inspect(&key(name)).await.unwrap().holders[0].lease_left().unwrap() > half_hour
    };
    assert!(is_kept("a").await && is_kept("b").await, "a crash now would forget min_hold");
    guard.unlock().await.unwrap();
    for name in ["a", "b"] {
        assert!(is_kept(name).await);
        backend.revoke(&key(name)).await;
    }
}
