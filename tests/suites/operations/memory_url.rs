//! `memory://` and `TestService::with`: the service's options, with no server.

use std::time::Duration;

use lock_runtime::test_util::TestService;
use lock_runtime::{Credentials, LockError, LockService, business_lock};
use lock_tests::assert_error;

use crate::{HOUR, MINUTE, NOW, mutex, pending};

#[business_lock(type = "USER", key = "k42", service = locks, guard = lease)]
async fn is_degraded(locks: &LockService) -> Result<bool, LockError> {
    Ok(lease.is_degraded())
}

#[tokio::test]
async fn the_builders_options_apply() {
    let builder = LockService::builder(" MEMORY:// ").namespace("shop:").default_ttl(HOUR);
    let builder = builder.replica_acks(2).sentinel_credentials(Credentials::new("app", "secret"));
    for locks in [builder.clone().build().unwrap(), builder.connect().await.unwrap()] {
        locks.ping().await.unwrap();
        let _guard = locks.lock(&mutex("USER"), NOW).await.unwrap();
        assert_error!(is_degraded(&locks).await, Busy, "shop:USER:k42");
        let holders = locks.inspect(&mutex("USER")).await.unwrap().holders;
        assert!(holders[0].lease_left() > Some(30 * MINUTE));
    }
}

#[tokio::test]
async fn a_test_service_waits_and_fails_open_as_its_options_say() {
    let locks = TestService::with(|builder| builder.default_timeout(HOUR).fail_open(true));
    let guard = locks.lock(&mutex("USER"), NOW).await.unwrap();
    let waiter = pending(is_degraded(&locks)).await;
    guard.unlock().await.unwrap();
    assert!(!waiter.await.unwrap());

    locks.set_unavailable(true);
    assert!(is_degraded(&locks).await.unwrap());
}

#[test]
fn what_redis_would_refuse_is_refused() {
    let builder = || LockService::builder("memory://");
    assert_error!(builder().default_ttl(Duration::ZERO).build(), Config, "ttl");
    assert_error!(builder().io_timeout(Duration::ZERO).build(), Config, "io_timeout");
    assert_error!(builder().namespace("{shop").build(), Config, "hash tag");
    assert_error!(LockService::builder("memory://shared").build(), Config, "nothing may follow");
}

#[test]
#[should_panic = "at least 100ms"]
fn a_test_service_with_a_bad_option_says_so() {
    TestService::with(|builder| builder.default_ttl(Duration::ZERO));
}

#[tokio::test]
async fn tokens_rise_from_one_service_to_the_next() {
    let mut last = 0;
    for _ in 0..20 {
        let locks = LockService::connect("memory://").await.unwrap();
        for _ in 0..100 {
            let token = locks.lock(&mutex("USER"), NOW).await.unwrap().fence();
            assert!(token > std::mem::replace(&mut last, token));
        }
    }
}
