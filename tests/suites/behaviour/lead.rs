use lock_runtime::{Lease, LockError, LockService};
use lock_tests::*;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

on_every_store!(a_leader_that_loses_its_lease_leads_again, a_standby_takes_over_at_shutdown);

/// Tells of each reign, and returns when it is asked to stop.
fn campaign(
    locks: &LockService,
) -> (mpsc::UnboundedReceiver<Lease>, JoinHandle<Result<i64, LockError>>) {
    let (locks, (sender, reigns)) = (locks.clone(), mpsc::unbounded_channel());
    let reign = move |lease: Lease| {
        sender.send(lease.clone()).unwrap();
        async move {
            lease.stopping().await;
            lease.fence()
        }
    };
    (reigns, tokio::spawn(async move { locks.lead(&key("a").max_waiters(0), reign).await }))
}

async fn a_leader_that_loses_its_lease_leads_again(backend: &Backend) {
    let locks = backend.client().await;
    let (mut reigns, leader) = campaign(&locks);
    let first = reigns.recv().await.unwrap();
    backend.revoke(&key("a")).await;
    let second = reigns.recv().await.unwrap();
    assert!(!first.is_held() && second.fence() > first.fence());
    first.stopping().await;

    locks.shutdown().await;
    assert_eq!(leader.await.unwrap().unwrap(), second.fence());
    assert_error!(locks.lead(&key("a"), |_| async {}).await, ShutDown);
}

async fn a_standby_takes_over_at_shutdown(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    assert_error!(ours.lead(&key(""), |_| async {}).await, InvalidKey);
    let (mut reigns, leader) = campaign(&ours);
    reigns.recv().await.unwrap();
    let (mut later_reigns, standby) = campaign(&theirs);
    await_waiters(&ours, &key("a"), 1).await;

    ours.shutdown().await;
    let fence = leader.await.unwrap().unwrap();
    match later_reigns.recv().await {
        Some(lease) => assert!(lease.fence() > fence),
        // In memory both are one service.
        None => return assert!(backend.locate("T:a").is_none()),
    }
    theirs.shutdown().await;
    standby.await.unwrap().unwrap();
}
