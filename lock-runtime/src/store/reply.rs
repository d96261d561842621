//! What a store tells the core.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::model::{Holder, Stamp, TicketNumber, Waiter};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Granted(Token),
    /// The key is taken, or others are ahead.
    Blocked,
    Done,
    /// The ticket or owner does not hold the key.
    Gone,
    /// Undecided: ask again.
    Later,
    /// The store has forgotten, and grants nothing yet. An `Acquire` that waits is queued, as if it
    /// were blocked. The snapshot's `next_expiry` says when to ask again.
    Grace,
    /// The step has changed nothing, because it did not name this stamp.
    Stamp(Stamp),
    Value(Arc<[u8]>),
    /// With the stamp of the key's exclusive holder, where that is known.
    NoValue(Stamp),
    /// The value has this many bytes, which is more than was asked for.
    Larger(usize),
    /// Done, but the waiters after this place have not been told.
    MoreAfter(Token),
    Page(Box<Page>),
}

/// Rises with each grant of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    /// One for each step.
    pub answers: SmallVec<[Answer; 1]>,
    pub snapshot: Option<Box<Snapshot>>,
    /// If the request [renews](super::Request::renews): every later grant has a greater token, even
    /// after the store has forgotten. Otherwise zero.
    pub floor: Token,
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self { answers: smallvec::smallvec![answer], snapshot: None, floor: Token::default() }
    }
}

/// The state of the lock after a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    /// Every later grant has a greater token, and no earlier one has.
    pub floor: Token,
    /// How long the first waiter of another client has waited; zero if there is none. `None` if
    /// the store may not have all the waiters. In a long queue it may be too long, but never too short.
    pub rival_wait: Option<Duration>,
    /// When a blocked step should ask again: as the first lease runs out, if any does. A store may
    /// keep that from a step that is far back in the queue, and says zero if it has work left.
    pub next_expiry: Option<Duration>,
    /// When the last lease runs out; `Duration::MAX` if it never does.
    pub last_expiry: Duration,
    pub waiters: usize,
    /// The first holder, if a step was blocked.
    pub blocker: Option<Holder>,
}

/// What a look shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Page {
    /// In order of grant.
    pub holders: Vec<Holder>,
    /// Where the page ends, if there may be more.
    pub more_after: Option<Token>,
    /// Holders that are granted later come after this.
    pub floor: Token,
    pub waiters: usize,
    /// The first [`QUEUE_SHOWN`](super::QUEUE_SHOWN) entries.
    pub queue: Vec<Waiter>,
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
    pub head_start: Duration,
}
