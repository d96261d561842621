//! A release in the background keeps nobody waiting for the server.

use futures_util::future::join_all;
use lock_harness::{Flow, PATIENCE};
use lock_runtime::{LockError, LockService, business_lock};

use crate::Rig;

#[business_lock(type = "T", key = "a", service = locks, release = "background")]
async fn leave_quickly(locks: &LockService, rig: &Rig) -> Result<(), LockError> {
    rig.proxy.set(Flow::BlackHole);
    Ok(())
}

#[business_lock(type = "T", key = "b", service = locks, release = "background")]
fn leave_quickly_blocking(locks: &LockService, rig: &Rig) -> Result<(), LockError> {
    rig.proxy.set(Flow::BlackHole);
    Ok(())
}

#[tokio::test]
async fn a_release_in_the_background_is_not_waited_for() {
    let rig = Rig::start().await;
    let service = || LockService::builder(rig.proxy.url()).io_timeout(PATIENCE).connect();
    let [ours, other] =
        <[_; 2]>::try_from(join_all([service(), service()]).await).unwrap().map(Result::unwrap);
    let began = std::time::Instant::now();
    leave_quickly(&ours, &rig).await.unwrap();
    rig.proxy.set(Flow::Open);
    leave_quickly_blocking(&other, &rig).unwrap();
    assert!(began.elapsed() < PATIENCE / 3);
    rig.proxy.set(Flow::Cut);
    rig.proxy.set(Flow::Open);
    ours.shutdown().await;
    other.shutdown().await;
}
