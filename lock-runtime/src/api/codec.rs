//! A body's result as the bytes that are remembered.

#![allow(missing_docs, reason = "public only for the macro")]

use std::sync::Arc;

use super::clipped::cut;
use super::fingerprint::Fingerprint;
#[cfg(feature = "serde")]
use super::shape::{Reading, Shape};
use crate::model::LockError;

#[cfg(feature = "serde")]
const MAX_VALUE_BYTES: usize = 256 * 1024;

/// What goes before a value, and before the reason why there is none.
const VALUE: &[u8] = b"json ";
const NO_VALUE: &[u8] = b"done ";

/// What is stored for a success.
pub(super) struct Encoded {
    pub bytes: Arc<[u8]>,
    /// Why they say only that the work is done, if they do.
    pub flaw: Option<String>,
}

/// Why stored bytes give no result.
pub(super) enum Miss {
    Mismatch,
    /// The value was never kept.
    Flawed(String),
    /// It is another program's, or an earlier version's.
    Stale(String),
}

impl Miss {
    pub fn into_error(self, key: &str) -> LockError {
        match (self, key.to_owned()) {
            (Self::Mismatch, key) => LockError::Mismatch { key },
            (Self::Flawed(reason) | Self::Stale(reason), key) => {
                LockError::NotReplayable { key, reason }
            }
        }
    }
}

/// Or why there is none.
type Json = Result<Vec<u8>, String>;

#[cfg_attr(
    feature = "serde",
    diagnostic::on_unimplemented(
        message = "`remember` and `cache` cannot store `{Self}`",
        label = "not a `Result` whose `Ok` value is `Serialize + DeserializeOwned`",
        note = "return `Result<T, E>`, and derive `serde::Serialize` and `serde::Deserialize` for `T`"
    )
)]
#[cfg_attr(
    not(feature = "serde"),
    diagnostic::on_unimplemented(
        message = "`remember` and `cache` need the `serde` feature of `lock-runtime`"
    )
)]
pub trait Replayable: Sized {
    /// `None` for a failure, which is not remembered.
    fn to_json(&self) -> Option<Json>;

    fn from_json(json: &[u8]) -> Result<Self, String>;

    fn value_type() -> &'static str;
}

#[cfg(feature = "serde")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> Replayable for Result<T, E> {
    fn to_json(&self) -> Option<Json> {
        Some(to_faithful_json(self.as_ref().ok()?))
    }

    fn value_type() -> &'static str {
        std::any::type_name::<T>()
    }

    fn from_json(json: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map(Ok).map_err(|error| error.to_string())
    }
}

/// Reads the JSON back, since a later caller must get this value or none.
#[cfg(feature = "serde")]
fn to_faithful_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> Json {
    let unwritable =
        |error: serde_json::Error| format!("it would not serialise: {}", clip(&error.to_string()));
    let json = serde_json::to_vec(value).map_err(unwritable)?;
    if json.len() > MAX_VALUE_BYTES {
        return Err(format!("it has {} bytes, and the limit is {MAX_VALUE_BYTES}", json.len()));
    }
    let copy: T = serde_json::from_slice(&json)
        .map_err(|error| format!("its JSON would not decode: {}", clip(&error.to_string())))?;
    let shape = |value| Shape::of(value, Reading::Answer).map(|it| it.tape).map_err(unwritable);
    let original = shape(value)?;
    // One that is written differently each time, as with a nonce, cannot be compared.
    if is_another_variant(value, &copy) || shape(&copy)? != original && shape(value)? == original {
        return Err("its JSON decodes as another value; an untagged enum can, and so can \
                    `Some(None)`, an infinity and whatever else is written as `null`"
            .to_owned());
    }
    Ok(json)
}

/// Two untagged variants with the same fields look alike to serde. A `Cow` always comes back owned.
#[cfg(feature = "serde")]
fn is_another_variant<T>(value: &T, copy: &T) -> bool {
    std::mem::discriminant(value) != std::mem::discriminant(copy)
        && !std::any::type_name::<T>().starts_with("alloc::borrow::Cow<")
}

/// [`Replayable`] as a value, so that only one call of an expansion has the bound.
pub struct Codec<R> {
    to_json: fn(&R) -> Option<Json>,
    from_json: fn(&[u8]) -> Result<R, String>,
    pub(super) value_type: &'static str,
}

impl<R> Codec<R> {
    pub(super) fn new() -> Self
    where
        R: Replayable,
    {
        Self { to_json: R::to_json, from_json: R::from_json, value_type: R::value_type() }
    }

    /// A success that cannot be kept is still remembered as done.
    pub(super) fn encode(&self, result: &R, fingerprint: Option<Fingerprint>) -> Option<Encoded> {
        let json = (self.to_json)(result)?;
        let (kind, body) = match &json {
            Ok(json) => (VALUE, &json[..]),
            Err(flaw) => (NO_VALUE, flaw.as_bytes()),
        };
        let fingerprint = fingerprint.map(Fingerprint::text).unwrap_or_default();
        let bytes = [kind, body, &fingerprint].concat().into();
        Some(Encoded { bytes, flaw: json.err() })
    }

    pub(super) fn decode(
        &self,
        stored: &[u8],
        fingerprint: Option<Fingerprint>,
    ) -> Result<R, Miss> {
        let (stored, theirs) = Fingerprint::split(stored);
        if fingerprint.zip(theirs).is_some_and(|(ours, theirs)| !ours.matches(theirs)) {
            return Err(Miss::Mismatch);
        }
        match (stored.strip_prefix(VALUE).map(self.from_json), stored.strip_prefix(NO_VALUE)) {
            (Some(result), _) => result
                .map_err(|error| Miss::Stale(format!("it no longer decodes: {}", clip(&error)))),
            (None, Some(flaw)) => Err(Miss::Flawed(String::from_utf8_lossy(flaw).into_owned())),
            (None, None) => {
                Err(Miss::Stale("it is in a format that this release does not know".to_owned()))
            }
        }
    }
}

/// An error of serde's may quote the whole value.
pub(super) fn clip(error: &str) -> &str {
    cut(error, 256)
}
