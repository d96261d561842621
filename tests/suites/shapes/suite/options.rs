//! Each option reaches the runtime.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::business_lock;
use lock_runtime::{BusyReason, Holder, LockError, LockService, LockType};

use crate::probe::{Outcome, assert_busy, assert_held, holders, is_held, locks, mutex, occupy};
use crate::probe::{pause, run};

const MINUTE: Duration = Duration::new(60, 0);

fn holder(key: u32) -> Holder {
    holders(&locks(), &mutex(key)).remove(0)
}

/// To the nearest minute, since the service's clock runs on.
fn lease_minutes(key: u32) -> u64 {
    (holder(key).lease_left().unwrap().as_secs() + 30) / 60
}

#[test]
fn durations() {
    #[business_lock(type = "T", key = 1, ttl = 120)]
    #[business_lock(type = "T", key = 2, ttl = "1h 30m")]
    #[business_lock(type = "T", key = 3, ttl = "240000ms")]
    #[business_lock(type = "T", key = 4, ttl = MINUTE * minutes, timeout = Duration::MAX)]
    fn leases(minutes: u32) -> Outcome<[u64; 4]> {
        Ok([1, 2, 3, 4].map(lease_minutes))
    }

    assert_eq!(run(async { leases(7) }).unwrap(), [2, 90, 4, 7]);
}

#[test]
fn timeout() {
    #[business_lock(type = "T", key = 1, timeout = "10m")]
    async fn work() -> Outcome {
        Ok(())
    }

    run(async {
        let _other = occupy(1);
        let mut waiting = pin!(work());
        assert!(waiting.as_mut().now_or_never().is_none());
        locks().advance(MINUTE * 5);
        assert!(waiting.as_mut().now_or_never().is_none());
        locks().advance(MINUTE * 6);
        let outcome = waiting.await;
        assert!(matches!(outcome, Err(LockError::Busy { reason: BusyReason::TimedOut, .. })));
    });
}

#[test]
fn types() {
    const TYPED: LockType = LockType::new("TYPED").prefix("T:").ttl(Duration::new(180, 0));

    #[business_lock(type = TYPED, key = 1)]
    #[business_lock(type = by_value, key = 2)]
    #[business_lock(type = by_reference, key = 3)]
    #[business_lock(type = name.parse::<LockType>()?, key = 4)]
    async fn work(by_value: LockType, by_reference: &LockType, name: &str) -> Outcome<u64> {
        (1..=4).for_each(assert_held);
        Ok(lease_minutes(1))
    }

    let lock_type: LockType = "T".parse().unwrap();
    assert_eq!(run(work(lock_type.clone(), &lock_type, "T")).unwrap(), 3);
    assert!(matches!(run(work(TYPED, &TYPED, "a b")), Err(LockError::Config { .. })));
}

#[test]
fn parts_and_keys() {
    #[business_lock(type = "T", key = (from, 7, 'x'))]
    #[business_lock(type = "T", keys = [from, (to, 1)])]
    #[business_lock(type = "T", keys = &[to, from.len()])]
    #[business_lock(type = "T", keys = &ids, guard = lease)]
    #[business_lock(type = "T", keys = ids.iter().map(|id| id * 10))]
    async fn work(from: String, to: String, ids: Vec<u32>) -> Outcome<(String, Vec<u32>)> {
        for key in [r"a\:b:7:x", "a:b", "c:1", "c", "3", "1", "2", "10", "20"] {
            assert_held(key);
        }
        assert!(lease.fence_for(2).is_some() && lease.fence_for(10).is_none());
        Ok((from + &to, ids))
    }

    assert_eq!(
        run(work("a:b".into(), "c".into(), vec![1, 2])).unwrap(),
        ("a:bc".into(), vec![1, 2])
    );
}

#[test]
fn the_key_is_evaluated_once_and_may_fail() {
    #[business_lock(type = "T", key = { calls.set(calls.get() + 1); text.parse::<u32>()? })]
    async fn work(text: &str, calls: &Cell<u32>) -> anyhow::Result<bool> {
        pause().await;
        Ok(is_held(7))
    }

    #[business_lock(type = "T", key = name.as_ref().ok_or(LockError::ShutDown)?)]
    fn optional(name: Option<String>) -> Outcome<Option<String>> {
        assert_held("a");
        Ok(name)
    }

    let calls = Cell::new(0);
    run(async {
        assert!(work("007", &calls).await.unwrap());
        assert_eq!(calls.get(), 1);
        assert!(work("x", &calls).await.unwrap_err().is::<std::num::ParseIntError>());
        assert!(optional(Some("a".into())).unwrap().is_some());
        assert!(matches!(optional(None), Err(LockError::ShutDown)));
        assert!(matches!(optional(Some(String::new())), Err(LockError::InvalidKey { .. })));
    });
}

