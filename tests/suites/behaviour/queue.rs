use std::time::{Duration, Instant};

use futures_util::FutureExt;
use lock_tests::*;

on_every_store!(
    waiters_are_served_in_order_across_clients,
    a_try_does_not_jump_the_queue,
    a_cancelled_waiter_leaves_the_queue,
    waiters_that_are_not_polled_cost_one_delay,
    max_waiters_sheds_the_rest_at_once,
    a_burst_on_a_free_key_keeps_one_holder_and_its_waiters,
);

async fn waiters_are_served_in_order_across_clients(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a"), NOW).await.unwrap();
    let mut waiters = Vec::new();
    for locks in [&theirs, &ours, &ours, &theirs, &theirs, &ours, &theirs] {
        waiters.push(enqueue(locks, &key("a")).await);
    }
    drop(guard);
    // A waiter that was served out of turn would keep its guard, and this would hang.
    for waiter in waiters {
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

async fn a_try_does_not_jump_the_queue(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&theirs, &key("a")).await;
    drop(guard);
    assert_error!(ours.lock(&key("a"), NOW).await, Busy);
    drop(waiter.await.unwrap().unwrap());
}

async fn a_cancelled_waiter_leaves_the_queue(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let guard = ours.lock(&key("a"), NOW).await.unwrap();
    let (first, second) = (enqueue(&theirs, &key("a")).await, enqueue(&theirs, &key("a")).await);
    first.abort();
    await_waiters(&ours, &key("a"), 1).await;
    drop(guard);
    drop(second.await.unwrap().unwrap());
}

async fn waiters_that_are_not_polled_cost_one_delay(backend: &Backend) {
    let (clients, mutex) = (<[_; 2]>::from(backend.pair().await), key("a"));
    let guard = clients[0].lock(&mutex, NOW).await.unwrap();
    let mut neglected: Vec<_> = clients
        .iter()
        .cycle()
        .take(20)
        .map(|locks| Box::pin(locks.lock(&mutex, Duration::MAX)))
        .collect();
    for waiter in &mut neglected {
        assert!(tokio::task::unconstrained(waiter).now_or_never().is_none());
    }
    await_waiters(&clients[0], &mutex, 20).await;
    let live = enqueue(&clients[1], &mutex).await;

    let began = Instant::now();
    drop(guard);
    drop(live.await.unwrap().unwrap());
    assert!(began.elapsed() < Duration::from_secs(10), "each waiter had a delay of its own");
    // They have lost their turn, and nothing else.
    drop(neglected.remove(0).await.unwrap());
}

async fn max_waiters_sheds_the_rest_at_once(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    for mutex in
        [key("a"), key("a").shared(), key("a").permits(2)].map(|mutex| mutex.max_waiters(2))
    {
        let guard = ours.lock(&key("a"), NOW).await.unwrap();
        assert_error!(
            theirs.lock(&mutex.clone().max_waiters(0), Duration::MAX).await,
            Busy,
            "too many waiters"
        );
        let waiters = [enqueue(&theirs, &mutex).await, enqueue(&theirs, &mutex).await];
        assert_error!(theirs.lock(&mutex, Duration::MAX).await, Busy, "too many waiters");
        drop(guard);
        for waiter in waiters {
            waiter.await.unwrap().unwrap().unlock().await.unwrap();
        }
    }
    drop(theirs.lock(&key("a").max_waiters(0), Duration::MAX).await.unwrap());
}

async fn a_burst_on_a_free_key_keeps_one_holder_and_its_waiters(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a").max_waiters(3));
    let calls = (0..20).map(|_| locks.run(&mutex, Duration::MAX, |_| tokio::time::sleep(ms(1))));
    let results = tokio::task::unconstrained(futures_util::future::join_all(calls)).await;
    assert_eq!(results.iter().flatten().count(), 4);
}
