use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::LockType;
use super::client::{Client, DEFAULT_TTL};
use super::clipped::{Written, clipped, cut};
use super::fingerprint::Fingerprint;
use super::parts::append_part;
use crate::model::{LockError, Mode, Purpose, Terms, Text};

pub(super) const MAX_KEY_BYTES: usize = 1024;
pub(super) const MAX_KEYS: usize = 1000;
const MAX_DESC_BYTES: usize = 1024;
const MIN_TTL: Duration = Duration::from_millis(100);
const MAX_LEASE: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// What to lock, and how. Each method is the counterpart of an argument of
/// [`#[business_lock]`](macro@crate::business_lock), where it is described in full.
///
/// Building one never fails. A bad key or option is reported when it is locked, before any I/O.
///
/// ```
/// use lock_runtime::{LockType, MutexElement};
///
/// const SEAT: LockType = LockType::new("SEAT");
///
/// let one = MutexElement::new(SEAT, 17).desc("booking");       // SEAT:17
/// let parts = MutexElement::parts(SEAT, ["LH400", "17A"]);     // SEAT:LH400:17A
/// let both = MutexElement::many(SEAT, [17, 18]);               // SEAT:17 and SEAT:18
/// ```
#[derive(Clone, Debug)]
pub struct MutexElement(Box<Parts>);

/// Boxed, since each builder method and each future that waits for the lock would copy it.
#[derive(Clone, Debug)]
struct Parts {
    lock_type: LockType,
    keys: SmallVec<[String; 1]>,
    /// The first mistake that was made in building it.
    mistake: Option<Box<LockError>>,
    /// Their `ttl` and `fail_open` are not used: the service has a say in those.
    terms: Terms,
    ttl: Option<Duration>,
    fail_open: Option<bool>,
    fingerprint: Option<Fingerprint>,
}

impl MutexElement {
    /// One key, exactly as it displays: nothing is trimmed or folded.
    pub fn new(lock_type: impl Into<LockType>, key: impl Display) -> Self {
        Self::many(lock_type, [key])
    }

    /// One key of several parts, joined so that different parts never give the same key. For
    /// parts of different types, pass `[&a as &dyn Display, &b]`.
    pub fn parts(lock_type: impl Into<LockType>, parts: impl IntoIterator<Item: Display>) -> Self {
        // Each adds a byte at least, so any more would only make the key too long by more.
        let parts = parts.into_iter().take(MAX_KEY_BYTES + 1);
        parts.fold(Self::without_keys(lock_type.into()).begin_key(), |element, part| {
            element.part(&part)
        })
    }

    /// Several keys, all or none. Their order does not matter, and repeats count once.
    pub fn many(lock_type: impl Into<LockType>, keys: impl IntoIterator<Item: Display>) -> Self {
        Self::without_keys(lock_type.into()).keys(keys)
    }

    /// What the holder is doing, as refused callers will be told. It is cut to 1,024 bytes.
    #[must_use]
    pub fn desc(mut self, desc: impl Display) -> Self {
        // What it wrote before it failed still describes something.
        let (text, _) = clipped(&desc, MAX_DESC_BYTES);
        self.0.terms.desc = Text::Shared(text.into());
        self
    }