#[test]
fn desc() {
    #[business_lock(type = "T", key = 1)]
    #[business_lock(type = "T", key = 2, desc = "a literal")]
    #[business_lock(type = "T", key = 3, desc = format!("order {id}"))]
    fn describe(id: u32) -> Outcome<[String; 3]> {
        Ok([1, 2, 3].map(|key| holder(key).description().to_owned()))
    }

    let path = concat!(module_path!(), "::describe");
    assert_eq!(run(async { describe(7) }).unwrap(), [path, "a literal", "order 7"]);
}

#[test]
fn service() {
    struct Shop {
        locks: LockService,
    }

    impl Shop {
        #[business_lock(type = "T", key = 1, service = self.locks)]
        #[business_lock(type = "T", key = 2, service = value)]
        #[business_lock(type = "T", key = 3, service = reference)]
        #[business_lock(type = "T", key = 4, service = counted)]
        #[business_lock(type = "T", key = 5, service = &self.locks)]
        async fn work(
            &self,
            value: LockService,
            reference: &LockService,
            counted: Arc<LockService>,
        ) -> Outcome<[usize; 5]> {
            assert!(!(1..=5).any(is_held), "the scoped service was used");
            Ok([1, 2, 3, 4, 5].map(|key| holders(&self.locks, &mutex(key)).len()))
        }
    }

    let own = LockService::in_memory();
    let shop = Shop { locks: own.clone() };
    assert_eq!(run(shop.work(own.clone(), &own, Arc::new(own.clone()))).unwrap(), [1; 5]);
}

#[test]
fn no_service() {
    #[business_lock(type = "T", key = 1)]
    async fn later() -> Outcome {
        panic!("the body ran")
    }

    #[business_lock(type = "T", key = 1)]
    fn now() -> Outcome {
        panic!("the body ran")
    }

    assert!(matches!(pollster::block_on(later()), Err(LockError::NotConfigured)));
    assert!(matches!(now(), Err(LockError::NotConfigured)));
}

#[test]
fn map_err_and_or_else() {
    #[business_lock(type = "T", key = 1, map_err = |error| error.to_string())]
    async fn closure() -> Result<bool, String> {
        Ok(is_held(1))
    }

    #[business_lock(type = "T", key = 1, map_err = std::io::Error::other)]
    fn path() -> std::io::Result<bool> {
        Ok(is_held(1))
    }

    #[business_lock(type = "T", key = 1, or_else = |_| ())]
    fn unit(runs: &mut u32) {
        *runs += 1;
    }

    #[business_lock(type = "T", key = 1, or_else = |_| None)]
    async fn optional() -> Option<u32> {
        Some("7".parse::<u32>().ok()? + 1)
    }

    run(async {
        let mut runs = 0;
        unit(&mut runs);
        assert!(closure().await.unwrap() && path().unwrap());
        assert_eq!(optional().await, Some(8));

        let _other = occupy(1);
        unit(&mut runs);
        assert_eq!(runs, 1);
        assert!(closure().await.unwrap_err().contains("T:1 is busy"));
        assert!(path().unwrap_err().to_string().contains("T:1 is busy"));
        assert_eq!(optional().await, None);
    });
}

#[test]
fn on_lost_and_max_hold() {
    async fn lose() {
        assert!(locks().expire(&mutex(1)).unwrap());
        pause().await;
    }

    #[business_lock(type = "T", key = 1)]
    async fn by_default() -> Outcome {
        lose().await;
        Ok(())
    }

    #[business_lock(type = "T", key = 1, on_lost = "abort", max_hold = "10m")]
    async fn overstays(stay: Duration) -> Outcome {
        locks().advance(stay);
        pause().await;
        Ok(())
    }

    #[business_lock(type = "T", key = 1, on_lost = "finish", guard = lease)]
    async fn finishes() -> Outcome<bool> {
        lose().await;
        Ok(lease.is_held())
    }

    assert!(matches!(run(by_default()), Err(LockError::Lost { .. })));
    run(overstays(MINUTE * 5)).unwrap();
    assert!(matches!(run(overstays(MINUTE * 11)), Err(LockError::Lost { .. })));
    assert!(!run(finishes()).unwrap());
}

