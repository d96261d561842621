//! What the core and a store say to each other.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{MemoStep, ReservationStep};
use crate::model::{Holder, LockError, Mode, Text, TicketNumber, Waiter};

/// How long a queue entry outlives its last [`Step::Acquire`]. A lease that is handed to the
/// entry ends then too, so any number of dead waiters cost this much once. Part of format 1.
pub(crate) const QUEUE_LIFE: Duration = Duration::from_secs(2);

/// How many queue entries [`Step::Look`] shows.
pub(crate) const QUEUE_SHOWN: usize = 256;

slotmap::new_key_type! {
    /// Where in the core a reply belongs.
    pub(crate) struct LaneId;
}

/// Steps that a store applies to one key atomically. It may apply them twice, or late.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub key: Arc<str>,
    pub steps: SmallVec<[Step; 1]>,
    /// The key may have other holders or waiters, so the reply must have a [`Snapshot`].
    pub contended: bool,
}

impl Request {
    /// A request from outside the core, such as an operator's.
    pub fn single(key: Arc<str>, step: Step) -> Self {
        let steps = smallvec::smallvec![step];
        Self { key, steps, contended: true }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Takes the key in turn. Repeating it keeps the queue entry alive, or collects its grant.
    Acquire {
        ticket: TicketNumber,
        mode: Mode,
        lease: Duration,
        /// How long ago the caller arrived, which sets its place in the queue.
        age: Duration,
        /// How many callers the queue entry stands for. With 0 it does not stay in the queue.
        waiters: usize,
        desc: Text,
    },
    /// Lengthens a lease, and never shortens one. `desc` names a new caller under the ticket,
    /// and then the answer is a new token for the callers after it.
    Renew {
        ticket: TicketNumber,
        lease: Duration,
        desc: Option<Text>,
    },
    /// Leaves the queue or the key. The key stays taken for `min_hold_left`.
    Release {
        ticket: TicketNumber,
        min_hold_left: Duration,
    },
    Evict(Holder),
    /// Asks for the holders and the queue in the [`Snapshot`].
    Look,
    /// Asks for the holders that come after [`Snapshot::more_after`].
    LookAfter(Token),
    /// Fails unless this client may do all that the store needs. It goes alone, on an unused key.
    Check,
    Memo(Box<MemoStep>),
    Reservation(Box<ReservationStep>),
}

impl Step {
    pub fn ticket(&self) -> Option<TicketNumber> {
        match *self {
            Self::Acquire { ticket, .. }
            | Self::Renew { ticket, .. }
            | Self::Release { ticket, .. } => Some(ticket),
            _ => None,
        }
    }

    /// Whether the caller will rely on what this step wrote, so that a failover must not lose it.
    pub fn needs_replicas(&self, answer: Answer) -> bool {
        match (self, answer) {
            (_, Answer::Granted(_)) | (Self::Renew { .. } | Self::Reservation(_), Answer::Done) => {
                true
            }
            (Self::Memo(step), Answer::Done) => {
                matches!(**step, MemoStep::Remember { .. } | MemoStep::Forget)
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Granted(Token),
    /// The key is taken, or others are ahead.
    Blocked,
    Done,
    /// The ticket or owner does not hold the key.
    Gone,
    /// Undecided: ask again.
    Later,
}

/// Rises with each grant of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    /// One for each step.
    pub answers: SmallVec<[Answer; 1]>,
    pub snapshot: Option<Box<Snapshot>>,
}

/// The key's state after a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Snapshot {
    /// Every later grant has a greater token, and no earlier one has.
    pub floor: Token,
    /// How long the first waiter of another client has waited; zero if there is none. `None` if
    /// the store could not see the queue. In a long queue it may be too long, but never too short.
    pub rival_wait: Option<Duration>,
    /// When a blocked step should ask again: as the first lease runs out, if any does. A store may
    /// keep that from a step that is far back in the queue, and says zero if it has work left.
    pub next_expiry: Option<Duration>,
    /// When the last lease runs out; `Duration::MAX` if it never does.
    pub last_expiry: Duration,
    pub waiters: usize,
    /// The first holder, if a step was blocked; after a look, a page of them in order of grant.
    pub holders: Vec<Holder>,
    /// Where the page ends, if there may be more. Holders granted later come after the `floor`.
    pub more_after: Option<Token>,
    /// After [`Step::Look`], the first [`QUEUE_SHOWN`] entries.
    pub queue: Vec<Waiter>,
    /// After [`MemoStep::Recall`].
    pub remembered: Option<Arc<[u8]>>,
}

/// What a store tells a client unasked. It may be lost, late or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Push {
    pub key: Arc<str>,
    pub ticket: TicketNumber,
    pub news: News,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// The ticket was queued, and has been granted the key.
    Offer(Offer),
    Evicted,
    /// A value has been remembered for the key that the ticket waits for.
    Remembered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub token: Token,
    /// No other client has a waiter that arrived within this long after the ticket's caller.
    pub lead: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub reason: Arc<str>,
    /// Whether the store may have applied the request, or may yet.
    pub in_doubt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// A dropped connection or a redirection: the next attempt will probably work.
    Passing,
    Outage,
    /// The user's provider gave no credentials. It may next time, but this is no outage.
    NoCredentials,
    Denied,
    Config,
}

impl Fault {
    pub fn new(kind: FaultKind, reason: impl Into<Arc<str>>) -> Self {
        Self { kind, reason: reason.into(), in_doubt: true }
    }

    pub fn unsent(self) -> Self {
        Self { in_doubt: false, ..self }
    }

    /// Whether retrying is pointless until someone changes something.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, FaultKind::Denied | FaultKind::Config)
    }

    pub fn to_error(&self) -> LockError {
        match self.kind {
            FaultKind::Passing | FaultKind::Outage => LockError::unavailable(&*self.reason),
            FaultKind::NoCredentials | FaultKind::Denied => LockError::denied(&*self.reason),
            FaultKind::Config => LockError::config(&*self.reason),
        }
    }
}
