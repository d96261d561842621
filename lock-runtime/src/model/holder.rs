use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Mode, Plain, Text};

/// Names one request for a key, and store operations are idempotent by it. A client never uses a
/// number twice for one key, but does use it for different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TicketNumber(pub u64);

/// What tells one service from every other.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub client: u64,
    pub host: Arc<str>,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Ticket {
        client: u64,
        ticket: TicketNumber,
    },
    /// A released ticket whose `min_hold` has not run out.
    Kept {
        client: u64,
        ticket: TicketNumber,
    },
    /// The start of the value that some other kind of client wrote.
    Foreign(Vec<u8>),
    /// Nothing in the store stands for this holder, or the key is not a string.
    Unknown,
}

impl Owner {
    /// Holds for a reservation that is not resumed. No service has this ticket.
    pub const RESERVED: Self = Self::Ticket { client: 0, ticket: TicketNumber(0) };

    /// Keeps a key for waiters that the store could not queue.
    pub const PLACEHOLDER: Self = Self::Kept { client: 0, ticket: TicketNumber(0) };

    /// `<client>.<ticket>` as Redis has it, if a call stands behind it. With the key it names a hold.
    pub fn id(&self) -> Option<String> {
        /// docs/redis-format.md gives a stored ticket 19 digits.
        const STORED_BASE: u64 = 10_u64.pow(18);
        match *self {
            Self::Ticket { client: 0, .. } | Self::Kept { client: 0, .. } => None,
            Self::Ticket { client, ticket } | Self::Kept { client, ticket } => {
                Some(format!("{client:016x}.{}", ticket.0.wrapping_add(STORED_BASE)))
            }
            Self::Foreign(_) | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HolderFacts {
    /// The holders of two keys can be alike in all else.
    pub key: Arc<str>,
    pub owner: Owner,
    /// When the store first named this caller, in microseconds on the store's clock. It tells
    /// apart the callers that hold under one ticket.
    pub since: Option<u64>,
    pub mode: Mode,
    pub desc: Text,
    pub process: Option<(Arc<str>, u32)>,
    pub held_for: Option<Duration>,
    pub lease_left: Option<Duration>,
}

/// Who held a key at the moment it was looked at.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// let _guard = locks.lock(&order, Duration::ZERO).await?;
///
/// let holder = &locks.inspect(&order).await?.holders[0];
/// assert_eq!((holder.description(), holder.pid()), ("checkout", Some(std::process::id())));
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder(pub(crate) Arc<HolderFacts>);

impl Holder {
    /// Goes before the stored description of a call that has this key and waits for another.
    pub(crate) const WAITING: &str = "(waiting for another key) ";

    pub(crate) fn new(facts: HolderFacts) -> Self {
        Self(Arc::new(facts))
    }

    /// False if a service described one of its own callers from memory.
    pub(crate) fn is_from_store(&self) -> bool {
        self.0.since.is_some() || self.is_foreign()
    }

    /// Whether its body has not started, because its call waits for another of its keys.
    #[cfg(feature = "cli")]
    pub(crate) fn is_waiting(&self) -> bool {
        self.description() != &*self.0.desc
    }

    /// How long it stays, if it is alone and nobody runs under it or renews it.
    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn free_after(&self) -> Option<Duration> {
        let is_idle = matches!(self.0.owner, Owner::Kept { .. }) || self.0.owner == Owner::RESERVED;
        self.lease_left().filter(|_| is_idle && self.mode() == Mode::Exclusive)
    }

    /// The holder's `desc`, or the key's value if the holder [is foreign](Self::is_foreign).
    /// Either is cut to 1,024 bytes.
    pub fn description(&self) -> &str {
        let bare = self.0.desc.strip_prefix(Self::WAITING).filter(|_| !self.is_foreign());
        bare.unwrap_or(&self.0.desc)
    }

    /// Who may hold beside it. A foreign holder is exclusive.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// What keeps the key taken.
    pub fn state(&self) -> HolderState {
        match self.0.owner {
            _ if self.is_foreign() => HolderState::Foreign,
            Owner::RESERVED => HolderState::Reserved,
            Owner::Kept { .. } => HolderState::MinHold,
            _ => HolderState::Running,
        }
    }

    /// The name of the holder's machine.
    pub fn host(&self) -> Option<&str> {
        self.0.process.as_ref().map(|(host, _)| &**host)
    }

    /// The holder's process id.
    pub fn pid(&self) -> Option<u32> {
        self.0.process.as_ref().map(|(_, pid)| *pid)
    }

    /// How long it had held the key.
    pub fn held_for(&self) -> Option<Duration> {
        self.0.held_for
    }

    /// How long it stays the holder unless it renews. `None` if it has no expiry.
    ///
    /// A resumed reservation gives its lease. If that runs out, the key is reserved as before.
    pub fn lease_left(&self) -> Option<Duration> {
        self.0.lease_left
    }

    /// Whether the key was written by something else, such as a plain `SETNX` client.
    pub fn is_foreign(&self) -> bool {
        self.0.process.is_none()
    }
}

/// What keeps a key taken, from [`Holder::state`]. A long hold is a worry only if it is running.
///
/// ```
/// use std::time::Duration;
/// use lock_runtime::{Holder, HolderState};
///
/// fn looks_stuck(holder: &Holder) -> bool {
///     holder.state() == HolderState::Running && holder.held_for() > Some(Duration::from_secs(600))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HolderState {
    /// A body, a guard, or a call that waits for another of its `keys`. Its process renews the
    /// lease, or died less than a lease ago.
    Running,
    /// The body has ended, and its `min_hold` has not.
    MinHold,
    /// A [`Reservation`](crate::Reservation) that is not resumed, with no process behind it.
    Reserved,
    /// Another kind of client, such as one that uses `SETNX`.
    Foreign,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", Plain(self.description()))?;
        match &self.0.process {
            Some((host, pid)) => write!(f, " (pid {pid} on {})", Plain(host)),
            None => f.write_str(" (a foreign client)"),
        }
    }
}

/// A place in a key's queue, at the moment it was looked at.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// for waiter in locks.inspect(&order).await?.queue {
///     println!("{} on {} has waited {:?}", waiter.description(), waiter.host(), waiter.waited_for());
/// }
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub(crate) mode: Mode,
    pub(crate) desc: Text,
    pub(crate) host: Arc<str>,
    pub(crate) pid: u32,
    pub(crate) waited_for: Duration,
    pub(crate) callers: usize,
}

