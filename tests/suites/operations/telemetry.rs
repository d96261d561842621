use std::time::Duration;

use lock_harness::{Flow, PATIENCE, Proxy, Server, eventually};
use lock_runtime::test_util::TestService;
use lock_runtime::{LockService, LockType, MutexElement, business_lock};

use crate::recording::{self, all_series, logged, samples, total};
use crate::{HOUR, MINUTE, NOW, mutex, pending, service};

fn recorded() -> TestService {
    recording::start();
    TestService::new()
}

#[tokio::test]
async fn waiting_and_refusal_are_logged_and_measured_by_type() {
    let (locks, mutex) = (recorded(), mutex("WAIT"));
    let guard = locks.lock(&mutex, NOW).await.unwrap();
    locks.lock(&mutex, NOW).await.unwrap_err();
    assert_eq!(logged(&["DEBUG", "lock refused", "WAIT:k42", "password reset"]), 1);

    let waiter = pending(locks.lock(&mutex, HOUR)).await;
    assert_eq!(logged(&["DEBUG", "waiting for a lock", "lock_type=\"WAIT\"", "key=WAIT:k42"]), 1);
    assert_eq!((total("holders type=WAIT"), total("waiters type=WAIT")), (1.0, 1.0));

    std::thread::sleep(Duration::from_millis(20));
    guard.unlock().await.unwrap();
    drop(waiter.await.unwrap());
    assert_eq!((total("holders type=WAIT"), total("waiters type=WAIT")), (0.0, 0.0));
    assert_eq!(total("calls_total type=WAIT outcome=acquired"), 2.0);
    assert_eq!(total("calls_total type=WAIT outcome=busy"), 1.0);
    assert!(matches!(samples("wait_seconds type=WAIT outcome=acquired")[..], [_, (0.02..)]));
    assert!(matches!(samples("hold_seconds type=WAIT")[..], [(0.02..), _]));
    assert!(!all_series().iter().any(|series| series.contains("k42")));
}

#[tokio::test]
async fn gauges_return_to_zero_after_cancellation() {
    recording::start();
    let (server, mutex) = (Server::start(), mutex("CANCEL"));
    let gauges = || (total("holders type=CANCEL"), total("waiters type=CANCEL"));
    for locks in [LockService::in_memory(), service(&server.url())] {
        let (started, has_started) = tokio::sync::oneshot::channel();
        let mut body = Box::pin(locks.run(&mutex, NOW, |_| {
            started.send(()).unwrap();
            std::future::pending::<()>()
        }));
        tokio::select! {
            result = &mut body => panic!("{result:?}"),
            _ = has_started => {}
        }
        let queued = pending(locks.lock(&mutex, HOUR)).await;
        let offered = pending(locks.lock(&mutex, HOUR)).await;
        assert_eq!(gauges(), (1.0, 2.0));
        drop((queued, body, offered));
        eventually("the gauges are zero", || gauges() == (0.0, 0.0));
    }
    assert_eq!(total("calls_total type=CANCEL outcome=cancelled"), 4.0);
    assert_eq!(samples("hold_seconds type=CANCEL").len(), 2);
}

#[tokio::test]
async fn several_keys_are_one_call_and_a_holder_each() {
    let (locks, both) = (recorded(), MutexElement::many(LockType::new("MANY"), ["a", "k42"]));
    let guard = locks.lock(&both, NOW).await.unwrap();
    assert_eq!(total("calls_total type=MANY outcome=acquired"), 1.0);
    assert_eq!(total("holders type=MANY"), 2.0);
    drop(guard);

    let _last = locks.lock(&mutex("MANY"), NOW).await.unwrap();
    locks.lock(&both, NOW).await.unwrap_err();
    assert_eq!(total("holders type=MANY"), 1.0);
}

#[tokio::test]
async fn each_refusal_has_its_outcome() {
    let (locks, mutex) = (recorded(), mutex("OUTCOME"));
    let (server, reader) = (Server::with_config("requirepass secret"), mutex.clone().shared());
    service(&server.url()).lock(&mutex, NOW).await.unwrap_err();
    locks.lock(&MutexElement::new(LockType::new("OUTCOME"), ""), NOW).await.unwrap_err();
    locks.lock(&mutex.clone().ttl(NOW), NOW).await.unwrap_err();
    locks.run(&reader, NOW, |_| locks.lock(&mutex, NOW)).await.unwrap().unwrap_err();
    let after_loss = |_| {
        locks.expire(&mutex).unwrap();
        locks.lock(&mutex, NOW)
    };
    locks.run_to_end(&mutex, NOW, after_loss).await.unwrap().unwrap_err();
    locks.set_unavailable(true);
    locks.lock(&mutex, NOW).await.unwrap_err();
    locks.shutdown().await;
    locks.lock(&mutex, NOW).await.unwrap_err();

    for outcome in
        ["denied", "invalid_key", "config", "would_deadlock", "lost", "unavailable", "shut_down"]
    {
        assert_eq!(total(&format!("calls_total type=OUTCOME outcome={outcome}")), 1.0, "{outcome}");
    }
    assert_eq!((total("holders type=OUTCOME"), total("waiters type=OUTCOME")), (0.0, 0.0));
}

