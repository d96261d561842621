//! Leaders under a test's controls.

use futures_util::FutureExt;
use lock_runtime::test_util::TestService;
use lock_tests::{assert_error, ms, soon};
use tokio::sync::oneshot;

use crate::{HOUR, MINUTE, mutex, pending, recording};

#[tokio::test]
async fn a_leader_waits_out_an_outage_reigns_quietly_and_has_five_seconds_to_stop() {
    recording::start();
    let (locks, relay) = (TestService::new(), mutex("LEAD").fail_open(true));
    locks.set_unavailable(true);
    let (sender, mut reigns) = tokio::sync::mpsc::unbounded_channel();
    let service = locks.service();
    let leader = tokio::spawn(async move {
        let reign = |lease| {
            sender.send(lease).unwrap();
            std::future::pending::<()>()
        };
        service.lead(&relay, reign).await
    });
    tokio::time::sleep(ms(100)).await;
    assert!(reigns.is_empty());
    locks.set_unavailable(false);
    let lease = soon(reigns.recv()).await.unwrap();
    locks.advance(HOUR);
    assert_eq!(recording::logged(&["WARN", "LEAD"]), 0);

    let shutdown = pending(locks.shutdown()).await;
    assert!(lease.stopping().now_or_never().is_some());
    locks.advance(ms(2000));
    assert!(lease.is_held());
    locks.advance(ms(3000));
    assert!(!lease.is_held());
    assert_error!(soon(leader).await.unwrap(), ShutDown);
    soon(shutdown).await;
}

#[tokio::test]
async fn a_leader_has_the_grace_that_the_builder_gives() {
    let locks = TestService::with(|builder| builder.lead_grace(MINUTE));
    let (service, (leads, is_leading)) = (locks.service(), oneshot::channel());
    let mut leads = Some(leads);
    let reign = move |lease| {
        leads.take().unwrap().send(lease).unwrap();
        std::future::pending::<()>()
    };
    let leader = tokio::spawn(async move { service.lead(&mutex("GRACE"), reign).await });
    let lease = is_leading.await.unwrap();
    locks.ping().await.unwrap();
    let shutdown = pending(locks.shutdown()).await;
    assert_error!(locks.ping().await, ShutDown);
    locks.advance(MINUTE / 2);
    assert!(lease.is_held());
    locks.advance(MINUTE);
    soon(shutdown).await;
    assert_error!(leader.await.unwrap(), ShutDown);
}
