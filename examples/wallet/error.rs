use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lock_runtime::{LockError, postgres};

pub enum Error {
    Invalid(&'static str),
    IdReused,
    NoSuchAccount,
    TooLittleMoney,
    Declined,
    Lock(LockError),
    /// The lock was lost, and nothing was written.
    Fenced,
    /// If this came from `COMMIT`, the transfer may have been made.
    Database(sqlx::Error),
}

impl From<LockError> for Error {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()) {
            Some(code) if code == postgres::FENCED => Self::Fenced,
            _ => Self::Database(error),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, text) = match self {
            Self::Invalid(reason) => (StatusCode::BAD_REQUEST, reason),
            Self::IdReused => (StatusCode::UNPROCESSABLE_ENTITY, "Another transfer has this id."),
            Self::NoSuchAccount => (StatusCode::NOT_FOUND, "There is no such account."),
            Self::TooLittleMoney => (StatusCode::PAYMENT_REQUIRED, "There is too little money."),
            Self::Declined => (StatusCode::FORBIDDEN, "The risk service declined it."),
            Self::Lock(error) => return error.into_response(),
            Self::Fenced => (StatusCode::CONFLICT, "Nothing was paid. Try again."),
            Self::Database(error) => {
                eprintln!("a request failed: {error}");
                let advice = "The database failed. A transfer is safe to repeat with the same id.";
                (StatusCode::SERVICE_UNAVAILABLE, advice)
            }
        };
        (status, format!("{text}\n")).into_response()
    }
}
