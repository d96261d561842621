use axum::response::IntoResponse;
use lock_runtime::{BusyReason, LockError, LockService, test_util};

use crate::recording::{self, logged};
use crate::{HOUR, NOW, mutex};

const ADDRESS: &str = "redis.internal:6379";

struct Response {
    status: u16,
    retry_after: Option<String>,
    /// The headers and the body.
    whole: String,
}

async fn check_every_error(respond: impl AsyncFn(LockError) -> Response) {
    let (locks, mutex) = (LockService::in_memory(), mutex("WEB"));
    let _guard = locks.lock(&mutex, NOW).await.unwrap();
    let busy = locks.lock(&mutex, NOW).await.unwrap_err();
    let seat =
        locks.lock(&crate::mutex("WEB_ENDED"), NOW).await.unwrap().detach(HOUR).await.unwrap();
    locks.release(&seat).await.unwrap();
    recording::start();
    let pid = std::process::id().to_string();
    let secrets = ["WEB", "k42", "password reset", &pid, ADDRESS];
    assert!(secrets[..4].iter().all(|secret| busy.to_string().contains(secret)));

    for (error, status, retry_after) in [
        (busy, 409, Some("1")),
        (test_util::busy("k42", BusyReason::TimedOut), 409, Some("1")),
        (test_util::busy("k42", BusyReason::TooManyWaiters), 409, Some("1")),
        (test_util::unavailable(ADDRESS), 503, Some("1")),
        (LockError::ShutDown, 503, Some("1")),
        (test_util::invalid_key("k42"), 400, None),
        (test_util::mismatch("k42"), 422, None),
        (locks.resume(&seat).await.unwrap_err(), 410, None),
        (locks.extend(&seat, HOUR).await.unwrap_err(), 410, None),
        (test_util::lost("k42"), 500, None),
        (test_util::denied(ADDRESS), 500, None),
        (test_util::config(ADDRESS), 500, None),
        (test_util::would_deadlock("k42"), 500, None),
        (LockError::NotConfigured, 500, None),
    ] {
        let response = respond(error.clone()).await;
        assert_eq!(
            (response.status, response.retry_after.as_deref()),
            (status, retry_after),
            "{error}"
        );
        assert!(response.whole.contains("text/plain") && response.whole.ends_with('.'));
        assert!(
            !secrets.iter().any(|secret| response.whole.contains(secret)),
            "{}",
            response.whole
        );
    }

    assert_eq!(logged(&["ERROR", "WEB_ENDED"]), 0);

    for error in refusals_that_end_in_an_hour().await {
        let response = respond(error).await;
        let seconds: u64 = response.retry_after.unwrap().parse().unwrap();
        assert!(response.status == 409 && (3500..=3600).contains(&seconds), "{seconds}");
    }
    let response = respond(test_util::not_replayable("k42", ADDRESS)).await;
    assert_eq!((response.status, response.retry_after), (409, None));
}

/// Behind a reservation, a finished `min_hold`, and one that only this service knows of.
async fn refusals_that_end_in_an_hour() -> [LockError; 3] {
    let locks = test_util::TestService::new();
    let (seat, job) = (mutex("WEB_SEAT"), mutex("WEB_JOB").min_hold(HOUR));
    drop(locks.lock(&seat, NOW).await.unwrap().detach(HOUR).await.unwrap());
    drop(locks.lock(&job, NOW).await.unwrap());
    let [reserved, kept] = [seat, job].map(|mutex| locks.lock_blocking(&mutex, NOW).unwrap_err());

    locks.set_unavailable(true);
    let degraded = mutex("WEB_DEGRADED").min_hold(HOUR).fail_open(true);
    drop(locks.lock(&degraded, NOW).await.unwrap());
    [reserved, kept, locks.lock(&degraded, NOW).await.unwrap_err()]
}

#[tokio::test]
async fn axum_responses() {
    check_every_error(async |error| {
        let (head, body) = Err::<(), _>(error).into_response().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        Response {
            status: head.status.as_u16(),
            retry_after: head
                .headers
                .get("retry-after")
                .map(|value| value.to_str().unwrap().into()),
            whole: format!("{:?}{}", head.headers, str::from_utf8(&body).unwrap()),
        }
    })
    .await;
}

#[actix_web::test]
async fn actix_web_responses() {
    use actix_web::{App, test, web};

    check_every_error(async |error| {
        let handler = move || std::future::ready(Err::<String, _>(error.clone()));
        let app = test::init_service(App::new().route("/", web::get().to(handler))).await;
        let response = test::call_service(&app, test::TestRequest::get().to_request()).await;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = test::read_body(response).await;
        Response {
            status,
            retry_after: headers.get("retry-after").map(|value| value.to_str().unwrap().into()),
            whole: format!("{headers:?}{}", str::from_utf8(&body).unwrap()),
        }
    })
    .await;
}

#[test]
fn the_log_has_the_cause_that_a_server_error_hides() {
    recording::start();
    for error in
        [test_util::unavailable("web-cause"), test_util::busy("web-cause", BusyReason::Held)]
    {
        actix_web::ResponseError::error_response(&error);
        drop(error.into_response());
    }
    assert_eq!(logged(&["ERROR", "web-cause", "status=503"]), 2);
    assert_eq!(logged(&["web-cause", "busy"]), 0);
}