#[tokio::test]
async fn a_loss_is_reported_once_whether_a_renewal_or_the_release_finds_it() {
    recording::start();
    let server = Server::start();
    let locks = service(&server.url());
    for (name, ttl) in [("RENEWED", Duration::from_secs(6)), ("RELEASED", HOUR)] {
        let guard = locks.lock(&mutex(name).ttl(ttl), NOW).await.unwrap();
        server.run(&["DEL", &format!("{name}:k42")]);
        let lost = || total(&format!("lost_total type={name}"));
        if ttl < HOUR {
            eventually("the service's thread reports it", || lost() > 0.0);
        }
        guard.unlock().await.unwrap_err();
        assert_eq!(lost(), 1.0, "{name}");
        assert_eq!(logged(&["WARN", "lock lost", name, "deleted"]), 1, "{name}");
        assert_eq!(total(&format!("holders type={name}")), 0.0);
    }
}

#[tokio::test]
async fn a_degraded_run_is_reported() {
    let locks = recorded();
    locks.set_unavailable(true);
    drop(locks.lock(&mutex("OPEN").fail_open(true), NOW).await.unwrap());
    eventually("it is counted", || total("degraded_total type=OPEN") == 1.0);
    assert_eq!(logged(&["WARN", "running degraded", "OPEN:k42"]), 1);
    assert_eq!(total("holders type=OPEN"), 0.0);
}

#[tokio::test]
async fn a_long_hold_is_reported_once_with_its_key_escaped() {
    let locks = recorded();
    let mutex = MutexElement::new(LockType::new("LONG"), "a\nERROR forged").ttl(10 * MINUTE);
    let _guard = locks.lock(&mutex, NOW).await.unwrap();
    let reports = || logged(&["WARN", "longer than its ttl", r"key=LONG:a\nERROR forged", "held="]);
    locks.advance(5 * MINUTE);
    assert_eq!(reports(), 0);
    locks.advance(HOUR);
    assert_eq!(reports(), 1);
}

#[tokio::test]
async fn an_outage_an_unconfirmed_release_and_the_recovery_are_reported() {
    recording::start();
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (locks, address) =
        (LockService::builder(proxy.url()).build().unwrap(), format!(":{}", proxy.port()));
    let guard = locks.lock(&mutex("CUT").ttl(HOUR), PATIENCE).await.unwrap();
    proxy.set(Flow::Cut);
    guard.unlock().await.unwrap();
    assert_eq!(logged(&["WARN", "release not confirmed", "CUT:k42"]), 1);
    assert_eq!(total("unconfirmed_releases_total type=CUT"), 1.0);
    eventually("the outage is logged", || logged(&["WARN", "cannot use Redis", &address]) > 0);
    proxy.set(Flow::Open);
    eventually("its end is logged", || logged(&["INFO", "connected to Redis again", &address]) > 0);
}

#[tokio::test]
async fn a_refused_subscription_is_reported() {
    recording::start();
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "-subscribe"]);
    service(&server.url()).ping().await.unwrap();
    let warnings = || logged(&["WARN", "cannot subscribe", &server.address()]);
    eventually("it is logged", || warnings() > 0);
    assert_eq!(warnings(), 1);
}

#[test]
fn or_else_logs_what_is_not_busy() {
    #[business_lock(type = "FALLBACK", key = "k42", service = locks, or_else = |_| ())]
    fn tick(locks: &LockService) {}

    let locks = recorded();
    let guard = locks.lock_blocking(&mutex("FALLBACK"), NOW).unwrap();
    tick(&locks);
    assert_eq!(logged(&["or_else is handling"]), 0);
    drop(guard);
    locks.set_unavailable(true);
    tick(&locks);
    assert_eq!(logged(&["WARN", "or_else is handling", "unavailable"]), 1);
}

#[tokio::test]
async fn a_replay_is_counted_as_one() {
    let locks = recorded();
    for request in [1, 1, 1, 2] {
        let mutex = mutex("REPLAY").fingerprint(&request);
        let _ = locks
            .once(&mutex, NOW, crate::HOUR, |_| async { Ok::<_, lock_runtime::LockError>(()) })
            .await;
    }
    let count = |outcome| total(&format!("calls_total type=REPLAY outcome={outcome}"));
    assert_eq!(["acquired", "replayed", "mismatch"].map(count), [1.0, 2.0, 1.0]);
}

#[tokio::test]
async fn a_loss_that_only_redis_knows_of_is_reported_though_nobody_awaits_the_release() {
    recording::start();
    let server = Server::start();
    let locks = service(&server.url());
    for name in ["DROPPED", "DETACHED"] {
        let guard = locks.lock(&mutex(name).ttl(HOUR), NOW).await.unwrap();
        server.run(&["DEL", &format!("{name}:k42")]);
        match name {
            "DROPPED" => drop(guard.unlock().await),
            _ => drop(guard.detach(HOUR).await.unwrap_err()),
        }
        eventually(name, || logged(&["WARN", "lock lost", name, "deleted"]) == 1);
        assert_eq!(total(&format!("lost_total type={name}")), 1.0, "{name}");
    }
}

#[tokio::test]
async fn a_value_that_is_too_large_or_made_without_redis_is_counted_as_unstored() {
    let locks = recorded();
    let once = async |mutex: MutexElement, bytes| {
        let body = |_| async move { Ok::<_, lock_runtime::LockError>("x".repeat(bytes)) };
        locks.once(&mutex, NOW, HOUR, body).await.unwrap();
        total("unstored_values_total type=UNSTORED")
    };
    let key = |key| MutexElement::new(LockType::new("UNSTORED"), key);
    assert_eq!(once(key("small"), 1).await, 0.0);
    assert_eq!(once(key("large"), 300_000).await, 1.0);
    locks.set_unavailable(true);
    assert_eq!(once(key("degraded").fail_open(true), 1).await, 2.0);
}
