//! Why a reset failed, as an HTTP response.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lock_runtime::LockError;

use crate::employee::{CODE_LENGTH, PASSWORD_LENGTH};

pub enum ResetError {
    BadCode,
    BadPassword,
    UnknownEmployee,
    Lock(LockError),
    Internal(anyhow::Error),
}

impl From<LockError> for ResetError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

impl From<anyhow::Error> for ResetError {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(error)
    }
}

impl IntoResponse for ResetError {
    fn into_response(self) -> Response {
        let (status, message) = match self {
            Self::Lock(error) => return error.into_response(),
            Self::BadCode => {
                let (least, most) = CODE_LENGTH.into_inner();
                let rule = format!("An employee code is {least} to {most} letters and digits.\n");
                (StatusCode::BAD_REQUEST, rule)
            }
            Self::BadPassword => {
                let (least, most) = PASSWORD_LENGTH.into_inner();
                let rule = format!("A password is {least} to {most} characters, not all spaces.\n");
                (StatusCode::BAD_REQUEST, rule)
            }
            Self::UnknownEmployee => (StatusCode::NOT_FOUND, "No employee has this code.\n".into()),
            Self::Internal(error) => {
                eprintln!("a reset failed: {error:#}");
                (StatusCode::INTERNAL_SERVER_ERROR, "The password could not be saved.\n".into())
            }
        };
        (status, message).into_response()
    }
}
