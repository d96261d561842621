//! A body's result as the bytes that are remembered.

#![allow(missing_docs, reason = "public only for the macro")]

use std::sync::Arc;

use crate::model::LockError;

const MAX_VALUE_BYTES: usize = 256 * 1024;

/// What goes before a value, and before the reason why there is none.
const VALUE: &[u8] = b"json ";
const NO_VALUE: &[u8] = b"done ";

/// Or why there is none.
type Json = Result<Vec<u8>, String>;

#[cfg_attr(
    feature = "serde",
    diagnostic::on_unimplemented(
        message = "`remember` cannot store `{Self}`",
        label = "not a `Result` whose `Ok` value is `Serialize + DeserializeOwned`",
        note = "return `Result<T, E>`, and derive `serde::Serialize` and `serde::Deserialize` for `T`"
    )
)]
#[cfg_attr(
    not(feature = "serde"),
    diagnostic::on_unimplemented(
        message = "`remember` needs the `serde` feature of `lock-runtime`"
    )
)]
pub trait Replayable: Sized {
    /// `None` for a failure, which is not remembered.
    fn to_json(&self) -> Option<Json>;

    fn from_json(json: &[u8]) -> Result<Self, String>;
}

#[cfg(feature = "serde")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> Replayable for Result<T, E> {
    fn to_json(&self) -> Option<Json> {
        Some(serde_json::to_vec(self.as_ref().ok()?).map_err(|error| error.to_string()))
    }

    fn from_json(json: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map(Ok).map_err(|error| error.to_string())
    }
}

/// [`Replayable`] as a value, so that only one call of an expansion has the bound.
pub struct Codec<R> {
    to_json: fn(&R) -> Option<Json>,
    from_json: fn(&[u8]) -> Result<R, String>,
}

impl<R> Codec<R> {
    pub(super) fn new() -> Self
    where
        R: Replayable,
    {
        Self { to_json: R::to_json, from_json: R::from_json }
    }

    /// A success that cannot be kept is still remembered as done.
    pub(super) fn encode(&self, result: &R) -> Option<Arc<[u8]>> {
        let reason = match (self.to_json)(result)? {
            Ok(json) if json.len() <= MAX_VALUE_BYTES => {
                return Some([VALUE, &json].concat().into());
            }
            Ok(json) => format!("it has {} bytes, and the limit is {MAX_VALUE_BYTES}", json.len()),
            Err(error) => format!("it would not serialise: {}", clip(&error)),
        };
        Some([NO_VALUE, reason.as_bytes()].concat().into())
    }

    pub(super) fn decode(&self, key: &str, stored: &[u8]) -> Result<R, LockError> {
        let reason =
            match (stored.strip_prefix(VALUE).map(self.from_json), stored.strip_prefix(NO_VALUE)) {
                (Some(Ok(result)), _) => return Ok(result),
                (Some(Err(error)), _) => format!("it no longer decodes: {}", clip(&error)),
                (None, Some(reason)) => String::from_utf8_lossy(reason).into_owned(),
                (None, None) => "it is in a format that this release does not know".to_owned(),
            };
        Err(LockError::NotReplayable { key: key.to_owned(), reason })
    }
}

/// An error of serde's may quote the whole value.
fn clip(error: &str) -> &str {
    &error[..error.floor_char_boundary(256)]
}
