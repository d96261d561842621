//! Nobody is kept out by a caller that does not wait, or passed by one that came later.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use lock_harness::{Cluster, PATIENCE};
use lock_tests::*;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Rig, connect};

#[tokio::test]
async fn a_writer_that_only_tries_keeps_nobody_out() {
    let (rig, writer) = (Rig::start().await, key("a"));
    for sharer in [key("a").shared(), key("a").permits(2)] {
        for holder in [&rig.rival, &rig.locks] {
            let guard = holder.lock(&sharer, NOW).await.unwrap();
            for _ in 0..20 {
                let (refused, second) = tokio::join!(biased; rig.locks.lock(&writer, NOW), rig.locks.lock(&sharer, NOW));
                assert_error!(refused, Busy);
                second.unwrap().unlock().await.unwrap();
            }
            guard.unlock().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn local_callers_do_not_pass_a_waiter_while_or_after_the_slot_migrates() {
    let cluster = Cluster::start();
    let (ours, theirs) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    // Callers stop passing the lock on if the machine stalls, so one round proves little.
    for (name, length) in [150, 150, 150, 150, 150, 150, 2500, 2500].into_iter().enumerate() {
        // When each local call that has had its turn was made.
        let served = Arc::new(Mutex::new(Vec::new()));
        let mut callers = JoinSet::new();
        for _ in 0..6 {
            let (locks, served) = (ours.clone(), served.clone());
            callers.spawn(async move {
                loop {
                    let called = Instant::now();
                    let _guard = locks.lock(&key(name), PATIENCE).await.unwrap();
                    served.lock().unwrap().push(called);
                    sleep(ms(1)).await;
                }
            });
        }
        until("they take turns", async || served.lock().unwrap().len() > 20).await;

        let migration = cluster.begin_migration(&format!("T:{name}"));
        let (mutex, margin) = (key(name), ms(30));
        let mut waiter = Box::pin(theirs.lock(&mutex, PATIENCE));
        assert!(futures_util::poll!(&mut waiter).is_pending());
        let arrived = Instant::now();
        let early = tokio::select! {
            guard = &mut waiter => Some(guard),
            () = sleep(ms(length)) => None,
        };
        migration.finish();
        let _guard = match early {
            Some(guard) => guard.unwrap(),
            None => waiter.await.unwrap(),
        };
        let later = served.lock().unwrap().iter().filter(|at| **at > arrived + margin).count();
        assert_eq!(later, 0, "later callers went first");
        callers.shutdown().await;
    }
}

#[tokio::test]
async fn a_permit_is_handed_to_one_of_two_waiters_that_have_long_been_quiet() {
    let (rig, mutex) = (Rig::start().await, key("a").permits(2));
    let (first, second) = tokio::join!(rig.rival.lock(&mutex, NOW), rig.rival.lock(&mutex, NOW));
    let waiters = [enqueue(&rig.locks, &mutex).await, enqueue(&rig.locks, &mutex).await];
    let mut guards = Vec::new();
    for (holder, waiter) in [first, second].into_iter().zip(waiters) {
        sleep(ms(100)).await;
        holder.unwrap().unlock().await.unwrap();
        guards.push(waiter.await.unwrap().unwrap());
    }
    assert!(guards[0].is_held() && guards[0].fence() < guards[1].fence());
}
