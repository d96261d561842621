//! Leaders whose work blocks a thread.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;

use lock_harness::eventually;
use lock_runtime::Lease;
use lock_tests::*;

use crate::Rig;

#[tokio::test]
async fn a_lease_that_is_lost_during_a_batch_does_not_end_the_leading() {
    let (rig, reigns) = (Rig::start().await, AtomicU32::new(0));
    let reign = async |lease: Lease| {
        if reigns.fetch_add(1, SeqCst) == 0 {
            rig.server.run(&["DEL", "T:a"]);
            eventually("the lease is lost", || !lease.is_held());
            lease.stopping().await;
        }
    };
    rig.locks.lead(&key("a").ttl(ms(1500)), reign).await.unwrap();
    assert_eq!(reigns.into_inner(), 2);
}

#[tokio::test]
async fn a_guard_that_a_leader_kept_has_the_key_past_the_shutdowns_grace() {
    let (rig, is_dropped) = (Rig::start().await, AtomicBool::new(false));
    let (batch, guards) = mpsc::channel();
    let reign = async |lease: Lease| {
        batch.send(lease.keep()).unwrap();
        rig.locks.shutdown().await;
    };
    assert_error!(rig.locks.lead(&key("a"), reign).await, ShutDown);
    let guard = guards.recv().unwrap();
    let standby = async |_| assert!(is_dropped.load(SeqCst), "the standby leads beside the batch");
    let mutex = key("a");
    let (led, ()) = tokio::join!(rig.rival.lead(&mutex, standby), async {
        tokio::time::sleep(ms(1000)).await;
        assert!(guard.is_held());
        is_dropped.store(true, SeqCst);
        drop(guard);
    });
    led.unwrap();
}

#[tokio::test]
async fn a_standby_inside_a_body_is_refused_at_shutdown() {
    let (rig, mutex) = (Rig::start().await, key("a"));
    let _leader = rig.rival.lock(&mutex, NOW).await.unwrap();
    let outer = key("b");
    let standby = rig.locks.run(&outer, NOW, |_| rig.locks.lead(&mutex, |_| async {}));
    let (led, ()) = tokio::join!(soon(standby), async {
        await_waiters(&rig.rival, &mutex, 1).await;
        rig.locks.shutdown().await;
    });
    assert_error!(led.unwrap(), ShutDown);
}
