//! Every way to take or end a hold, in every situation, leaves the same traces.

use std::cell::Cell;

use futures_util::future::LocalBoxFuture;
use lock_harness::eventually;
use lock_runtime::test_util::TestService;
use lock_runtime::{LockError, LockGuard, LockType, MutexElement, Reservation, business_lock};
use lock_tests::ms;
use tracing::level_filters::LevelFilter;

use self::Situation::*;
use crate::recording::{all_series, logged, take_own_calls, total};
use crate::spans::Log;
use crate::{HOUR, NOW};

const UNPROVED: &str = "(reservation)";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Situation {
    Success,
    Refusal,
    Outage,
    /// A reservation has ended before it is used.
    Ended,
    LossInHold,
    OutageInHold,
}

/// One call in one situation, on a store of its own.
struct Scene {
    locks: TestService,
    lock_type: LockType,
    situation: Situation,
    log: Log,
    rival: Cell<Option<LockGuard>>,
}

type Outcome = Result<(), LockError>;

impl Scene {
    fn mutex(&self) -> MutexElement {
        MutexElement::new(&self.lock_type, "k").ttl(HOUR)
    }

    /// What has been reported so far was only the preparation.
    fn begin(&self) {
        self.locks.set_unavailable(self.situation == Outage);
        self.log.clear();
        take_own_calls();
    }

    fn before_lock(&self) -> MutexElement {
        if self.situation == Refusal {
            self.rival.set(Some(self.locks.lock_blocking(&self.mutex(), NOW).unwrap()));
        }
        self.begin();
        self.mutex()
    }

    async fn reserved(&self) -> Reservation {
        let guard = self.locks.lock(&self.mutex(), NOW).await.unwrap();
        let reservation = guard.detach(HOUR).await.unwrap();
        match self.situation {
            Refusal => self.rival.set(Some(self.locks.resume(&reservation).await.unwrap())),
            Ended => self.locks.release(&reservation).await.unwrap(),
            _ => {}
        }
        self.begin();
        reservation
    }

    /// What happens while the lock is held.
    fn body(&self) -> impl FnOnce() -> Outcome + Send + use<> {
        let (locks, mutex, situation) = (self.locks.clone(), self.mutex(), self.situation);
        move || {
            match situation {
                LossInHold => assert!(locks.expire(&mutex).unwrap()),
                OutageInHold => locks.set_unavailable(true),
                _ => {}
            }
            Ok(())
        }
    }

    fn holding(&self, guard: LockGuard) -> LockGuard {
        self.body()().unwrap();
        guard
    }
}

macro_rules! locked {
    ($name:ident, [$($async:tt)?], $($option:tt)*) => {
        #[business_lock(type = lock_type, key = "k", service = locks, timeout = NOW, $($option)*)]
        $($async)? fn $name(
            locks: lock_runtime::LockService,
            lock_type: LockType,
            body: Box<dyn FnOnce() -> Outcome + Send>,
        ) -> Outcome {
            body()
        }
    };
}

locked!(on_async, [async],);
locked!(on_plain, [],);
locked!(in_background, [async], release = "background");
locked!(finishing, [async], on_cancel = "finish");
locked!(remembering, [async], remember = "1h", fingerprint = ());
locked!(remembering_plain, [], remember = "1h", fingerprint = ());
locked!(caching, [async], cache = "1h", fingerprint = ());

macro_rules! call {
    ($scene:ident, $function:ident) => {{
        $scene.before_lock();
        let Scene { locks, lock_type, .. } = $scene;
        $function(locks.service(), lock_type.clone(), Box::new($scene.body()))
    }};
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It holds a lock, and waits for the release.
    Awaits,
    /// Its span has closed by the time that its release is answered.
    Leaves,
    Stores,
    /// It waits through a refusal and an outage.
    Leads,
    Resumes,
    Redeems,
    Detaches,
    /// It changes a reservation.
    Changes,
    Forces,
    Forgets,
}

