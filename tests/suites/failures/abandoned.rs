//! No key is held for nobody.

use std::time::{Duration, Instant};

use futures_util::poll;
use lock_runtime::{Lease, LockGuard, LockService, MutexElement};
use lock_tests::*;
use tokio::task::unconstrained;

on_every_store!(
    a_kept_guard_frees_its_key_at_max_hold,
    a_guard_from_inside_a_body_ends_with_the_bodys_max_hold,
    a_nested_guard_past_its_own_max_hold_keeps_no_key,
    a_nested_call_that_is_left_unpolled_lets_the_outer_lock_go,
    a_nested_call_that_waits_for_another_key_lets_the_outer_lock_go,
);

const MAX_HOLD: Duration = ms(500);

/// For a wait of 3 s at most, and far short of the 30 s lease.
const SOON: Duration = ms(7000);

async fn take_over(rival: &LockService, mutex: &MutexElement) -> LockGuard {
    rival.lock(mutex, SOON).await.expect("the key is held for nobody")
}

async fn a_kept_guard_frees_its_key_at_max_hold(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let modes = [key("a"), key("a").shared(), key("a").permits(2), keys(["a", "b"])];
    for (mutex, rival) in modes.into_iter().flat_map(|it| [(it.clone(), &theirs), (it, &ours)]) {
        let began = Instant::now();
        let guard = ours.lock(&mutex.max_hold(MAX_HOLD), NOW).await.unwrap();
        let next = take_over(rival, &keys(["a", "b"])).await;
        assert!(began.elapsed() >= MAX_HOLD && !guard.is_held());
        assert_error!(guard.unlock().await, Lost, "max_hold");
        next.verify().await.unwrap();
        next.unlock().await.unwrap();
    }
}

async fn a_guard_from_inside_a_body_ends_with_the_bodys_max_hold(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let body = async |lease: Lease| [lease.keep(), ours.lock(&key("a"), NOW).await.unwrap()];
    let guards = ours.run(&key("a").max_hold(MAX_HOLD), NOW, body).await.unwrap();
    let _next = take_over(&theirs, &key("a")).await;
    assert!(guards.iter().all(|guard| !guard.is_held()));
}

async fn a_nested_guard_past_its_own_max_hold_keeps_no_key(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let brief = key("a").max_hold(MAX_HOLD);
    let body = async |outer: Lease| {
        let overdue = ours.lock(&brief, NOW).await.unwrap();
        overdue.lost().await;
        outer.verify().await.unwrap();
        // A sibling would have the same fence, so it must still wait for this one to end.
        assert_error!(ours.lock(&brief, NOW).await, Busy);
        overdue
    };
    let overdue = ours.run(&key("a"), NOW, body).await.unwrap();
    let _next = take_over(&theirs, &key("a")).await;
    assert!(!overdue.is_held());
}

/// Polls a call for `wanted` once, inside a body that holds `a` and while `obstacle` keeps it
/// waiting. It then outlives the body, and is an ordinary call when it is polled again.
async fn outlive_the_body(backend: &Backend, wanted: MutexElement, obstacle: MutexElement) {
    let (ours, theirs) = backend.pair().await;
    let mut call = Box::pin(unconstrained(ours.lock(&wanted, Duration::MAX)));
    let body = async |_| {
        let _obstacle = ours.lock(&obstacle, NOW).await.unwrap();
        assert!(poll!(&mut call).is_pending());
    };
    ours.run(&key("a"), NOW, body).await.unwrap();

    let next = take_over(&theirs, &key("a")).await;
    assert!(tokio::time::timeout(ms(300), &mut call).await.is_err(), "it ran beside a holder");
    let fence = next.fence();
    next.unlock().await.unwrap();
    assert!(call.await.unwrap().fence_for("a").unwrap() > fence);
}

async fn a_nested_call_that_is_left_unpolled_lets_the_outer_lock_go(backend: &Backend) {
    outlive_the_body(backend, key("a"), key("a")).await;
}

async fn a_nested_call_that_waits_for_another_key_lets_the_outer_lock_go(backend: &Backend) {
    outlive_the_body(backend, keys(["a", "b"]), key("b")).await;
}
