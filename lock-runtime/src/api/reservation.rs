//! A reservation, and its text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::element::check_ttl;
use super::{LockType, MutexElement};
use crate::model::{LockError, Proof};

const SECRET_BYTES: usize = 16;

/// Room for the longest key, under a type and a prefix that are as long.
const MAX_TEXT_BYTES: usize = 4096;

/// A lock that is held with no process behind it, from [`LockGuard::detach`](crate::LockGuard::detach).
///
/// Whoever has it can [`extend`](crate::LockService::extend), [`resume`](crate::LockService::resume)
/// or [`release`](crate::LockService::release) the lock, in any process on the same store and
/// namespace. Dropping it does nothing.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement, Reservation};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let seat = MutexElement::new(LockType::new("SEAT"), "17A");
/// let guard = locks.lock(&seat, Duration::ZERO).await?;
/// let cookie = guard.detach(Duration::from_secs(600)).await?.to_string();
///
/// // In a later request:
/// let guard = locks.resume(&cookie.parse::<Reservation>()?).await?;
/// guard.unlock().await?;
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
///
/// Its text is URL-safe, and is what the feature `serde` writes. Treat it as a password for that
/// one lock: it cannot be guessed or altered, and neither Redis nor `Debug` has it. It is not
/// encrypted, so its bearer can read the lock's type and key.
#[derive(Clone)]
#[must_use = "without it, the key stays taken until the reservation runs out"]
pub struct Reservation(pub(super) Arc<Facts>);

/// All but the proof is what the bearer says, until the store has matched the proof.
pub(super) struct Facts {
    text: String,
    /// The hash of all the rest, and of a secret.
    pub proof: Proof,
    lock_type: LockType,
    /// With its prefix, and without a namespace.
    pub key: String,
    prefix_len: usize,
    ttl: Duration,
}

impl Reservation {
    pub(super) fn new(
        key: &str,
        prefix_len: usize,
        type_name: &str,
        ttl: Duration,
    ) -> Result<Self, LockError> {
        let mut bytes = vec![0; SECRET_BYTES];
        getrandom::fill(&mut bytes)
            .map_err(|error| LockError::config(format!("no random numbers: {error}")))?;
        let ttl = ttl.as_millis();
        bytes.extend(format!("{ttl} {prefix_len} {type_name} {key}").bytes());
        Self::read(&URL_SAFE_NO_PAD.encode(bytes))
            .ok_or_else(|| LockError::config("the type and prefix are too long for a reservation"))
    }

    /// The lock that its bearer says it is of.
    pub(super) fn element(&self) -> MutexElement {
        let (prefix, key) = self.0.key.split_at(self.0.prefix_len);
        MutexElement::new(self.0.lock_type.clone().with_prefix(prefix), key).ttl(self.0.ttl)
    }

    fn read(text: &str) -> Option<Self> {
        let bytes =
            URL_SAFE_NO_PAD.decode(Some(text).filter(|it| it.len() <= MAX_TEXT_BYTES)?).ok()?;
        let fields: Vec<_> =
            str::from_utf8(bytes.get(SECRET_BYTES..)?).ok()?.splitn(4, ' ').collect();
        let [ttl, prefix_len, type_name, key] = fields[..] else { return None };
        let (ttl, prefix_len) =
            (Duration::from_millis(ttl.parse().ok()?), prefix_len.parse().ok()?);
        check_ttl(ttl).ok()?;
        key.get(prefix_len..).filter(|own| !own.is_empty())?;
        Some(Self(Arc::new(Facts {
            text: text.to_owned(),
            proof: Proof(sha1_smol::Sha1::from(&bytes).digest().bytes()),
            lock_type: type_name.parse().ok()?,
            key: key.to_owned(),
            prefix_len,
            ttl,
        })))
    }
}

impl FromStr for Reservation {
    type Err = LockError;

    /// Gives [`LockError::InvalidKey`] for text that is no reservation.
    fn from_str(text: &str) -> Result<Self, LockError> {
        Self::read(text).ok_or_else(|| LockError::invalid_key("the text is not a reservation"))
    }
}

impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("key", &self.0.key).finish_non_exhaustive()
    }
}

impl PartialEq for Reservation {
    /// Compares the hashes, so its time tells nothing of a secret.
    fn eq(&self, other: &Self) -> bool {
        self.0.proof == other.0.proof
    }
}

impl Eq for Reservation {}

/// Needs the feature `serde`.
#[cfg(feature = "serde")]
impl serde::Serialize for Reservation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.text)
    }
}

/// Needs the feature `serde`.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Reservation {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
