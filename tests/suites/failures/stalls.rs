//! A stall of Redis that is longer than a waiter's lease, and far shorter than the `ttl`.

use std::sync::Arc;

use futures_util::future::join_all;
use lock_harness::{Flow, PATIENCE};
use lock_runtime::{Lease, LockError};
use lock_tests::*;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{HOUR, Rig};

const STALL: std::time::Duration = ms(2500);

/// Whether the lease is held afterwards.
async fn stall(rig: &Rig, lease: Lease) -> bool {
    rig.proxy.set(Flow::HoldReplies);
    sleep(STALL).await;
    rig.proxy.set(Flow::Open);
    lease.is_held()
}

#[tokio::test]
async fn a_caller_that_has_not_waited_starts_on_its_full_ttl() {
    let once = async {
        let rig = Arc::new(Rig::start().await);
        let inside = rig.clone();
        let body = |lease| async move { Ok::<_, LockError>(stall(&inside, lease).await) };
        rig.locks.once(&key("a"), PATIENCE, HOUR, body).await.unwrap()
    };
    let several = [NOW, PATIENCE].map(async |timeout| {
        let rig = Rig::start().await;
        let guard = rig.locks.lock(&keys(["a", "b", "c"]), timeout).await.unwrap();
        stall(&rig, guard.lease()).await
    });
    assert_eq!(tokio::join!(once, join_all(several)), (true, vec![true; 2]));
}

#[tokio::test]
async fn permits_that_were_handed_over_among_many_waiters_outlast_it() {
    let (rig, mutex) = (Rig::start().await, key("a").permits(20));
    let holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    let mut waiters = JoinSet::new();
    for _ in 0..3 {
        let locks = crate::connect(&rig.proxy.url()).await;
        for (locks, mutex) in std::iter::repeat_n((locks, mutex.clone()), 100) {
            waiters.spawn(async move { locks.lock(&mutex, PATIENCE).await.unwrap() });
        }
    }
    await_waiters(&rig.rival, &mutex, 300).await;
    drop(holder);
    let mut guards = Vec::new();
    while guards.len() < 20 {
        guards.push(waiters.join_next().await.unwrap().unwrap());
    }
    // A lane's first renewal goes within 5 ms, and so before its second question is answered.
    for _ in 0..2 {
        sleep(ms(10)).await;
        join_all(guards.iter().map(async |guard| guard.verify().await.unwrap())).await;
    }
    rig.proxy.set(Flow::HoldReplies);
    sleep(STALL).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
}