type Way = (&'static str, Kind, for<'a> fn(&'a Scene) -> LocalBoxFuture<'a, Outcome>);

macro_rules! ways {
    ($scene:ident: $($name:ident $kind:ident $call:expr;)*) => {
        &[$((stringify!($name), Kind::$kind, |$scene| Box::pin(async move { $call }))),*]
    };
}

const WAYS: &[Way] = ways! { s:
    attribute_async Awaits call!(s, on_async).await;
    attribute_plain Awaits call!(s, on_plain);
    attribute_finish Awaits call!(s, finishing).await;
    attribute_background Leaves call!(s, in_background).await;
    attribute_remember Stores call!(s, remembering).await;
    attribute_remember_plain Stores call!(s, remembering_plain);
    attribute_cache Stores call!(s, caching).await;
    lock_and_drop Leaves s.locks.lock(&s.before_lock(), NOW).await.map(|it| drop(s.holding(it)));
    lock_and_unlock Awaits s.holding(s.locks.lock(&s.before_lock(), NOW).await?).unlock().await;
    lock_blocking Awaits s.holding(s.locks.lock_blocking(&s.before_lock(), NOW)?).unlock_blocking();
    try_lock Leaves s.locks.try_lock(&s.before_lock()).await.map(|it| drop(it.map(|it| s.holding(it))));
    try_lock_blocking Awaits s.locks.try_lock_blocking(&s.before_lock()).map(|it| drop(it.map(|it| s.holding(it))));
    run Awaits s.locks.run(&s.before_lock(), NOW, async |_| s.body()()).await?;
    run_to_end Awaits s.locks.run_to_end(&s.before_lock(), NOW, async |_| s.body()()).await?;
    run_blocking Awaits s.locks.run_blocking(&s.before_lock(), NOW, |_| s.body()())?;
    once Stores {
        let body = s.body();
        s.locks.once(&s.before_lock(), NOW, HOUR, |_| async { body() }).await
    };
    cached Stores s.locks.cached(&s.before_lock(), NOW, HOUR, async |_| s.body()()).await;
    lead Leads {
        let mut first = Some(s.body());
        s.locks.lead(&s.before_lock(), |_| std::future::ready(first.take().map(|it| it()))).await.map(drop)
    };
    resume Resumes s.holding(s.locks.resume(&s.reserved().await).await?).unlock().await;
    redeem Redeems {
        let body = s.body();
        s.locks.redeem(&s.lock_type, &s.reserved().await, |_| async { body() }).await
    };
    detach Detaches {
        let guard = s.holding(s.locks.lock(&s.before_lock(), NOW).await?);
        take_own_calls();
        guard.detach(HOUR).await.map(drop)
    };
    extend Changes s.locks.extend(&s.reserved().await, HOUR).await;
    release Changes s.locks.release(&s.reserved().await).await;
    force_release Forces {
        drop(s.reserved().await);
        s.locks.set_unavailable(false);
        let holder = s.locks.inspect(&s.mutex()).await?.holders.remove(0);
        if s.situation == Refusal {
            s.locks.expire(&s.mutex())?;
        }
        s.begin();
        s.locks.force_release(&s.mutex(), &holder).await.map(drop)
    };
    forget Forgets s.locks.forget(&s.before_lock()).await;
};

/// A counter that rises by one, and its warning.
type Alarm = (&'static str, &'static str);

const LOST: Alarm = ("lost_total", "lock lost");
const UNCONFIRMED: Alarm = ("unconfirmed_releases_total", "release not confirmed");
const UNSTORED: Alarm = ("unstored_values_total", "may not be remembered");

/// The outcome of the call, that of its hold, and the alarms. `None` if it cannot happen.
fn expected(
    kind: Kind,
    situation: Situation,
) -> Option<(&'static str, Option<&'static str>, &'static [Alarm])> {
    use Kind::*;
    Some(match (kind, situation) {
        (Leads | Detaches, Refusal | Outage) | (Forgets, Refusal) => return None,
        (Changes | Forces | Forgets, LossInHold | OutageInHold) => return None,
        (Resumes | Redeems | Changes, Ended) => ("lost", None, &[]),
        (_, Ended) => return None,
        (Forces, Refusal) => ("unchanged", None, &[]),
        (_, Refusal) => ("busy", None, &[]),
        (_, Outage) => ("unavailable", None, &[]),
        (Changes | Forces | Forgets, Success) => ("changed", None, &[]),
        (Detaches, Success) => ("changed", Some("detached"), &[]),
        (_, Success) => ("acquired", Some("released"), &[]),
        (Detaches, LossInHold) => ("lost", Some("lost"), &[LOST]),
        (Stores, LossInHold) => ("acquired", Some("lost"), &[LOST, UNSTORED]),
        (_, LossInHold) => ("acquired", Some("lost"), &[LOST]),
        (Detaches, OutageInHold) => ("unavailable", Some("unconfirmed"), &[UNCONFIRMED]),
        (Stores, OutageInHold) => ("acquired", Some("released"), &[UNSTORED]),
        (Leaves, OutageInHold) => ("acquired", Some("released"), &[]),
        (_, OutageInHold) => ("acquired", Some("unconfirmed"), &[UNCONFIRMED]),
    })
}

fn scene(name: &str, situation: Situation, log: &Log) -> Scene {
    Scene {
        // A value waits this long for a store that is away.
        locks: TestService::with(|it| it.io_timeout(ms(200)).cancel_delay(NOW)),
        lock_type: format!("{name}.{situation:?}").parse().unwrap(),
        situation,
        log: log.clone(),
        rival: Cell::default(),
    }
}

#[tokio::test]
async fn each_way_to_call_has_its_counter_its_spans_and_its_log() {
    let (log, _default) = Log::start(LevelFilter::DEBUG);
    for &(way, kind, call) in WAYS {
        for situation in [Success, Refusal, Outage, Ended, LossInHold, OutageInHold] {
            let Some((outcome, hold, alarms)) = expected(kind, situation) else { continue };
            let scene = scene(way, situation, &log);
            let name = scene.lock_type.name();
            println!("{name}: {:?}", call(&scene).await);

            let label = if matches!(kind, Kind::Resumes | Kind::Changes) { UNPROVED } else { name };
            let mut calls = take_own_calls();
            // The loss is made with `force_release`, and a leader then takes its key again.
            calls.retain(|call| situation != LossInHold || !call.ends_with("=changed"));
            let times = 1 + usize::from((kind, situation) == (Kind::Leads, LossInHold));
            assert_eq!(calls, vec![format!("type={label} outcome={outcome}"); times], "{name}");

            let closed = |span: &str, label: &str, outcome: &str| {
                let start = format!(r#"{span}{{lock_type="{label}" key={name}:k "#);
                log.count(&[&start, &format!(r#"outcome="{outcome}"}}"#), "close"])
            };
            assert_eq!(closed("lock_wait", label, outcome), times, "{name}");
            if let Some(hold) = hold {
                eventually(name, || closed("lock_hold", name, hold) == 1);
            }
            let is_refused = !["acquired", "changed", "unchanged"].contains(&outcome);
            let refusals = log.count(&["DEBUG", "lock_wait{", "lock refused"]);
            assert_eq!(refusals, usize::from(is_refused), "{name}");

            for alarm @ (counter, message) in [LOST, UNCONFIRMED, UNSTORED] {
                // The rival of a forced release is the one that loses.
                let is_rivals = (kind, situation) == (Kind::Forces, Refusal);
                let line = ["WARN", message, &format!(r#"lock_type="{name}" key={name}:k"#)];
                let seen =
                    || (total(&format!("{counter} type={name}")), log.count(&line) + logged(&line));
                if alarms.contains(&alarm) {
                    eventually(&format!("{name} has {alarm:?}"), || seen() == (1.0, 1));
                } else if !is_rivals {
                    assert_eq!(seen(), (0.0, 0), "{name}: {alarm:?}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_call_that_is_refused_before_it_asks_is_counted_too() {
    #[business_lock(type = "early.Success", key = 1)]
    fn without_a_service() -> Outcome {
        Ok(())
    }

    let (log, _default) = Log::start(LevelFilter::DEBUG);
    let s = &scene("early", Success, &log);
    let check = |outcome: &str| {
        assert_eq!(take_own_calls(), [format!("type=early.Success outcome={outcome}")]);
        assert_eq!(log.count(&["lock_wait{", "lock refused"]), 1, "{outcome}");
        s.begin();
    };
    let other = scene("other", Success, &log).reserved().await;
    let done = |_| async { Outcome::Ok(()) };
    s.locks.redeem(&s.lock_type, &other, done).await.unwrap_err();
    check("invalid_key");
    s.locks.once(&s.mutex().shared(), NOW, HOUR, done).await.unwrap_err();
    check("config");
    s.locks.cached(&MutexElement::new(&s.lock_type, ""), NOW, HOUR, done).await.unwrap_err();
    check("invalid_key");
    without_a_service().unwrap_err();
    check("config");
    call!(s, remembering).await.unwrap();
    call!(s, caching).await.unwrap_err();
    check("config");
    s.locks.shutdown().await;
    s.locks.lead(&s.mutex(), done).await.unwrap_err();
    check("shut_down");
}

#[tokio::test]
async fn a_reservation_that_the_store_has_not_proved_makes_no_label_and_forges_no_line() {
    use base64::Engine;

    let (log, _default) = Log::start(LevelFilter::DEBUG);
    let locks = TestService::new();
    for number in 0..100 {
        let text = format!("sixteen bytes ..1000 2 INVENTED{number} p\nk\nERROR forged");
        let text = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(text);
        let reservation = text.parse().unwrap();
        locks.set_unavailable(number % 2 == 0);
        locks.resume(&reservation).await.unwrap_err();
        locks.extend(&reservation, HOUR).await.unwrap_err();
        locks.release(&reservation).await.unwrap_err();
        let body = |_| async { Outcome::Ok(()) };
        locks.redeem(&LockType::new("REAL"), &reservation, body).await.unwrap_err();
    }
    assert_eq!(take_own_calls().len(), 400);
    assert!(!all_series().iter().any(|series| series.contains("INVENTED")));
    assert_eq!(log.count(&[r"key=p\nk\nERROR forged", "close"]), 400);
    assert_eq!(log.count(&["\nERROR forged"]) + logged(&["\nERROR forged"]), 0);
}
