use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use serde::Serialize;
use tokio::sync::oneshot;

on_every_store!(
    a_reused_key_is_refused_and_a_replay_is_marked,
    a_waiter_with_another_fingerprint_is_refused
);

const HOUR: Duration = Duration::from_secs(3600);

#[business_lock(type = "PAYMENT", key = "a", service = locks, timeout = 60, remember = "1h",
                fingerprint = cents, on_replay = |(cents, _)| (cents, true))]
async fn pay(locks: LockService, cents: u64) -> Result<(u64, bool), LockError> {
    Ok((cents, false))
}

async fn a_reused_key_is_refused_and_a_replay_is_marked(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    assert_eq!(pay(ours.clone(), 100).await.unwrap(), (100, false));
    assert_error!(pay(theirs.clone(), 9900).await, Mismatch, "PAYMENT:a");
    assert_eq!(pay(theirs.clone(), 100).await.unwrap(), (100, true));

    let mutex = MutexElement::new(LockType::new("PAYMENT"), "a");
    let without =
        async || ours.once(&mutex, NOW, HOUR, |_| async { Ok::<_, LockError>((1, false)) }).await;
    assert_eq!(without().await.unwrap(), (100, false));
    ours.forget(&mutex).await.unwrap();
    without().await.unwrap();
    assert_eq!(pay(theirs.clone(), 9900).await.unwrap(), (1, true));
    ours.forget(&mutex).await.unwrap();
}

async fn a_waiter_with_another_fingerprint_is_refused(backend: &Backend) {
    let (ours, theirs) = backend.pair().await;
    let ([first, second], (started, has_started)) =
        ([1, 2].map(|it| key("a").fingerprint(&it)), oneshot::channel());
    let (go_on, told) = oneshot::channel();
    let body = |_| async move {
        started.send(()).unwrap();
        Ok::<u32, LockError>(told.await.unwrap())
    };
    let duplicate = async {
        has_started.await.unwrap();
        theirs.once(&second, HOUR, HOUR, |_| async { Ok::<_, LockError>(2) }).await
    };
    let (ran, refused, ()) = tokio::join!(ours.once(&first, NOW, HOUR, body), duplicate, async {
        await_waiters(&ours, &key("a"), 1).await;
        go_on.send(1).unwrap();
    });
    assert_eq!(ran.unwrap(), 1);
    assert_error!(refused, Mismatch);
    ours.forget(&key("a")).await.unwrap();
}

async fn are_alike(first: impl Serialize, second: impl Serialize) -> bool {
    let locks = LockService::in_memory();
    let call =
        async |mutex| locks.once(&mutex, NOW, HOUR, |_| async { Ok::<_, LockError>(()) }).await;
    call(key("a").fingerprint(&first)).await.unwrap();
    match call(key("a").fingerprint(&second)).await {
        Err(LockError::Mismatch { .. }) => false,
        result => result.map(|()| true).unwrap(),
    }
}

#[tokio::test]
async fn a_fingerprint_depends_on_what_a_value_says() {
    let map = || HashMap::<_, _>::from_iter((0..100).map(|n| ((n, "key"), vec![u128::MAX - n])));
    assert!(are_alike(map(), map()).await && are_alike(map(), BTreeMap::from_iter(map())).await);
    assert!(are_alike(5_u8, 5_i64).await && are_alike(f64::NAN, -f64::NAN).await);
    assert!(!are_alike(["ab", "c"], ["a", "bc"]).await && !are_alike([1, 2], [2, 1]).await);
    assert!(
        !are_alike(Some(None::<u8>), None::<u8>).await && !are_alike(f64::INFINITY, f64::NAN).await
    );
    assert!(!are_alike(Ok::<_, u8>(1), Err::<u8, _>(1)).await && !are_alike(1, "1").await);
}

async fn replay<T: Serialize + serde::de::DeserializeOwned + Clone + Send + 'static>(
    value: T,
) -> Result<T, LockError> {
    let (locks, mutex) = (LockService::in_memory(), key("a"));
    let call = || locks.once(&mutex, NOW, HOUR, |_| std::future::ready(Ok(value.clone())));
    call().await?;
    call().await
}

#[tokio::test]
async fn a_value_that_json_would_change_is_not_replayed() {
    assert_error!(replay(Some(())).await, NotReplayable, "null");
    assert_error!(replay(vec![Some(None::<u8>)]).await, NotReplayable, "null");
    assert_error!(replay(BTreeMap::from([(1, Some(f64::INFINITY))])).await, NotReplayable, "null");
    assert_error!(replay(Some(serde_json::Value::Null)).await, NotReplayable, "null");
    let sound = (None::<u8>, Some(Some(1)), (), "null".to_owned());
    assert_eq!(replay(sound.clone()).await.unwrap(), sound);
}

#[business_lock(type = "GENERIC", key = "a", service = locks, remember = "1h")]
fn load<T: Default + Serialize + serde::de::DeserializeOwned>(
    locks: &LockService,
) -> Result<T, LockError> {
    Ok(T::default())
}

#[test]
fn a_generic_function_remembers_one_type_of_value() {
    let locks = LockService::in_memory();
    assert_eq!((load::<u8>(&locks).unwrap(), load::<u8>(&locks).unwrap()), (0, 0));
    assert_error!(load::<u64>(&locks), Config, "u8 and for u64");
}
