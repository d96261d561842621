//! Which service a call gets, and its waiters through an outage.

use futures_util::FutureExt;
use lock_runtime::LockService;
use lock_runtime::test_util::TestService;
use lock_tests::{assert_error, ms, soon};

use crate::{HOUR, NOW, mutex, pending};

#[test]
fn the_current_service_is_the_scoped_one() {
    let locks = LockService::in_memory();
    let _guard = locks.lock_blocking(&mutex("CURRENT"), NOW).unwrap();
    let current = locks.scope_blocking(LockService::current).unwrap();
    assert_error!(current.lock_blocking(&mutex("CURRENT"), NOW), Busy);
}

#[tokio::test]
async fn waiters_that_are_polled_all_through_an_outage_get_their_turn() {
    let (locks, wanted) = (TestService::new(), mutex("POLLED"));
    let holder = locks.lock(&wanted, NOW).await.unwrap();
    let mut waiter = pending(locks.lock(&wanted, HOUR)).await;
    locks.set_unavailable(true);
    for _ in 0..300 {
        locks.advance(ms(5));
        assert!((&mut waiter).now_or_never().is_none());
    }
    locks.set_unavailable(false);
    drop(holder);
    drop(soon(waiter).await.unwrap());
}
