//! Other attributes on the same function, above and below.

use actix_web::test::{TestRequest, call_and_read_body, call_service, init_service};
use actix_web::{App, get, web};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use lock_runtime::{LockService, business_lock};
use tracing::{Span, instrument};

use crate::probe::{Outcome, assert_held, is_held, locks, occupy, pause, run, send};

fn span_name() -> &'static str {
    Span::current().metadata().unwrap().name()
}

#[test]
fn only_an_instrument_below_has_the_wait_in_its_span() {
    #[instrument]
    #[business_lock(type = "T", key = span_name(), guard = lease)]
    async fn above() -> Outcome<bool> {
        Ok(lease.fence_for("caller").is_some())
    }

    #[business_lock(type = "T", key = span_name(), guard = lease)]
    #[instrument]
    async fn below() -> Outcome<bool> {
        Ok(lease.fence_for("below").is_some())
    }

    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let _caller = tracing::info_span!("caller").entered();
    run(async { assert!(above().await.unwrap() && below().await.unwrap()) });
}

#[test]
fn tracing_instrument() {
    #[instrument(err)]
    #[business_lock(type = "T", key = name)]
    async fn above(name: String, _: u8) -> Outcome<&'static str> {
        pause().await;
        assert_held(name);
        Ok(span_name())
    }

    #[business_lock(type = "T", key = name)]
    #[instrument(ret)]
    async fn below(name: String, _: NotDebug) -> Outcome<&'static str> {
        pause().await;
        assert_held(name);
        Ok(span_name())
    }

    #[instrument]
    #[business_lock(type = "T", key = id)]
    fn plain_above(id: u32) -> Outcome<&'static str> {
        assert_held(id);
        Ok(span_name())
    }

    #[business_lock(type = "T", key = id)]
    #[instrument(err)]
    fn plain_below(id: u32, _: NotDebug) -> Outcome<&'static str> {
        assert_held(id);
        Ok(span_name())
    }

    struct NotDebug;

    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    run(async {
        assert_eq!(send(above("a".into(), 0)).await.unwrap(), "above");
        assert_eq!(send(below("a".into(), NotDebug)).await.unwrap(), "below");
        assert_eq!(plain_above(1).unwrap(), "plain_above");
        assert_eq!(plain_below(1, NotDebug).unwrap(), "plain_below");
    });
}

#[axum::debug_handler]
#[business_lock(type = "T", key = id, service = locks)]
async fn axum_above(State(locks): State<LockService>, Path(id): Path<u32>) -> Outcome<String> {
    pause().await;
    Ok(is_held(id).to_string())
}

#[business_lock(type = "T", key = body, service = locks, guard = lease)]
#[axum::debug_handler]
async fn axum_below(
    State(locks): State<LockService>,
    _: axum::http::Method,
    body: String,
) -> Outcome {
    assert_held(body);
    lease.verify().await
}

#[test]
fn axum_debug_handler() {
    let state = locks().service();
    let post = || pollster::block_on(axum_below.call(Request::new(Body::from("a")), state.clone()));
    assert_eq!(pollster::block_on(axum_above(State(state.clone()), Path(1))).unwrap(), "true");
    assert_eq!(post().status(), StatusCode::OK);
    let _other = occupy("a");
    assert_eq!(post().status(), StatusCode::CONFLICT);
}

#[get("/above/{id}")]
#[business_lock(type = "T", key = id, service = locks)]
async fn actix_above(locks: web::Data<LockService>, id: web::Path<u32>) -> Outcome<String> {
    Ok(is_held(id.into_inner()).to_string())
}

#[business_lock(type = "T", key = id, service = locks)]
#[get("/below/{id}")]
async fn actix_below(locks: web::Data<LockService>, id: web::Path<u32>) -> Outcome<String> {
    Ok(is_held(id.into_inner()).to_string())
}

#[actix_web::test]
async fn actix_routes() {
    let app = App::new().app_data(web::Data::new(locks().service()));
    let app = init_service(app.service(actix_above).service(actix_below)).await;
    for path in ["/above/1", "/below/1"] {
        let request = || TestRequest::with_uri(path).to_request();
        assert_eq!(call_and_read_body(&app, request()).await, "true");
        let _other = occupy(1);
        assert_eq!(call_service(&app, request()).await.status().as_u16(), 409);
    }
}
