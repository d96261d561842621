//! A warning that every call would give is logged a few times, and then counted.
//! The log is the whole process's, so each test has a message or a lock type to itself.

use std::sync::Once;
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use lock_harness::Flow;
use lock_runtime::{LockGuard, LockService, LockType, MutexElement, business_lock};
use lock_tests::*;
use tokio::time::sleep;

use crate::{PROMPTLY, Rig};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 5;
const FLOOD: usize = 200;

/// How many lines have all of `parts`, and how many more events they say were left out.
fn logged(parts: &[&str]) -> (usize, usize) {
    let lines = Log::lines_with(parts);
    let left_out = |line: &String| {
        line.split_whitespace().find_map(|field| field.strip_prefix("suppressed=")?.parse().ok())
    };
    (lines.len(), lines.iter().filter_map::<usize, _>(left_out).sum())
}

/// `cause(n)` brings about `n` events, whose lines have all of `parts`.
async fn assert_limited(parts: &[&str], cause: impl AsyncFn(usize)) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| tracing_subscriber::fmt().with_writer(|| Log).init());

    let began = Instant::now();
    cause(FLOOD).await;
    until("the first lines are logged", async || logged(parts).0 > 0).await;
    let windows = began.elapsed().div_duration_f64(WINDOW) as usize + 1;
    sleep(ms(500)).await;
    let (lines, _) = logged(parts);
    assert!(lines <= windows * LINES_PER_WINDOW, "{lines} lines with {parts:?}");

    sleep(WINDOW).await;
    cause(1).await;
    let counted = until("every event is counted", async || {
        let (lines, left_out) = logged(parts);
        lines + left_out == FLOOD + 1
    });
    assert!(tokio::time::timeout(PROMPTLY, counted).await.is_ok(), "{:?}", logged(parts));
}

/// Takes `count` locks that were never taken before.
async fn take(
    locks: &LockService,
    lock_type: &'static str,
    count: usize,
    terms: impl Fn(MutexElement) -> MutexElement,
) -> Vec<LockGuard> {
    let take = async |_| {
        let mutex = terms(MutexElement::new(LockType::new(lock_type), fastrand::u64(..)));
        locks.lock(&mutex, PROMPTLY).await.unwrap()
    };
    join_all((0..count).map(take)).await
}

/// One test, so that the floods share the wait for the limit to lapse.
#[tokio::test]
async fn each_kind_of_warning_is_limited_and_counted() {
    tokio::join!(degraded(), lost(), long_hold(), unconfirmed(), handled_by_or_else(), http());
}

async fn degraded() {
    let rig = Rig::start().await;
    rig.proxy.set(Flow::Cut);
    assert_limited(&["running degraded", "FLOOD_OPEN"], async |count| {
        drop(take(&rig.locks, "FLOOD_OPEN", count, |mutex| mutex.fail_open(true)).await);
    })
    .await;
}

async fn lost() {
    let locks = LockService::in_memory();
    assert_limited(&["lock lost", "FLOOD_LOST"], async |count| {
        for guard in take(&locks, "FLOOD_LOST", count, |mutex| mutex.max_hold(ms(20))).await {
            guard.lost().await;
        }
    })
    .await;
}

async fn long_hold() {
    let locks = LockService::in_memory();
    assert_limited(&["longer than its ttl", "FLOOD_LONG"], async |count| {
        let _guards = take(&locks, "FLOOD_LONG", count, |mutex| mutex.ttl(ms(900))).await;
        sleep(ms(2000)).await;
    })
    .await;
}

async fn unconfirmed() {
    let rig = Rig::start().await;
    assert_limited(&["release not confirmed", "FLOOD_RELEASE"], async |count| {
        let guards = take(&rig.locks, "FLOOD_RELEASE", count, |mutex| mutex).await;
        rig.proxy.set(Flow::Cut);
        join_all(guards.into_iter().map(async |guard| guard.unlock().await.unwrap())).await;
        rig.proxy.set(Flow::Open);
    })
    .await;
}

async fn shut_down_service() -> LockService {
    let locks = LockService::in_memory();
    locks.shutdown().await;
    locks
}

async fn handled_by_or_else() {
    #[business_lock(type = "FLOOD_ELSE", key = 1, service = locks, or_else = |_| false)]
    fn ran(locks: &LockService) -> bool {
        true
    }
    let locks = shut_down_service().await;
    assert_limited(&["or_else is handling"], async |count| {
        assert!((0..count).all(|_| !ran(&locks)));
    })
    .await;
}

async fn http() {
    let error = shut_down_service().await.lock(&key("a"), NOW).await.unwrap_err();
    assert_limited(&["failed a request"], async |count| {
        assert!((0..count).all(|_| error.clone().into_response().status() == 503));
    })
    .await;
}