    /// The lease: how long a dead holder blocks others. At least 100 ms.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.0.ttl = Some(ttl);
        self
    }

    /// Keeps the key taken until this long after it was acquired.
    #[must_use]
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.0.terms.min_hold = min_hold;
        self
    }

    /// Counts the lease as lost after this long.
    #[must_use]
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.0.terms.max_hold = max_hold;
        self
    }

    /// Refuses the caller at once if this many callers of its service already wait for the key.
    #[must_use]
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.0.terms.max_waiters = max_waiters.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Whether to go ahead when Redis cannot be reached. By default the service decides.
    ///
    /// A holder that is cut off then goes on degraded. A waiter does not go ahead while a holder
    /// that it has seen may still have its lease.
    #[must_use]
    pub fn fail_open(mut self, fail_open: bool) -> Self {
        self.0.fail_open = Some(fail_open);
        self
    }

    /// A reader, which runs beside other readers only.
    #[must_use]
    pub fn shared(self) -> Self {
        self.mode(Mode::Shared)
    }

    /// Enters while the key has fewer than `permits` holders, all of them permit holders. With
    /// 0 the caller gets `Busy` at once.
    #[must_use]
    pub fn permits(self, permits: usize) -> Self {
        self.mode(Mode::Permits(permits.try_into().unwrap_or(u32::MAX)))
    }

    /// What the request says, so that [`once`](crate::LockService::once) can refuse a key that is
    /// used again for another. Only its hash is kept. Needs the feature `serde`.
    #[cfg(feature = "serde")]
    #[must_use]
    pub fn fingerprint(mut self, request: &(impl serde::Serialize + ?Sized)) -> Self {
        match Fingerprint::of(request) {
            Ok(fingerprint) => self.0.fingerprint = Some(fingerprint),
            Err(error) => self.note(LockError::config(format!(
                "the fingerprint would not serialise: {}",
                super::codec::clip(&error.to_string())
            ))),
        }
        self
    }

    pub(super) fn given_fingerprint(&self) -> Option<Fingerprint> {
        self.0.fingerprint
    }

    fn mode(mut self, mode: Mode) -> Self {
        let earlier = std::mem::replace(&mut self.0.terms.mode, mode);
        if earlier != Mode::Exclusive && !earlier.mixes_with(mode) {
            self.note(LockError::config("a lock cannot be both `shared` and have `permits`"));
        }
        self
    }

    pub(super) fn without_keys(lock_type: LockType) -> Self {
        let terms = Terms::new(lock_type.label(), DEFAULT_TTL);
        Self(Box::new(Parts {
            ttl: lock_type.ttl,
            lock_type,
            keys: SmallVec::new(),
            mistake: None,
            terms,
            fail_open: None,
            fingerprint: None,
        }))
    }

    pub(super) fn keys(self, keys: impl IntoIterator<Item: Display>) -> Self {
        keys.into_iter().take(MAX_KEYS + 1).fold(self, |element, key| element.key(&key))
    }

    pub(super) fn key(mut self, key: &dyn Display) -> Self {
        let key = self.render(key);
        self.0.keys.push(key);
        self
    }

    pub(super) fn begin_key(mut self) -> Self {
        self.0.keys.push(String::new());
        self
    }

    /// Adds a part to the key that was begun last.
    pub(super) fn part(mut self, part: &dyn Display) -> Self {
        let part = self.render(part);
        if part.is_empty() {
            self.note(LockError::invalid_key("a part of the key is empty"));
        }
        if let Some(key) = self.0.keys.last_mut() {
            append_part(key, &part);
        }
        self
    }

    fn render(&mut self, key: &dyn Display) -> String {
        let (text, outcome) = clipped(key, MAX_KEY_BYTES);
        match outcome {
            Written::Whole => {}
            Written::Cut => self.note(too_long()),
            Written::Failed => self.note(LockError::invalid_key("the key's `Display` failed")),
        }
        text
    }

    fn note(&mut self, mistake: LockError) {
        self.0.mistake.get_or_insert_with(|| Box::new(mistake));
    }

    pub(super) fn set_static_desc(&mut self, desc: &'static str) {
        self.0.terms.desc = Text::Static(cut(desc, MAX_DESC_BYTES));
    }

    pub(super) fn key_count(&self) -> usize {
        self.0.keys.len()
    }

    pub(super) fn first_key(&self) -> Option<&str> {
        self.0.keys.first().map(String::as_str)
    }

    pub(super) fn terms(&self) -> &Terms {
        &self.0.terms
    }

    /// The terms, with the service's defaults for what they leave open.
    pub(super) fn terms_under(&self, client: &Client) -> Terms {
        Terms {
            ttl: self.0.ttl.unwrap_or(client.defaults.ttl),
            fail_open: self.0.fail_open.unwrap_or(client.fail_open),
            ..self.0.terms.clone()
        }
    }

    pub(super) fn with_purpose(mut self, purpose: Purpose) -> Self {
        self.0.terms.purpose = purpose;
        self
    }

    pub(super) fn for_a_reign(self) -> Self {
        self.with_purpose(Purpose::Leader).fail_open(false).max_waiters(usize::MAX)
    }

    /// How many bytes of a Redis key come before the caller's own.
    pub(super) fn prefix_len(&self, namespace: &str) -> usize {
        namespace.len() + self.0.lock_type.key_prefix().map(str::len).iter().sum::<usize>()
    }

    /// The keys as Redis has them, if everything about this element is valid.
    pub(super) fn redis_keys(
        &self,
        namespace: &str,
    ) -> Result<impl ExactSizeIterator<Item = Arc<str>>, LockError> {
        self.validate()?;
        let [prefix, separator] = self.0.lock_type.key_prefix();
        Ok(self.0.keys.iter().map(move |key| [namespace, prefix, separator, key].concat().into()))
    }

    fn validate(&self) -> Result<(), LockError> {
        self.0.lock_type.validate()?;
        let Terms { min_hold, max_hold, .. } = self.0.terms;
        let longest = self.0.keys.iter().map(String::len).max().unwrap_or(0);
        Err(if let Some(mistake) = &self.0.mistake {
            (**mistake).clone()
        } else if self.0.keys.iter().any(String::is_empty) {
            LockError::invalid_key("the key is empty")
        } else if longest > MAX_KEY_BYTES {
            too_long()
        } else if self.0.keys.len() > MAX_KEYS {
            LockError::invalid_key(format!("there are more than {MAX_KEYS} keys"))
        } else if let Some(Err(error)) = self.0.ttl.map(check_ttl) {
            error
        } else if min_hold > MAX_LEASE {
            LockError::config("ttl and min_hold must be at most 10 years")
        } else if max_hold.is_zero() {
            LockError::config("max_hold must be more than zero")
        } else {
            return Ok(());
        })
    }
}

fn too_long() -> LockError {
    LockError::invalid_key(format!("the key has more than {MAX_KEY_BYTES} bytes"))
}

pub(super) fn check_ttl(ttl: Duration) -> Result<(), LockError> {
    Err(LockError::config(if ttl < MIN_TTL {
        format!("ttl is {ttl:?}, and must be at least {MIN_TTL:?}")
    } else if ttl > MAX_LEASE {
        "ttl and min_hold must be at most 10 years".to_owned()
    } else {
        return Ok(());
    }))
}

/// For how long the store keeps something that nobody renews.
pub(super) fn check_span(what: &str, span: Duration) -> Result<(), LockError> {
    if (Duration::from_millis(1)..=MAX_LEASE).contains(&span) {
        return Ok(());
    }
    Err(LockError::config(format!("{what} must last between 1 ms and 10 years, not {span:?}")))
}
