//! A reservation, and its text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::element::{MAX_KEY_BYTES, MAX_KEYS, check_ttl};
use super::{LockType, MutexElement};
use crate::model::{LockError, Proof};

const SECRET_BYTES: usize = 16;

/// Room for the most and longest keys, with their lengths, in Base64.
const MAX_TEXT_BYTES: usize = MAX_KEYS * MAX_KEY_BYTES * 3 / 2;

/// Begins the text for several keys. Format 2 refuses that, and so cannot act on only one of them.
const MANY: &str = "many ";

/// A lock on one or several keys that is held with no process behind it, from [`LockGuard::detach`](crate::LockGuard::detach).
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
/// guard.unlock().await?; // this ends it; dropping the guard would keep it
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
///
/// Its text is URL-safe, and is what the feature `serde` writes. Treat it as a password for that
/// one lock: it cannot be guessed or altered, and neither Redis nor `Debug` has it. It is not
/// encrypted, so its bearer can read the lock's type and keys.
#[derive(Clone)]
#[must_use = "without it, the key stays taken until the reservation runs out"]
pub struct Reservation(pub(super) Arc<Facts>);

/// All but the proof is what the bearer says, until the store has matched the proof.
pub(super) struct Facts {
    text: String,
    /// The hash of all the rest, and of a secret.
    pub proof: Proof,
    /// With its prefix.
    lock_type: LockType,
    /// Sorted, and never empty.
    keys: Vec<String>,
    ttl: Duration,
}

impl Reservation {
    pub(super) fn new(
        type_name: &str,
        prefix: &str,
        keys: &[&str],
        ttl: Duration,
    ) -> Result<Self, LockError> {
        let mut bytes = vec![0; SECRET_BYTES];
        getrandom::fill(&mut bytes)
            .map_err(|error| LockError::config(format!("no random numbers: {error}")))?;
        let head = format!("{} {} {type_name} {prefix}", ttl.as_millis(), prefix.len());
        bytes.extend(
            match keys {
                [key] => head + key,
                _ => keys.iter().fold(MANY.to_owned() + &head, |text, key| {
                    text + &format!("{} {key}", key.len())
                }),
            }
            .bytes(),
        );
        Self::read(&URL_SAFE_NO_PAD.encode(bytes))
            .ok_or_else(|| LockError::config("the type and prefix are too long for a reservation"))
    }

    /// The lock that its bearer says it is of.
    pub(super) fn element(&self) -> MutexElement {
        MutexElement::many(&self.0.lock_type, &self.0.keys).ttl(self.0.ttl)
    }

    pub(super) fn is_of(&self, lock_type: &LockType) -> bool {
        let describe = |it: &LockType| (it.name().to_owned(), it.key_prefix().concat());
        describe(lock_type) == describe(&self.0.lock_type)
    }

    fn read(text: &str) -> Option<Self> {
        let bytes =
            URL_SAFE_NO_PAD.decode(Some(text).filter(|it| it.len() <= MAX_TEXT_BYTES)?).ok()?;
        let said = str::from_utf8(bytes.get(SECRET_BYTES..)?).ok()?;
        let many = said.strip_prefix(MANY);
        let fields: Vec<_> = many.unwrap_or(said).splitn(4, ' ').collect();
        let [ttl, prefix_len, type_name, rest] = fields[..] else { return None };
        let ttl = Duration::from_millis(ttl.parse().ok()?);
        check_ttl(ttl).ok()?;
        let (prefix, rest) = rest.split_at_checked(prefix_len.parse().ok()?)?;
        let keys = if many.is_some() { read_keys(rest)? } else { vec![rest.to_owned()] };
        let is_valid = |key: &String| (1..=MAX_KEY_BYTES).contains(&key.len());
        (!keys.is_empty() && keys.iter().all(is_valid)).then_some(())?;
        Some(Self(Arc::new(Facts {
            text: text.to_owned(),
            proof: Proof(sha1_smol::Sha1::from(&bytes).digest().bytes()),
            lock_type: type_name.parse::<LockType>().ok()?.with_prefix(prefix),
            keys,
            ttl,
        })))
    }
}

/// Each is its length, a space and its text.
fn read_keys(mut text: &str) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    while !text.is_empty() && keys.len() < MAX_KEYS {
        let (length, rest) = text.split_once(' ')?;
        let key;
        (key, text) = rest.split_at_checked(length.parse().ok()?)?;
        keys.push(key.to_owned());
    }
    text.is_empty().then_some(keys)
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
        let prefix = self.0.lock_type.key_prefix().concat();
        let mut fields = f.debug_struct("Reservation");
        for key in &self.0.keys {
            fields.field("key", &[&*prefix, key].concat());
        }
        fields.finish_non_exhaustive()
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
