//! What a real exporter shows. It has a process of its own, since it installs a recorder.

use std::time::Duration;

use lock_harness::eventually;
use lock_runtime::test_util::TestService;
use lock_tests::*;
use metrics_exporter_prometheus::PrometheusBuilder;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn every_metric_has_help_and_the_oldest_hold_of_any_service_is_shown() {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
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
    assert_eq!((names("# HELP ").len(), names("# HELP ")), (9, names("# TYPE ")), "{page}");
    assert!(page.contains(r#"business_lock_calls_total{type="T",outcome="acquired"} 4"#), "{page}");
    let manual = include_str!("../../docs/operations.md");
    for name in names("# HELP business_lock_") {
        assert!(manual.contains(&format!("`{name}`")), "the manual leaves out {name}");
    }
}
