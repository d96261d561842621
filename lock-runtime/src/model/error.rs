use std::fmt;

use super::{Holder, Plain};

/// Why a lock was not taken, or did not last.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// match locks.lock(&order, Duration::from_secs(2)).await {
///     Ok(guard) => guard.unlock().await?,
///     Err(LockError::Busy { holder: Some(holder), .. }) => println!("{holder} is working on it"),
///     Err(other) => return Err(other),
/// }
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
///
/// With the feature `axum` or `actix-web` it is an HTTP response, which shows no key or holder.
///
/// When a call gives [`Lost`](Self::Lost), its body may have run in part. When it gives any other
/// error of its own, its body has not started. But a body that passes on the error of a nested
/// call, or of [`Lease::verify`](crate::Lease::verify), has run up to that point.
///
/// After [`Unavailable`](Self::Unavailable) Redis may still have granted the key, to nobody. The
/// service undoes that as soon as it can, and the key's `ttl` does otherwise.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LockError {
    /// Another caller has the key.
    #[non_exhaustive]
    Busy {
        /// The key as Redis has it.
        key: String,
        /// What ended the attempt.
        reason: BusyReason,
        /// The holder, or the longest-standing of several, where known.
        holder: Option<Holder>,
    },
    /// Redis cannot be reached or cannot take a write just now, or the service is overloaded.
    #[non_exhaustive]
    Unavailable {
        /// What went wrong, for an operator.
        reason: String,
    },
    /// The lease ended under its holder, so the work may be partly done. Or a
    /// [`Reservation`](crate::Reservation) had ended before it was used.
    #[non_exhaustive]
    Lost {
        /// The key as Redis has it.
        key: String,
        /// What ended the lease.
        reason: String,
    },
    /// Redis refused the credentials, or its ACL refused a command or key.
    #[non_exhaustive]
    Denied {
        /// What was refused.
        reason: String,
    },
    /// The key is empty or too long, there are too many, or text is no reservation of the right type.
    #[non_exhaustive]
    InvalidKey {
        /// The rule that it breaks.
        reason: String,
    },
    /// A URL or an option is wrong.
    #[non_exhaustive]
    Config {
        /// What is wrong with it.
        reason: String,
    },
    /// No service is named, in scope or installed.
    NotConfigured,
    /// A nested call needs a stronger hold on a key than its caller has.
    #[non_exhaustive]
    WouldDeadlock {
        /// The key as Redis has it.
        key: String,
    },
    /// The work has been done, but its [remembered](macro@crate::business_lock#running-once) value
    /// cannot be given again.
    #[non_exhaustive]
    NotReplayable {
        /// The key as Redis has it.
        key: String,
        /// What is wrong with the value.
        reason: String,
    },
    /// The key has a [remembered](macro@crate::business_lock#running-once) value from a call with
    /// another fingerprint. Nothing was changed.
    #[non_exhaustive]
    Mismatch {
        /// The key as Redis has it.
        key: String,
    },
    /// The service was [shut down](crate::LockService::shutdown).
    ShutDown,
}

/// What ended an attempt with [`LockError::Busy`].
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{BusyReason, LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// let _guard = locks.lock(&order, Duration::ZERO).await?;
/// let refusal = locks.lock(&order, Duration::from_millis(5)).await;
/// assert!(matches!(refusal, Err(LockError::Busy { reason: BusyReason::TimedOut, .. })));
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BusyReason {
    /// The key was taken, and the caller would not wait.
    Held,
    /// The key was still taken when the caller's timeout ran out.
    TimedOut,
    /// `max_waiters` callers of this service were already waiting.
    TooManyWaiters,
}

const NO_RESERVATION: &str = "its reservation has run out, was released or is not known";

impl LockError {
    pub(crate) fn config(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Config { reason }
    }

    pub(crate) fn unavailable(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Unavailable { reason }
    }

    pub(crate) fn denied(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Denied { reason }
    }

    /// Where there is no holder to name.
    pub(crate) fn taken(key: &str) -> Self {
        Self::Busy { key: key.to_owned(), reason: BusyReason::Held, holder: None }
    }

    pub(crate) fn no_reservation(key: &str) -> Self {
        Self::Lost { key: key.to_owned(), reason: NO_RESERVATION.to_owned() }
    }

    /// A `Lost` that is in the normal course of things, and under which no work has begun.
    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn is_no_reservation(&self) -> bool {
        matches!(self, Self::Lost { reason, .. } if reason == NO_RESERVATION)
    }

    pub(crate) fn invalid_key(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::InvalidKey { reason }
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy { key, reason, holder } => {
                write!(f, "lock {} is busy", Plain(key))?;
                match reason {
                    BusyReason::Held => {}
                    BusyReason::TimedOut => f.write_str(" and the wait timed out")?,
                    BusyReason::TooManyWaiters => f.write_str(" and has too many waiters")?,
                }
                holder.iter().try_for_each(|holder| write!(f, ": held by {holder}"))
            }
            Self::Unavailable { reason } => write!(f, "locks are unavailable: {}", Plain(reason)),
            Self::Lost { key, reason } => write!(f, "lock {} was lost: {reason}", Plain(key)),
            Self::Denied { reason } => write!(f, "Redis denied access: {}", Plain(reason)),
            Self::InvalidKey { reason } => write!(f, "invalid lock key: {reason}"),
            Self::Config { reason } => write!(f, "invalid lock configuration: {}", Plain(reason)),
            Self::NotConfigured => f.write_str(
                "no lock service: call `LockService::connect(url).await?.install()?` at start-up, \
                 or give the attribute `service = ..`",
            ),
            Self::WouldDeadlock { key } => write!(
                f,
                "lock {} would deadlock: a nested call needs a stronger hold than its caller has",
                Plain(key)
            ),
            Self::NotReplayable { key, reason } => write!(
                f,
                "the work of lock {} is done, but its value cannot be replayed: {}",
                Plain(key),
                Plain(reason)
            ),
            Self::Mismatch { key } => {
                write!(f, "the key {} was used for a different request", Plain(key))
            }
            Self::ShutDown => f.write_str("the lock service is shut down"),
        }
    }
}

impl std::error::Error for LockError {}
