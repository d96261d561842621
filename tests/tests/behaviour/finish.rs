use futures_util::FutureExt;
use lock_runtime::{LockError, LockType, MutexElement, business_lock};
use lock_tests::*;
use tokio::sync::oneshot;

on_every_store!(
    a_started_body_keeps_its_locks_and_its_scope_and_is_remembered,
    a_call_that_still_waits_is_cancelled,
    a_started_body_keeps_its_callers_holds_too,
);

fn memo() -> MutexElement {
    MutexElement::new(LockType::new("FINISH"), "a")
}

#[business_lock(type = "FINISH", key = "a", timeout = 60, remember = "1h", fingerprint = ())]
#[business_lock(type = "T", key = "a", timeout = 60)]
async fn work(
    started: oneshot::Sender<()>,
    go_on: oneshot::Receiver<u32>,
) -> Result<u32, LockError> {
    started.send(()).unwrap();
    nested(go_on.await.unwrap()).await
}

/// It needs the scoped service, and to re-enter.
#[business_lock(type = "T", key = "a")]
async fn nested(value: u32) -> Result<u32, LockError> {
    Ok(value)
}

async fn a_started_body_keeps_its_locks_and_its_scope_and_is_remembered(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    tokio::select! { _ = ours.scope(work(started, told)) => panic!(), _ = has_started => {} }
    for mutex in [key("a"), memo()] {
        assert_error!(theirs.lock(&mutex, ms(50)).await, Busy);
    }
    let replay = tokio::spawn(theirs.scope(work(oneshot::channel().0, oneshot::channel().1)));
    await_waiters(&theirs, &memo(), 1).await;
    go_on.send(7).unwrap();
    assert_eq!(replay.await.unwrap().unwrap(), 7);
    ours.forget(&memo()).await.unwrap();

    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    tokio::select! { _ = ours.scope(work(started, told)) => panic!(), _ = has_started => {} }
    assert!(ours.shutdown().now_or_never().is_none());
    go_on.send(8).unwrap();
    ours.shutdown().await;
    assert!(is_free(&theirs, &key("a")).await);
    theirs.forget(&memo()).await.unwrap();
}

async fn a_call_that_still_waits_is_cancelled(backend: &Backend) {
    let locks = backend.client().await;
    let _holder = locks.lock(&key("a"), NOW).await.unwrap();
    let (started, has_started) = oneshot::channel();
    let (call, mutex) = (locks.scope(work(started, oneshot::channel().1)), key("a"));
    tokio::select! { _ = call => panic!(), () = await_waiters(&locks, &mutex, 1) => {} }
    assert!(has_started.await.is_err());
    until("its first lock is free", async || is_free(&locks, &memo()).await).await;
}

#[business_lock(type = "PAYMENT", key = "a", on_cancel = "finish")]
async fn pay(
    started: oneshot::Sender<()>,
    go_on: oneshot::Receiver<u32>,
    outcome: oneshot::Sender<Result<u32, LockError>>,
) -> Result<(), LockError> {
    started.send(()).unwrap();
    outcome.send(nested(go_on.await.unwrap()).await).unwrap();
    Ok(())
}

async fn a_started_body_keeps_its_callers_holds_too(backend: &Backend) {
    let (locks, order) = (backend.client().await, key("a"));
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let (outcome, second_half) = oneshot::channel();
    let request = locks.scope(locks.run(&order, NOW, |_| pay(started, told, outcome)));
    tokio::select! { _ = request => panic!(), _ = has_started => {} }
    let retry = enqueue(&locks, &order).await;
    go_on.send(7).unwrap();
    assert_eq!(second_half.await.unwrap().unwrap(), 7);
    drop(retry.await.unwrap().unwrap());
}
