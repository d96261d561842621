use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use lock_runtime::{LockError, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use serde::{Deserialize, Serialize};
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

/// As serde_json gives a number if any crate of the program turns `arbitrary_precision` on.
#[derive(Serialize)]
#[serde(rename = "$serde_json::private::Number")]
struct Precise {
    #[serde(rename = "$serde_json::private::Number")]
    text: &'static str,
}

#[tokio::test]
async fn a_fingerprint_does_not_depend_on_serde_jsons_features() {
    for text in
        ["0", "-0", "17", "-17", "1.50", "1e+2", "18446744073709551615", "18446744073709551616"]
    {
        let plain =
            || BTreeMap::from([("a", serde_json::from_str::<serde_json::Value>(text).unwrap())]);
        let precise = || BTreeMap::from([("a", Precise { text })]);
        assert!(
            are_alike(plain(), precise()).await && are_alike(precise(), plain()).await,
            "{text}"
        );
        assert!(are_alike(precise(), precise()).await && !are_alike(precise(), 17).await, "{text}");
    }
    let [wei, one_more] =
        ["100000000000000000000", "100000000000000000001"].map(|text| Precise { text });
    assert!(!are_alike(wei, one_more).await);
    // Format 3 hashed it as any other struct.
    let as_stored = BTreeMap::from([("$serde_json::private::Number", "1.5")]);
    assert!(are_alike(as_stored, Precise { text: "1.5" }).await);
}

#[tokio::test]
async fn a_new_field_that_is_skipped_while_it_is_none_keeps_the_fingerprint() {
    #[derive(Serialize)]
    struct Order {
        cents: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        coupon: Option<u8>,
    }
    let before = || BTreeMap::from([("cents", 500)]);
    assert!(are_alike(before(), Order { cents: 500, coupon: None }).await);
    assert!(!are_alike(before(), Order { cents: 500, coupon: Some(1) }).await);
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Card(u8);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Coupon(u8);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Outcome {
    Paid { id: u8 },
    Declined { id: u8, reason: String },
    Refunded { id: u8 },
    ByCard(Card),
    ByCoupon(Coupon),
}

#[tokio::test]
async fn an_untagged_enum_is_replayed_as_its_own_variant_or_not_at_all() {
    for sound in [Outcome::Paid { id: 1 }, Outcome::ByCard(Card(1))] {
        assert_eq!(replay(sound.clone()).await.unwrap(), sound);
    }
    for other in [Outcome::Declined { id: 1, reason: "funds".into() }, Outcome::ByCoupon(Coupon(1))]
    {
        assert_error!(replay(other.clone()).await, NotReplayable, "untagged");
        assert_error!(replay(vec![Some(other)]).await, NotReplayable, "untagged");
    }
    assert_error!(replay(Outcome::Refunded { id: 1 }).await, NotReplayable, "untagged");
}

#[tokio::test]
async fn a_copy_that_only_lies_otherwise_in_memory_is_replayed() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Sealed(#[serde(serialize_with = "with_nonce")] u64);

    fn with_nonce<S: serde::Serializer>(_: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(fastrand::u64(..))
    }

    let sets =
        HashMap::<_, _>::from_iter((0..20).map(|n| (n, HashSet::<u32>::from_iter(0..n * 20))));
    assert_eq!(replay(sets.clone()).await.unwrap(), sets);
    assert_eq!(replay(Cow::Borrowed("paid")).await.unwrap(), "paid");
    let json = serde_json::json!({ "a": [1, -1, 0.1, u64::MAX, null, "x"] });
    assert_eq!(replay((json.clone(), 0.1_f32)).await.unwrap(), (json, 0.1));
    replay(Sealed(1)).await.unwrap();
}

#[business_lock(type = "NOTHING", key = "a", service = locks, remember = "1h", fingerprint = ())]
fn unchecked(locks: &LockService, value: u8) -> Result<u8, LockError> {
    Ok(value)
}

#[tokio::test]
async fn an_empty_fingerprint_is_none() {
    let (locks, mutex) =
        (LockService::in_memory(), MutexElement::new(LockType::new("NOTHING"), "a"));
    let body = |_| async { Ok::<u8, LockError>(1) };
    locks.once(&mutex.fingerprint(&500), NOW, HOUR, body).await.unwrap();
    assert_eq!(unchecked(&locks, 2).unwrap(), 1);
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
