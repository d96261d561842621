use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use lock_tests::*;

on_every_store!(
    readers_run_together_and_exclude_the_rest,
    a_waiting_writer_is_not_starved,
    a_long_run_of_readers_is_admitted_together,
    permits_bound_the_holders,
    permits_are_given_in_order,
    callers_that_disagree_each_obey_their_own_limit,
);

async fn readers_run_together_and_exclude_the_rest(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let first = ours.lock(&key("a").shared(), NOW).await.unwrap();
    let second = theirs.lock(&key("a").shared(), NOW).await.unwrap();
    assert!(first.fence() < second.fence());
    first.unlock().await.unwrap();
    assert_error!(ours.lock(&key("a"), NOW).await, Busy);
    assert_error!(ours.lock(&key("a").permits(5), NOW).await, Busy);
    second.unlock().await.unwrap();

    let _writer = ours.lock(&key("a"), NOW).await.unwrap();
    assert_error!(theirs.lock(&key("a").shared(), NOW).await, Busy);
}

async fn a_waiting_writer_is_not_starved(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let reader = ours.lock(&key("a").shared(), NOW).await.unwrap();
    let writer = enqueue(&theirs, &key("a")).await;
    assert_error!(ours.lock(&key("a").shared(), NOW).await, Busy);
    let late_reader = enqueue(&ours, &key("a").shared()).await;

    drop(reader);
    let writer = writer.await.unwrap().unwrap();
    assert!(!late_reader.is_finished());
    drop(writer);
    drop(late_reader.await.unwrap().unwrap());
}

async fn a_long_run_of_readers_is_admitted_together(backend: &Backend) {
    let (clients, reader) = (<[_; 2]>::from(backend.pair().await), key("a").shared());
    let writer = clients[0].lock(&key("a"), NOW).await.unwrap();
    let readers = try_join_all(
        clients.iter().cycle().take(300).map(|locks| locks.lock(&reader, Duration::MAX)),
    );
    let mut next_writer = None;
    let (readers, ()) = tokio::join!(readers, async {
        await_waiters(&clients[0], &reader, 300).await;
        next_writer = Some(enqueue(&clients[1], &key("a")).await);
        drop(writer);
    });
    assert_eq!(clients[0].inspect(&reader).await.unwrap().holders.len(), 300);
    drop(readers.unwrap());
    drop(next_writer.unwrap().await.unwrap().unwrap());
}

async fn permits_bound_the_holders(backend: &Backend) {
    let (clients, mutex) = (<[_; 2]>::from(backend.pair().await), key("a").permits(3));
    let (inside, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let body = async |_| {
        most.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
        until("three have been inside", async || most.load(SeqCst) >= 3).await;
        tokio::time::sleep(ms(5)).await;
        inside.fetch_sub(1, SeqCst);
    };
    let results = join_all(
        clients.iter().cycle().take(40).map(|locks| locks.run(&mutex, Duration::MAX, body)),
    )
    .await;
    assert_eq!((results.iter().flatten().count(), most.load(SeqCst)), (40, 3));
}

async fn permits_are_given_in_order(backend: &Backend) {
    let ((ours, theirs), mutex) = (backend.pair().await, key("a").permits(2));
    let holders = [ours.lock(&mutex, NOW).await.unwrap(), ours.lock(&mutex, NOW).await.unwrap()];
    let early = [enqueue(&theirs, &mutex).await, enqueue(&theirs, &mutex).await];
    let late = enqueue(&ours, &mutex).await;
    drop(holders);
    let early = try_join_all(early).await.unwrap();
    assert!(!late.is_finished());
    drop(early);
    drop(late.await.unwrap().unwrap());
}

async fn callers_that_disagree_each_obey_their_own_limit(backend: &Backend) {
    let (old, new) = backend.pair().await;
    let _first = new.lock(&key("a").permits(3), NOW).await.unwrap();
    let _second = old.lock(&key("a").permits(2), NOW).await.unwrap();
    assert_error!(old.lock(&key("a").permits(2), NOW).await, Busy);
    let _third = new.lock(&key("a").permits(3), NOW).await.unwrap();
    assert_error!(new.lock(&key("a").permits(3), NOW).await, Busy);
}
