//! A body that is dropped before its end. The delay is the default one, and each test has a lower
//! bound on it, so a slow machine cannot fail one.

use std::future::pending;
use std::time::{Duration, Instant};

use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockService, MutexElement, business_lock};
use lock_tests::*;
use tokio::sync::oneshot;

on_every_store!(
    its_keys_stay_taken_for_every_service,
    a_nested_body_delays_the_hold_that_it_shares,
    max_hold_delays_each_of_the_stacked_locks,
    nothing_else_is_delayed,
);

/// The default, less what a server's clock may round away.
const DELAY: Duration = ms(990);
const HOUR: Duration = Duration::from_secs(3600);

/// Drops a body that has started, and gives a moment before that.
async fn cut_short(locks: &LockService, mutex: &MutexElement) -> Instant {
    let (started, has_started) = oneshot::channel();
    let call = locks.run(mutex, NOW, |_| async {
        started.send(()).unwrap();
        pending::<()>().await;
    });
    tokio::select! { result = call => panic!("{result:?}"), at = async {
        has_started.await.unwrap();
        Instant::now()
    } => at }
}

async fn assert_delayed(locks: &LockService, name: &str, since: Instant) {
    let _guard = locks.lock(&key(name), ms(20_000)).await.unwrap();
    assert!(since.elapsed() >= DELAY, "{name} was free after {:?}", since.elapsed());
}

async fn its_keys_stay_taken_for_every_service(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let dropped = cut_short(&ours, &keys(["a", "b"])).await;
    tokio::join!(assert_delayed(&ours, "a", dropped), assert_delayed(&theirs, "b", dropped));
}

async fn a_nested_body_delays_the_hold_that_it_shares(backend: &Backend) {
    let ((ours, theirs), both) = (backend.pair().await, keys(["a", "b"]));
    let dropped = ours.run(&both, NOW, async |_| cut_short(&ours, &key("a")).await).await.unwrap();
    drop(theirs.lock(&key("b"), NOW).await.unwrap());
    assert_delayed(&theirs, "a", dropped).await;
}

#[business_lock(type = "T", key = "a", service = locks)]
#[business_lock(type = "T", key = "b", service = locks, timeout = 60, max_hold = "300ms")]
async fn hang(locks: &LockService) -> Result<(), LockError> {
    pending().await
}

async fn max_hold_delays_each_of_the_stacked_locks(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let dropped = Instant::now() + ms(300);
    assert_error!(hang(&ours).await, Lost, "max_hold");
    tokio::join!(assert_delayed(&theirs, "a", dropped), assert_delayed(&ours, "b", dropped));
}

async fn nothing_else_is_delayed(backend: &Backend) {
    let (locks, mutex) =
        (backend.client_with(|builder| builder.cancel_delay(HOUR)).await, key("a"));
    let assert_free =
        async || locks.lock(&mutex, PATIENCE / 4).await.unwrap().unlock().await.unwrap();

    for mutex in [key("a").shared(), key("a").permits(1)] {
        cut_short(&locks, &mutex).await;
        assert_free().await;
    }

    let (started, has_started) = oneshot::channel();
    let fill = locks.cached::<(), LockError, _>(&mutex, NOW, HOUR, |_| async {
        started.send(()).unwrap();
        pending().await
    });
    tokio::select! { _ = fill => panic!(), _ = has_started => {} }
    assert_free().await;

    // It has its first lock, and has not started.
    let (second, _holder) = (key("b"), locks.lock(&key("b"), NOW).await.unwrap());
    tokio::select! { _ = hang(&locks) => panic!(), () = await_waiters(&locks, &second, 1) => {} }
    assert_free().await;

    let service = locks.clone();
    let panicked = tokio::spawn(async move {
        let body = |_| async {
            tokio::task::yield_now().await;
            panic!("on purpose")
        };
        service.run(&key("a"), NOW, body).await.map(|(): ()| ())
    });
    assert!(panicked.await.unwrap_err().is_panic());
    assert_free().await;

    // What `max_hold` ends here is a guard, since the body has returned.
    let brief = key("a").max_hold(ms(300));
    let _kept = locks.run(&brief, NOW, |lease| async move { lease.keep() }).await.unwrap();
    assert_free().await;
}
