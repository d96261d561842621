//! Each test has a subscriber on its own thread only, so an event from the service's thread is
//! seen only if it follows its call's span.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_harness::{Server, eventually};
use lock_runtime::{LockError, LockService, business_lock};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Span, error_span};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{HOUR, NOW, mutex, pending, recording, service};

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl io::Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push(String::from_utf8_lossy(event).into());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub fn start(level: LevelFilter) -> (Self, DefaultGuard) {
        // With no global subscriber, another test's thread could turn a call site off for all.
        recording::start();
        let log = Self::default();
        let writer = log.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::CLOSE);
        (
            log,
            tracing::subscriber::set_default(
                subscriber.with_writer(move || writer.clone()).finish(),
            ),
        )
    }

    pub fn count(&self, parts: &[&str]) -> usize {
        let has_all = |line: &&String| parts.iter().all(|part| line.contains(part));
        self.0.lock().unwrap().iter().filter(has_all).count()
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    #[track_caller]
    pub fn expect(&self, parts: &[&str]) {
        eventually(&format!("{parts:?} is logged"), || self.count(parts) > 0);
    }
}

#[tokio::test]
async fn the_wait_and_the_hold_are_spans_in_the_callers_with_their_outcomes() {
    let ((log, _default), locks, mutex) =
        (Log::start(LevelFilter::DEBUG), LockService::in_memory(), mutex("SPAN"));
    let request = |id| error_span!("request", id);
    let guard = locks.lock(&mutex, NOW).instrument(request(1)).await.unwrap();
    locks.lock(&mutex, NOW).instrument(request(2)).await.unwrap_err();
    drop(pending(locks.lock(&mutex, HOUR).instrument(request(3))).await);
    let kept = guard.keep();
    drop(guard);

    let wait = |id| format!(r#"request{{id={id}}}:lock_wait{{lock_type="SPAN" key=SPAN:k42"#);
    log.expect(&[&wait(1), r#"outcome="acquired""#, "close"]);
    log.expect(&[&wait(2), "lock refused"]);
    log.expect(&[&wait(2), r#"outcome="busy""#, "close"]);
    log.expect(&[&wait(3), "waiting for a lock"]);
    log.expect(&[&wait(3), r#"outcome="cancelled""#, "close"]);
    assert!(
        !log.0.lock().unwrap().iter().any(|line| line.contains("lock_hold")),
        "it is still held"
    );
    let hold = format!(
        r#"request{{id=1}}:lock_hold{{lock_type="SPAN" key=SPAN:k42 fence={}"#,
        kept.fence()
    );
    drop(kept);
    log.expect(&[&hold, r#"outcome="released""#, "close"]);
}

#[tokio::test]
async fn a_body_that_is_cut_short_says_so_and_is_counted_once() {
    #[business_lock(type = "CUT_ABOVE", key = 1)]
    #[business_lock(type = "CUT", key = 1)]
    async fn hang() -> Result<(), LockError> {
        std::future::pending().await
    }

    let ((log, _default), locks) = (Log::start(LevelFilter::INFO), LockService::in_memory());
    drop(pending(locks.scope(hang())).await);
    for name in [r#""CUT_ABOVE""#, r#""CUT""#] {
        log.expect(&["lock_hold{", name, r#"outcome="cut_short""#, "close"]);
    }
    let count = |name| recording::total(&format!("cut_short_total type={name}"));
    assert_eq!(["CUT_ABOVE", "CUT"].map(count), [0.0, 1.0]);
}

#[tokio::test]
async fn the_wait_for_several_keys_names_the_one_that_was_busy() {
    let ((log, _default), locks) = (Log::start(LevelFilter::INFO), LockService::in_memory());
    let _guard = locks.lock(&lock_tests::keys([2, 3]), NOW).await.unwrap();
    locks.lock(&lock_tests::keys([1, 2]), NOW).await.unwrap_err();
    log.expect(&[r#"lock_wait{lock_type="T" key=T:2 outcome="acquired"}"#]);
    log.expect(&[r#"lock_wait{lock_type="T" key=T:2 outcome="busy"}"#]);
}

#[tokio::test]
async fn a_loss_that_the_service_finds_is_in_the_holds_span_or_else_the_callers() {
    let server = Server::start();
    for (level, name, span) in
        [(LevelFilter::INFO, "SPAN_ON", "}:lock_hold{"), (LevelFilter::WARN, "SPAN_OFF", "}: ")]
    {
        let ((log, _default), locks) = (Log::start(level), service(&server.url()));
        let mutex = mutex(name).max_hold(Duration::from_millis(300));
        let call = locks.run(&mutex, HOUR, |_| std::future::pending::<()>());
        call.instrument(error_span!("request", id = 7)).await.unwrap_err();
        log.expect(&[&format!("request{{id=7{span}"), "lock lost", name]);
        if level == LevelFilter::INFO {
            log.expect(&["lock_hold{", r#"outcome="lost""#, "close"]);
        }
    }
}

#[tokio::test]
async fn a_bodys_current_span_is_its_own_and_only_an_instrument_below_has_the_wait() {
    #[tracing::instrument(skip_all)]
    #[business_lock(type = "ABOVE", key = 1)]
    async fn above() -> Result<Span, LockError> {
        Ok(Span::current())
    }

    #[business_lock(type = "BELOW", key = 1)]
    #[tracing::instrument(skip_all)]
    async fn below() -> Result<Span, LockError> {
        Ok(Span::current())
    }

    let ((log, _default), locks) = (Log::start(LevelFilter::INFO), LockService::in_memory());
    let spans = [locks.scope(above()).await, locks.scope(below()).await];
    assert_eq!(spans.map(|span| span.unwrap().metadata().unwrap().name()), ["above", "below"]);
    log.expect(&[r#" lock_wait{lock_type="ABOVE""#]);
    log.expect(&[r#" below:lock_wait{lock_type="BELOW""#]);
}
