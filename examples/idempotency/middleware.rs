//! Idempotency middleware for axum. Copy this file, and give it your own `Caller`.
//!
//! A request with an `Idempotency-Key` runs its handler once, to its end, even if the client hangs
//! up. For a day its retries get the same status, headers and body. A key that is reused for another
//! method, URL or body gets 422.
//!
//! - The handler runs again if its process dies before the answer is stored. So it must still pass
//!   the key to its gateway, and write a unique row.
//! - Responses are read whole, and kept in Redis. Keep streams and secrets off these routes.
//! - A response of over about 190 KiB is sent but not kept. Its retries get 409, and run nothing.

use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{FromRequest, OriginalUri, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use lock_runtime::{LockError, LockService, LockType, MutexElement, parts};
use serde::{Deserialize, Serialize};

pub const KEY_HEADER: &str = "idempotency-key";
const REQUEST: LockType = LockType::new("REQUEST");
/// How long a retry waits for the first try, before it gets 409.
const WAIT: Duration = Duration::from_secs(10);
const REMEMBER: Duration = Duration::from_secs(24 * 3600);

/// Who has signed in, from a layer outside this one. Without it in the key, one caller could get
/// another's response.
#[derive(Clone)]
pub struct Caller(pub String);

pub async fn idempotent(
    State(locks): State<LockService>,
    Extension(Caller(caller)): Extension<Caller>,
    OriginalUri(uri): OriginalUri,
    request: Request,
    next: Next,
) -> Result<Response, Unsaved> {
    let (head, body) = request.into_parts();
    let Some(key) = head.headers.get(KEY_HEADER).filter(|_| !head.method.is_safe()) else {
        return Ok(next.run(Request::from_parts(head, body)).await);
    };
    let key =
        key.to_str().map_err(|_| unsaved((StatusCode::BAD_REQUEST, "The key must be ASCII.")))?;
    // This obeys `DefaultBodyLimit`.
    let body = Bytes::from_request(Request::from_parts(head.clone(), body), &());
    let body = body.await.map_err(unsaved)?;
    let mutex = MutexElement::new(REQUEST, parts((caller, key))).fingerprint(&(
        head.method.as_str(),
        uri.to_string(),
        &body[..],
    ));

    let request = Request::from_parts(head, body.into());
    let handle = |_| async move { Saved::new(next.run(request).await).await };
    let saved = locks.once(&mutex, WAIT, REMEMBER, handle).await?;
    saved.into_response().ok_or_else(|| unsaved(StatusCode::INTERNAL_SERVER_ERROR))
}

/// Bytes are in Base64. As an array of numbers they would take up to three times the room.
#[derive(Serialize, Deserialize)]
struct Saved {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl Saved {
    async fn new(response: Response) -> Result<Self, Unsaved> {
        if invites_a_retry(response.status()) {
            return Err(unsaved(response));
        }
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await;
        let body = body.map_err(|_| unsaved(StatusCode::INTERNAL_SERVER_ERROR))?;
        let headers = head.headers.iter();
        Ok(Self {
            status: head.status.as_u16(),
            headers: headers
                .map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value)))
                .collect(),
            body: BASE64_STANDARD.encode(body),
        })
    }

    /// `None` if something else has written the value.
    fn into_response(self) -> Option<Response> {
        let decode = |text| BASE64_STANDARD.decode(text).ok();
        let mut response = Response::new(Body::from(decode(self.body)?));
        *response.status_mut() = self.status.try_into().ok()?;
        for (name, value) in self.headers {
            let value = HeaderValue::try_from(decode(value)?).ok()?;
            response.headers_mut().append(HeaderName::try_from(name).ok()?, value);
        }
        Some(response)
    }
}

/// If such an answer were kept, no retry could succeed.
fn invites_a_retry(status: StatusCode) -> bool {
    status.is_server_error()
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS]
            .contains(&status)
}

/// A response that is sent and not remembered.
pub struct Unsaved(Box<Response>);

fn unsaved(response: impl IntoResponse) -> Unsaved {
    Unsaved(Box::new(response.into_response()))
}

impl From<LockError> for Unsaved {
    fn from(error: LockError) -> Self {
        unsaved(error)
    }
}

impl IntoResponse for Unsaved {
    fn into_response(self) -> Response {
        *self.0
    }
}
