use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lock_runtime::LockError;

/// Any error as an axum response. A [`LockError`] keeps its own status.
pub struct WebError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for WebError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for WebError {
    fn into_response(self) -> Response {
        self.0.downcast::<LockError>().map_or_else(
            |error| {
                eprintln!("a request failed: {error:#}");
                (StatusCode::INTERNAL_SERVER_ERROR, "The database failed.\n").into_response()
            },
            LockError::into_response,
        )
    }
}