#[test]
fn fail_open() {
    #[business_lock(type = "T", key = 1, fail_open, guard = lease)]
    async fn always() -> Outcome<bool> {
        Ok(lease.is_degraded())
    }

    #[business_lock(type = "T", key = 2, fail_open = open, guard = lease)]
    async fn chosen(open: bool) -> Outcome<bool> {
        Ok(lease.is_degraded())
    }

    assert!(!run(always()).unwrap());
    locks().set_unavailable(true);
    assert!(run(always()).unwrap() && run(chosen(true)).unwrap());
    assert!(matches!(run(chosen(false)), Err(LockError::Unavailable { .. })));
}

#[test]
fn min_hold() {
    #[business_lock(type = "T", key = 1, min_hold = "10m")]
    async fn job() -> Outcome {
        Ok(())
    }

    run(job()).unwrap();
    assert_busy(&run(job()));
    locks().advance(MINUTE * 11);
    run(job()).unwrap();
}

/// Starts calls that never end, and gives the errors of those that were refused.
fn refusals<F: Future<Output = Outcome>>(calls: usize, call: impl Fn() -> F) -> Vec<BusyReason> {
    let mut calls: Vec<_> = (0..calls).map(|_| Box::pin(locks().scope(call()))).collect();
    let refusal = |outcome| match outcome {
        Err(LockError::Busy { reason, .. }) => reason,
        other => panic!("not busy, but {other:?}"),
    };
    calls.iter_mut().filter_map(FutureExt::now_or_never).map(refusal).collect()
}

#[test]
fn modes_and_max_waiters() {
    #[business_lock(type = "T", key = 1, shared)]
    async fn reader() -> Outcome {
        std::future::pending().await
    }

    #[business_lock(type = "T", key = 2, permits = 3)]
    async fn three() -> Outcome {
        std::future::pending().await
    }

    #[business_lock(type = "T", key = 3, permits = limit)]
    async fn limited(limit: i64) -> Outcome {
        std::future::pending().await
    }

    #[business_lock(type = "T", key = 4, timeout = "10m", max_waiters = 2)]
    async fn queued() -> Outcome {
        std::future::pending().await
    }

    assert_eq!(refusals(5, reader), []);
    assert_eq!(refusals(5, three), [BusyReason::Held; 2]);
    assert_eq!(refusals(5, || limited(4)), [BusyReason::Held]);
    assert_eq!(refusals(5, queued), [BusyReason::TooManyWaiters; 2]);
    for limit in [0, -1] {
        assert_busy(&run(limited(limit)));
    }
}

#[test]
fn stacked_attributes_lock_from_the_top_down() {
    type Seen = RefCell<Vec<[bool; 3]>>;

    fn note(seen: &Seen, key: u32) -> u32 {
        seen.borrow_mut().push([1, 2, 3].map(is_held));
        key
    }

    #[business_lock(type = "T", key = note(seen, 1))]
    #[lock_runtime::business_lock(type = "T", key = note(seen, 2))]
    #[cfg_attr(test, business_lock(type = "T", key = note(seen, 3)))]
    async fn work(seen: &Seen) -> Outcome {
        note(seen, 0);
        Ok(())
    }

    let seen = Seen::default();
    run(work(&seen)).unwrap();
    assert_eq!(seen.take(), [[false; 3], [true, false, false], [true, true, false], [true; 3]]);

    let _other = occupy(3);
    assert_busy(&run(work(&seen)));
    assert!(!is_held(1) && !is_held(2));
}

#[test]
fn under_another_name_they_lock_from_the_bottom_up() {
    use lock_runtime::business_lock as locked;

    #[locked(type = "T", key = 1)]
    #[locked(type = "T", key = u32::from(is_held(1)) + 10)]
    fn work() -> Outcome<bool> {
        Ok(is_held(1) && is_held(10))
    }

    assert!(run(async { work() }).unwrap());
}
