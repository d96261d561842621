use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::LockService;
use lock_tests::*;
use tokio::sync::oneshot;

on_every_store!(
    the_key_is_free_when_the_call_returns,
    a_panic_or_an_abort_releases,
    a_service_is_never_busy_against_its_own_dropped_guard,
    the_body_drops_before_the_release,
    a_guard_can_drop_anywhere,
    a_kept_guard_delays_the_release,
    shutdown_refuses_waiters_and_awaits_holders,
);

async fn the_key_is_free_when_the_call_returns(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    for locks in [&ours, &theirs].into_iter().cycle().take(50) {
        assert_eq!(locks.run(&key("a"), NOW, |_| async { Err::<(), _>(7) }).await.unwrap(), Err(7));
    }
}

async fn a_panic_or_an_abort_releases(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let locks = ours.clone();
    let panicked = tokio::spawn(async move {
        let body = async |_| -> () { panic!("on purpose") };
        locks.run(&key("a"), NOW, body).await
    });
    assert!(panicked.await.unwrap_err().is_panic());
    theirs.lock(&key("a"), NOW).await.unwrap().unlock().await.unwrap();

    let hung = tokio::spawn(async move { ours.run(&key("a"), NOW, |_| pending::<()>()).await });
    until("the body runs", async || !is_free(&theirs, &key("a")).await).await;
    hung.abort();
    drop(theirs.lock(&key("a"), Duration::from_secs(15)).await.unwrap());
}

async fn a_service_is_never_busy_against_its_own_dropped_guard(backend: &Backend) {
    let locks = backend.client().await;
    for mutex in [key("a"), key("a").shared(), key("a").permits(1)].iter().cycle().take(300) {
        drop(locks.lock(mutex, NOW).await.unwrap());
        drop(locks.lock(mutex, NOW).now_or_never());
    }
}

/// Reports, as it drops, whether a stranger can take the key.
struct Witness<'a>(&'a LockService, &'a Cell<Option<bool>>);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        let locks = self.0.clone();
        let stranger = std::thread::spawn(move || locks.lock_blocking(&key("a"), ms(100)).is_ok());
        self.1.set(stranger.join().ok());
    }
}

async fn the_body_drops_before_the_release(backend: &Backend) {
    let ((ours, theirs), mutex) = (backend.pair().await, key("a"));
    let (was_free, (started, has_started)) = (Cell::new(None), oneshot::channel());
    let body = async |_| {
        let _witness = Witness(&theirs, &was_free);
        started.send(()).unwrap();
        pending::<()>().await;
    };
    tokio::select! {
        _ = ours.run(&mutex, NOW, body) => unreachable!(),
        _ = has_started => {}
    }
    assert_eq!(was_free.get(), Some(false));
}

async fn a_guard_can_drop_anywhere(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let elsewhere = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async { drop(ours.lock(&key("in a runtime"), NOW).await.unwrap()) });
        let guard = runtime.block_on(ours.lock(&key("after its runtime"), NOW)).unwrap();
        drop((runtime, ours));
        assert!(guard.is_held());
    });
    elsewhere.join().unwrap();
    drop(theirs.lock(&keys(["in a runtime", "after its runtime"]), NOW).await.unwrap());
}

async fn a_kept_guard_delays_the_release(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let (kept, lease) =
        ours.run(&key("a"), NOW, |lease| async { (lease.keep(), lease) }).await.unwrap();
    assert!(lease.is_held());
    assert_error!(theirs.lock(&key("a"), NOW).await, Busy);
    kept.unlock().await.unwrap();

    let next = theirs.lock(&key("a"), NOW).await.unwrap();
    assert!(!lease.is_held());
    assert_error!(lease.keep().unlock().await, Lost, "released");
    next.verify().await.unwrap();
}

async fn shutdown_refuses_waiters_and_awaits_holders(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let body = async |_| {
        let waiter = enqueue(&ours, &key("a")).await;
        assert!(ours.shutdown().now_or_never().is_none());
        assert_error!(waiter.await.unwrap(), ShutDown);

        let locks = ours.clone();
        assert_error!(
            tokio::spawn(async move { locks.lock(&key("b"), NOW).await }).await.unwrap(),
            ShutDown
        );
        assert!(!is_free(&theirs, &key("a")).await);
        ours.lock(&key("nested"), NOW).await.unwrap()
    };
    let nested = ours.run(&key("a"), NOW, body).await.unwrap();
    assert!(ours.shutdown().now_or_never().is_none());
    drop(nested);
    ours.shutdown().await;
    assert!(is_free(&theirs, &key("a")).await && is_free(&theirs, &key("nested")).await);
}
