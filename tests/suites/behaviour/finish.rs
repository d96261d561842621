use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock, finishing};
use lock_tests::*;
use tokio::sync::oneshot::{self, error::TryRecvError};

on_every_store!(
    a_started_body_keeps_its_locks_and_its_scope_and_is_remembered,
    a_call_that_still_waits_is_cancelled,
    a_started_body_keeps_its_callers_holds_too,
    a_request_goes_on_to_its_end_if_a_body_is_running,
    a_request_is_dropped_before_its_body_and_after_it,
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

struct Shop(LockService);

impl Shop {
    #[business_lock(type = "T", key = "outer", service = self.0)]
    #[business_lock(type = "T", key = "a", service = self.0, timeout = 60)]
    async fn sell(&self, work: impl Future<Output = ()>) -> Result<(), LockError> {
        work.await;
        Ok(())
    }
}

async fn a_request_goes_on_to_its_end_if_a_body_is_running(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let (ended, has_ended) = oneshot::channel();
    // The body counts for each `finishing` round it, though it is not polled with them.
    let request = finishing(async move {
        let sale = finishing(async move {
            let work = async {
                started.send(()).unwrap();
                told.await.unwrap();
            };
            Shop(ours).sell(work).await
        });
        let mut sales = FuturesUnordered::from_iter([sale]);
        ended.send(sales.next().await.unwrap()).unwrap();
    });
    tokio::select! { () = request => panic!(), _ = has_started => {} }
    assert_error!(theirs.lock(&key("a"), NOW).await, Busy);
    go_on.send(()).unwrap();
    has_ended.await.unwrap().unwrap();
    drop(theirs.lock(&keys(["outer", "a"]), NOW).await.unwrap());
}

async fn a_request_is_dropped_before_its_body_and_after_it(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let (shop, holder) = (Shop(locks.clone()), locks.lock(&mutex, NOW).await.unwrap());
    let (alive, mut is_alive) = oneshot::channel::<()>();
    let request = finishing(async move { shop.sell(async move { drop(alive) }).await });
    tokio::select! { _ = request => panic!(), () = await_waiters(&locks, &mutex, 1) => {} }
    assert_eq!(is_alive.try_recv(), Err(TryRecvError::Closed));
    drop(holder);

    let (shop, (sold, has_sold)) = (Shop(locks.clone()), oneshot::channel());
    let (alive, mut is_alive) = oneshot::channel::<()>();
    let request = finishing(async move {
        shop.sell(tokio::task::yield_now()).await.unwrap();
        let _kept = (alive, shop.0.lock(&key("a"), NOW).await.unwrap());
        sold.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    tokio::select! { () = request => panic!(), _ = has_sold => {} }
    assert_eq!(is_alive.try_recv(), Err(TryRecvError::Closed));
}