impl Waiter {
    /// The waiter's `desc`.
    pub fn description(&self) -> &str {
        &self.desc
    }

    /// How it wants to hold the key.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The name of the waiter's machine.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The waiter's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How long it had waited.
    pub fn waited_for(&self) -> Duration {
        self.waited_for
    }

    /// How many callers it stands for: itself, and those of its service that are behind it and
    /// have no place of their own yet.
    pub fn callers(&self) -> usize {
        self.callers
    }
}

/// What [`LockService::inspect`](crate::LockService::inspect) found.
///
/// ```
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
/// # pollster::block_on(async {
/// # let locks = LockService::in_memory();
/// let order = MutexElement::new(LockType::new("ORDER"), 17).desc("checkout");
/// let _guard = locks.lock(&order, Duration::ZERO).await?;
///
/// let status = locks.inspect(&order).await?;
/// assert_eq!((&*status.key, status.holders.len(), status.waiters), ("ORDER:17", 1, 0));
/// # Ok::<(), LockError>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// The key as Redis has it, with its namespace and prefix.
    pub key: String,
    /// Empty if the key is free. Readers and permit holders may be several.
    pub holders: Vec<Holder>,
    /// Waiting callers in all processes. It trails the truth by about 50 ms, and by up to a second in a long queue.
    pub waiters: usize,
    /// Who waits, in order: the first 256 places. A service has a place only for the callers that
    /// could be next, and [counts](Waiter::callers) its others there.
    pub queue: Vec<Waiter>,
}
