//! What a real exporter shows. It has a process of its own, since it installs a recorder.

use std::sync::LazyLock;
use std::time::Duration;

use lock_harness::{Flow, Proxy, Server, eventually};
use lock_runtime::test_util::TestService;
use lock_runtime::{LockService, LockType, MutexElement};
use lock_tests::*;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const HOUR: Duration = Duration::from_secs(3600);
const MANUAL: &str = include_str!("../../docs/operations.md");

static EXPORTER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    // The manual's begins.
    let seconds = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
    let builder = PrometheusBuilder::new().set_buckets(&seconds).unwrap();
    let exporter = builder.install_recorder().unwrap();
    // The manual's ends.
    exporter.run_upkeep();
    exporter
});

#[test]
fn the_exporter_of_these_tests_is_the_manuals() {
    let lines = include_str!("prometheus.rs").lines().map(str::trim);
    let code = lines.skip_while(|line| !line.ends_with("begins.")).skip(1);
    let code = Vec::from_iter(code.take_while(|line| !line.ends_with("ends.")));
    assert!(code.len() > 1 && MANUAL.contains(&code.join("\n")), "{code:?}");
}

#[test]
fn services_that_cannot_use_redis_are_shown_though_they_make_no_call() {
    let shows = |count| {
        let line = format!("\nbusiness_lock_redis_down {count}\n");
        eventually(&line, || EXPORTER.render().contains(&line));
    };
    LazyLock::force(&EXPORTER);
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let [_stays, ends] = [(); 2].map(|()| {
        let locks = LockService::builder(proxy.url()).io_timeout(ms(10_000)).build().unwrap();
        pollster::block_on(locks.ping()).unwrap();
        locks
    });
    proxy.set(Flow::Cut);
    shows(2);
    drop(ends);
    shows(1);
    proxy.set(Flow::Open);
    shows(0);
}

#[test]
fn every_metric_has_help_and_the_oldest_hold_of_any_service_is_shown() {
    let exporter = &*EXPORTER;
    let oldest = || {
        let page = exporter.render();
        let series = r#"business_lock_oldest_hold_seconds{type="T"} "#;
        page.lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok())
    };
    let await_oldest = |hours: f64| {
        let expected = hours * 3600.0..=hours * 3700.0;
        eventually("the gauge follows", || oldest().is_some_and(|age| expected.contains(&age)));
    };
    let [(old_service, old), (young_service, young)] = [2, 1].map(|hours| {
        let locks = TestService::new();
        let guard = locks.lock_blocking(&key("a").ttl(HOUR), NOW).unwrap();
        locks.advance(hours * HOUR);
        (locks, guard)
    });
    await_oldest(2.0);
    drop((old, old_service));
    await_oldest(1.0);

    young_service.expire(&key("a")).unwrap();
    drop(young);
    let unconfirmed = young_service.lock_blocking(&key("b"), NOW).unwrap();
    young_service.set_unavailable(true);
    drop((unconfirmed, young_service.lock_blocking(&key("c").fail_open(true), NOW).unwrap()));
    await_oldest(0.0);

    let page = exporter.render();
    let names = |tag| {
        let described = page.lines().filter_map(|line| line.strip_prefix(tag)?.split_once(' '));
        described.map(|(name, _)| name).collect::<Vec<_>>()
    };
    assert_eq!((names("# HELP ").len(), names("# HELP ")), (13, names("# TYPE ")), "{page}");
    assert!(page.contains(r#"business_lock_calls_total{type="T",outcome="acquired"} 4"#), "{page}");
    for name in names("# HELP business_lock_") {
        assert!(MANUAL.contains(&format!("`{name}`")), "the manual leaves out {name}");
    }

    // Unlike a summary, a histogram can be added up over replicas.
    for name in ["wait_seconds", "hold_seconds"] {
        assert!(page.contains(&format!("# TYPE business_lock_{name} histogram")), "{page}");
    }
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let words = include_str!("../../docs/alerts.yml").split(|c| !is_in_name(c));
    let alerted = Vec::from_iter(words.filter(|word| word.starts_with("business_lock_")));
    assert!(!alerted.is_empty());
    for name in alerted {
        assert!(names("# TYPE ").contains(&name), "an alert names {name}, which does not exist");
    }
}

#[test]
fn a_grace_is_logged_once_and_counted() {
    LazyLock::force(&EXPORTER);
    tracing_subscriber::fmt().with_writer(|| Log).init();
    let server = Server::start();
    let locks =
        pollster::block_on(LockService::builder(server.url()).recovery_grace(HOUR).connect());
    let locks = locks.unwrap();
    server.run(&["FLUSHALL"]);
    for _ in 0..5 {
        assert_error!(
            locks.lock_blocking(&MutexElement::new(LockType::new("G"), 1), NOW),
            Unavailable
        );
        server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    }
    let logged = || Log::lines_with(&["Redis has lost data", &server.address()]).len();
    eventually("it is logged", || logged() > 0);
    eventually("it is counted", || EXPORTER.render().contains("\nbusiness_lock_graces_total 1\n"));
    assert_eq!(logged(), 1);
}
