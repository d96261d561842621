//! The library leaves the state of its process as it found it. This has a process of its own, with
//! no `tracing` subscriber, and each test has a different piece of that state to itself.

use std::io::Write;

use lock_harness::{PATIENCE, Server, eventually};
use lock_runtime::test_util::TestService;
use lock_runtime::{LockService, LockType, MutexElement};
use lock_tests::*;
use metrics_exporter_prometheus::PrometheusBuilder;
use rustls::crypto::CryptoProvider;

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        Log.write_all(record.args().to_string().as_bytes()).unwrap();
    }

    fn flush(&self) {}
}

#[test]
fn a_program_that_logs_through_log_goes_on_doing_so_after_a_flood() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let locks = TestService::new();
    locks.set_unavailable(true);
    for name in 0..10 {
        assert!(locks.lock_blocking(&key(name).fail_open(true), NOW).unwrap().is_degraded());
    }
    eventually("the flood is counted", || {
        !Log::lines_with(&["running degraded", "suppressed=5"]).is_empty()
    });
    tracing::error!("the program's own");
    assert_eq!(Log::lines_with(&["the program's own"]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recorder_that_is_installed_during_a_hold_gets_true_gauges() {
    let (locks, mutex) = (TestService::new(), MutexElement::new(LockType::new("LATE"), "a"));
    let guard = locks.lock(&mutex.clone().ttl(PATIENCE * 100), NOW).await.unwrap();
    let waiter = enqueue(&locks, &mutex).await;
    // By then the hold's age has been reported to nobody.
    tokio::time::sleep(ms(1500)).await;

    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let gauges = || {
        let page = exporter.render();
        ["holders", "waiters", "oldest_hold_seconds"].map(|name| {
            let series = format!(r#"business_lock_{name}{{type="LATE"}} "#);
            let value = page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok());
            value.inspect(|value: &f64| assert!(*value >= 0.0, "{page}"))
        })
    };
    eventually("they show what began earlier", || {
        matches!(gauges(), [Some(1.0), Some(1.0), Some(1.5..)])
    });
    drop(guard);
    drop(waiter.await.unwrap().unwrap());
    eventually("they are back at zero", || gauges() == [Some(0.0); 3]);
}

#[tokio::test]
async fn a_tls_provider_is_installed_only_for_a_tls_url() {
    let server = Server::start();
    LockService::connect(server.url()).await.unwrap();
    assert!(CryptoProvider::get_default().is_none());
    LockService::builder(server.url().replace("redis", "rediss") + "/#insecure").build().unwrap();
    assert!(CryptoProvider::get_default().is_some());
}
