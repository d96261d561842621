//! A call that is polled seldom asks once more when it is polled past its deadline.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{StreamExt, poll, stream};
use lock_runtime::{BusyReason, LockError, MutexElement};
use lock_tests::*;
use tokio::task::unconstrained;

use crate::Rig;

/// Whether each of two calls got its lock. Their pauses, which `mutex` can use as names, are a
/// little and well over the 2 s for which a turn is kept.
async fn poll_late(rig: &Rig, mutex: impl Fn(u64) -> MutexElement) -> Vec<bool> {
    let call = async |pause| {
        let mutex = mutex(pause);
        let mut call = pin!(unconstrained(rig.locks.lock(&mutex, ms(100))));
        assert!(poll!(&mut call).is_pending());
        tokio::time::sleep(ms(pause)).await;
        match call.await {
            Ok(guard) => guard.verify().await.map(|()| true).unwrap(),
            Err(LockError::Busy { reason: BusyReason::TimedOut, .. }) => false,
            other => panic!("after {pause} ms: {other:?}"),
        }
    };
    join_all([2200, 3500].map(call)).await
}

async fn assert_nothing_is_left(rig: &Rig) {
    let clean = until("no key is left", async || rig.server.lock_keys().is_empty());
    tokio::time::timeout(crate::PROMPTLY, clean).await.unwrap();
}

#[tokio::test]
async fn for_a_free_key_in_each_mode() {
    let rig = Rig::start().await;
    let served = tokio::join!(
        poll_late(&rig, |name| key(format!("{name}x"))),
        poll_late(&rig, |name| key(format!("{name}s")).shared()),
        poll_late(&rig, |name| key(format!("{name}p")).permits(2)),
        poll_late(&rig, |name| key(format!("{name}m")).min_hold(ms(500))),
        poll_late(&rig, |name| key(format!("{name}f")).fail_open(true)),
    );
    assert_eq!(<[_; 5]>::from(served).concat(), [true; 10]);
    assert_nothing_is_left(&rig).await;
}

#[tokio::test]
async fn for_several_free_keys() {
    let rig = Rig::start().await;
    assert_eq!(poll_late(&rig, |name| keys(name..name + 3)).await, [true; 2]);
    assert_nothing_is_left(&rig).await;
}

#[tokio::test]
async fn for_a_held_key_alone_or_among_free_ones() {
    let rig = Rig::start().await;
    let holder = rig.rival.lock(&key("m"), NOW).await.unwrap();
    let (alone, among) = tokio::join!(
        poll_late(&rig, |_| key("m")),
        poll_late(&rig, |name| keys([format!("a{name}"), "m".into(), format!("z{name}")])),
    );
    assert_eq!([alone, among].concat(), [false; 4]);
    drop(holder);
    assert_nothing_is_left(&rig).await;
}

#[tokio::test]
async fn in_a_buffered_stream_whose_consumer_pauses() {
    let rig = Rig::start().await;
    let call = async |name| rig.locks.run(&key(name), NOW, |_| async {}).await;
    let mut results = pin!(stream::iter(0..20).map(call).buffer_unordered(10));
    assert!(poll!(results.next()).is_pending());
    tokio::time::sleep(ms(3000)).await;
    results.for_each(async |result| result.unwrap()).await;
}
