//! `LockError` as an HTTP response. A response never shows the key, the holder or an address.

use crate::model::{Holder, LockError};
use crate::telemetry::throttled;

struct Answer {
    status: u16,
    message: &'static str,
    /// Seconds. A lease says how long a dead holder would block, not how long a live one will.
    retry_after: Option<u64>,
}

fn answer(error: &LockError) -> Answer {
    let (status, message, retry_after) = match error {
        LockError::Busy { holder, .. } => match holder.as_ref().and_then(Holder::free_after) {
            Some(left) => {
                let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
                (409, "This is taken for now. Try again later.", Some(seconds.max(1)))
            }
            None => (409, "Another request is working on this. Try again shortly.", Some(1)),
        },
        LockError::Unavailable { .. } | LockError::ShutDown => {
            (503, "The service is unavailable. Try again shortly.", Some(1))
        }
        LockError::NotReplayable { .. } => (409, "This has already been done.", None),
        LockError::Mismatch { .. } => (422, "This key was used for a different request.", None),
        LockError::InvalidKey { .. } => {
            (400, "The request has a missing or overlong identifier.", None)
        }
        _ if error.is_no_reservation() => (410, "This reservation has ended.", None),
        _ => (500, "The request could not be completed.", None),
    };
    Answer { status, message, retry_after }
}

/// The response hides the cause, so the log must have it.
fn answer_and_log(error: &LockError) -> Answer {
    let answer = answer(error);
    if answer.status >= 500 {
        let (message, error, status) =
            ("a lock error failed a request", error.clone(), answer.status);
        // A flood of one class of error must not hide another.
        let class = format!("{:?}", std::mem::discriminant(&error));
        throttled(
            message,
            &class,
            move |suppressed| tracing::error!(%error, status, suppressed, "{message}"),
        );
    }
    answer
}

/// Needs the feature `axum`.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for LockError {
    fn into_response(self) -> axum::response::Response {
        use axum::http::{StatusCode, header};

        let Answer { status, message, retry_after } = answer_and_log(&self);
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, retry_after.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]), message)
            .into_response()
    }
}

/// Needs the feature `actix-web`.
#[cfg(feature = "actix-web")]
impl actix_web::ResponseError for LockError {
    fn status_code(&self) -> actix_web::http::StatusCode {
        use actix_web::http::StatusCode;

        StatusCode::from_u16(answer(self).status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> actix_web::HttpResponse {
        use actix_web::http::header;

        let Answer { message, retry_after, .. } = answer_and_log(self);
        let mut response = actix_web::HttpResponse::build(self.status_code());
        if let Some(seconds) = retry_after {
            response.insert_header((header::RETRY_AFTER, seconds));
        }
        response.content_type(header::ContentType::plaintext()).body(message)
    }
}
