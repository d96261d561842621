use std::fmt;

/// Who may hold a key beside whom.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockMode, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let export = MutexElement::new(LockType::new("EXPORT"), "acme").permits(4);
/// let _guard = locks.lock(&export, Duration::ZERO).await?;
/// assert_eq!(locks.inspect(&export).await?.holders[0].mode(), LockMode::Permits(4));
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One holder.
    Exclusive,
    /// Any number of readers.
    Shared,
    /// At most this many holders.
    Permits(u32),
}

impl Mode {
    /// Whether holders of these two modes can ever overlap.
    pub(crate) fn mixes_with(self, other: Self) -> bool {
        matches!((self, other), (Self::Shared, Self::Shared) | (Self::Permits(_), Self::Permits(_)))
    }

    /// The most holders that a newcomer in this mode may be one of.
    pub(crate) fn capacity(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => usize::MAX,
            Self::Permits(permits) => permits as usize,
        }
    }

    pub(crate) fn fits_beside(self, holders: impl Iterator<Item = Self>) -> bool {
        holders.zip(1..).all(|(holder, count)| self.mixes_with(holder) && count < self.capacity())
    }

    /// Whether a hold in this mode is at least as strong as `nested` needs.
    pub(crate) fn covers(self, nested: Self) -> bool {
        self == Self::Exclusive || self.mixes_with(nested) && self.capacity() <= nested.capacity()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permits(permits) => write!(f, "one of {permits} permits"),
        }
    }
}
