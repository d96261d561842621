use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{LockError, Text};

/// A kind of business object that can be locked, such as users or orders.
///
/// ```
/// use std::time::Duration;
/// use lock_runtime::LockType;
///
/// const USER_CODE: LockType = LockType::new("UUMS_USER_CODE")
///     .prefix("uums_lock_")
///     .ttl(Duration::from_secs(10));
///
/// // From text that is known only at run time:
/// let orders = "ORDER".parse::<LockType>()?.with_prefix(format!("tenant{}_", 7));
/// # Ok::<(), lock_runtime::LockError>(())
/// ```
#[derive(Clone, Debug)]
pub struct LockType {
    // A `const fn` cannot overwrite a field that has a destructor, so text comes in two forms.
    name: &'static str,
    owned_name: Option<Arc<str>>,
    prefix: Option<&'static str>,
    owned_prefix: Option<Arc<str>>,
    pub(super) ttl: Option<Duration>,
}

impl LockType {
    /// A name is made of ASCII letters, digits, `_`, `-` and `.`. With any other, locking gives
    /// [`LockError::Config`].
    pub const fn new(name: &'static str) -> Self {
        Self { name, owned_name: None, prefix: None, owned_prefix: None, ttl: None }
    }

    /// What goes before a key in Redis, instead of `NAME:`.
    #[must_use]
    pub const fn prefix(mut self, prefix: &'static str) -> Self {
        self.prefix = Some(prefix);
        self
    }

    /// As [`prefix`](Self::prefix), for text that is known only at run time.
    #[must_use]
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: None, owned_prefix: Some(prefix.into().into()), ..self }
    }

    /// The lease for locks of this type, instead of the service's `default_ttl`.
    #[must_use]
    pub const fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        self.owned_name.as_deref().unwrap_or(self.name)
    }

    pub(super) fn label(&self) -> Text {
        self.owned_name.clone().map_or(Text::Static(self.name), Text::Shared)
    }

    /// The prefix, in two pieces.
    pub(crate) fn key_prefix(&self) -> [&str; 2] {
        match self.prefix.or(self.owned_prefix.as_deref()) {
            Some(prefix) => [prefix, ""],
            None => [self.name(), ":"],
        }
    }

    pub(super) fn validate(&self) -> Result<(), LockError> {
        let name = self.name();
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        {
            return Err(LockError::config(format!(
                "the lock type {name:?} must be made of ASCII letters, digits, `_`, `-` and `.`"
            )));
        }
        Ok(())
    }
}

impl FromStr for LockType {
    type Err = LockError;

    /// Gives [`LockError::Config`] for a name that [`new`](Self::new) does not allow.
    fn from_str(name: &str) -> Result<Self, LockError> {
        let lock_type = Self { owned_name: Some(name.into()), ..Self::new("") };
        lock_type.validate().map(|()| lock_type)
    }
}

impl TryFrom<String> for LockType {
    type Error = LockError;

    /// As [`from_str`](Self::from_str).
    fn try_from(name: String) -> Result<Self, LockError> {
        name.parse()
    }
}

impl From<&LockType> for LockType {
    fn from(lock_type: &LockType) -> Self {
        lock_type.clone()
    }
}
