//! A reservation whose lease runs out while it is redeemed.

use lock_runtime::LockError;
use lock_runtime::test_util::TestService;
use lock_tests::{assert_error, ms};
use tokio::sync::oneshot;

use crate::{HOUR, MINUTE, NOW, mutex};

#[tokio::test]
async fn a_redeemed_reservation_ends_although_its_lease_runs_out_before_its_guard_drops() {
    let (locks, seat) = (TestService::new(), mutex("REDEEMED"));
    let reservation = locks.lock(&seat, NOW).await.unwrap().detach(HOUR).await.unwrap();
    let keep = |lease: lock_runtime::Lease| async move { Ok::<_, LockError>(lease.keep()) };
    let kept =
        locks.redeem(&lock_runtime::LockType::new("REDEEMED"), &reservation, keep).await.unwrap();
    locks.set_unavailable(true);
    locks.advance(ms(40_000));
    assert!(!kept.is_held());
    locks.set_unavailable(false);
    locks.advance(ms(1000));
    assert_error!(locks.resume(&reservation).await, Lost);
}

#[tokio::test]
async fn a_reservation_does_not_run_out_while_it_is_redeemed() {
    let (locks, seat) = (TestService::new(), mutex("PAYING"));
    let reservation = locks.lock(&seat, NOW).await.unwrap().detach(MINUTE).await.unwrap();
    let ((start, started), (pay, paid)) = (oneshot::channel(), oneshot::channel());
    let body = async |lease: lock_runtime::Lease| {
        start.send(()).unwrap();
        paid.await.unwrap();
        Ok::<_, LockError>(lease.is_held())
    };
    let sale = locks.redeem(&lock_runtime::LockType::new("PAYING"), &reservation, body);
    let slow_gateway = async {
        started.await.unwrap();
        locks.advance(MINUTE * 5);
        assert_error!(locks.lock(&seat, NOW).await, Busy);
        pay.send(()).unwrap();
    };
    assert!(tokio::join!(sale, slow_gateway).0.unwrap());
}
