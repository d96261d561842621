//! A body that goes on without its caller.

use futures_util::FutureExt;
use lock_runtime::test_util::TestService;
use lock_runtime::{LockError, business_lock};
use lock_tests::until;
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::{MINUTE, pending, recording};

#[business_lock(type = "SPAN", key = 1, on_cancel = "finish")]
async fn speak(told: oneshot::Receiver<()>) -> Result<(), LockError> {
    told.await.unwrap();
    tracing::info!("the body went on");
    Ok(())
}

#[tokio::test]
async fn a_body_that_outlives_its_caller_keeps_its_span() {
    recording::start();
    let (locks, (go_on, told)) = (TestService::new(), oneshot::channel());
    drop(pending(locks.scope(speak(told)).instrument(tracing::info_span!("request_17"))).await);
    go_on.send(()).unwrap();
    until("it logs", async || recording::logged(&["request_17", "the body went on"]) == 1).await;
}

#[test]
fn a_body_finishes_without_tokio_too() {
    let (locks, (go_on, told)) = (TestService::new(), oneshot::channel());
    assert!(locks.scope(speak(told)).now_or_never().is_none());
    go_on.send(()).unwrap();
    drop(
        locks
            .lock_blocking(
                &lock_runtime::MutexElement::new(lock_runtime::LockType::new("SPAN"), 1),
                MINUTE,
            )
            .unwrap(),
    );
}
