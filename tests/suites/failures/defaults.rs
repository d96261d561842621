//! The service's defaults, as a real server sees them.

use std::time::Duration;

use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;

use crate::{HOUR, Rig};

#[business_lock(type = "T", key = "a", service = locks)]
async fn with_defaults(locks: &LockService, rig: &Rig) -> Result<Duration, LockError> {
    until("it has its full lease", async || rig.lease_left() > ms(2000)).await;
    Ok(rig.lease_left())
}

#[business_lock(type = "T", key = "a", service = locks, timeout = 0)]
async fn only_trying(locks: &LockService) -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn the_services_defaults_fill_in_what_a_call_and_its_type_leave_out() {
    let rig = Rig::start().await;
    let builder = LockService::builder(rig.server.url()).default_timeout(PATIENCE);
    assert_error!(builder.clone().default_ttl(ms(99)).build(), Config, "at least");
    let locks = builder.default_ttl(HOUR).build().unwrap();
    let holder = rig.rival.lock(&key("a"), NOW).await.unwrap();
    assert_error!(only_trying(&locks).await, Busy);
    let (lease, ()) = tokio::join!(with_defaults(&locks, &rig), async {
        await_waiters(&rig.rival, &key("a"), 1).await;
        drop(holder);
    });
    assert!(lease.unwrap() > HOUR / 2);

    for mutex in [key("a").ttl(HOUR / 4), MutexElement::new(LockType::new("T").ttl(HOUR / 4), "a")]
    {
        assert!(locks.run(&mutex, NOW, |_| async { rig.lease_left() }).await.unwrap() <= HOUR / 4);
    }
}
