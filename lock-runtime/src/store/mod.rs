//! Where locks are kept, and the contract that every store keeps.
//!
//! 1. **A request is atomic.** Its steps apply to one key in order, and then the key goes to
//!    whoever is first in the queue, for as long as the first fits beside the holders.
//! 2. **A step is safe when it runs twice, or late**, by the ticket or the stamp that it names. A
//!    ticket's number is unique only together with its client and its key.
//! 3. **A lease lasts at least as long as was asked**, from when the request was submitted. Only
//!    a release or an eviction ends it sooner.
//! 4. **Tokens rise** with each grant of a key, and lie between 1 and 2^53.
//! 5. **The queue is in order of arrival.** An entry lives for [`QUEUE_LIFE`] after its last
//!    `Acquire` or `Stay`, and a lease that is handed to it ends by then. An `Acquire` that does not wait
//!    holds nobody up. A store that cannot reach its queue for a while keeps the key for the
//!    waiters that it could not queue, until they have had time to ask again.
//! 6. **Every job gets one reply** in bounded time, and a [`Fault`] says whether it may have run.
//!    Pushes only save time, so a store need not have any.
//! 7. **[`Contact`] tells of the present.** A request that waits its turn is no outage, and nor
//!    is time in which this process did not run.
//! 8. **A store runs none of the user's code** on the service's thread, which includes logging.
//!    It logs, and starts its tasks, through its [`Outlet`].
//! 9. **A store that forgets** is excused from 3 and 5. It says [`Message::Forgot`], and begins a
//!    *grace*, in which it gives no token and still keeps a queue. Before a request's steps it then
//!    puts back each [`Hold`] that came with them, unless it remembers a grant of any key since
//!    that was confirmed, a newer holder that it cannot be beside, or the hold's end. A hold that
//!    ends in a grace keeps its key until the grace does.

#[cfg(test)]
mod conformance;
mod fault;
mod listing;
pub(crate) mod memory;
mod outlet;
pub(crate) mod redis;
mod reply;
mod step;

pub(crate) use fault::{Fault, FaultKind};
pub(crate) use listing::{KeyPage, KeyPages, KeySearch};
pub(crate) use outlet::{Inbox, Job, LaneId, Message, Outlet, ReplyTo};
pub(crate) use reply::{Answer, News, Offer, Page, Push, Reply, Snapshot, Token};
pub(crate) use step::{Hold, Request, ReservationStep, Step, ValueStep};

use std::time::Duration;

use crate::model::Time;

/// How long a queue entry outlives its last heartbeat. A lease that is handed to the
/// entry ends then too, so any number of dead waiters cost this much once. Part of format 1.
pub(crate) const QUEUE_LIFE: Duration = Duration::from_secs(2);

/// How many queue entries [`Step::Look`] shows: more than an operator reads, in a reply of some 30 kB.
pub(crate) const QUEUE_SHOWN: usize = 256;

/// The 256 KiB that a caller may have remembered, and 1 KiB for what is stored with it.
pub(crate) const LARGEST_VALUE: usize = 257 * 1024;

pub(crate) trait Store: Servers {
    fn abilities(&self) -> Abilities;

    /// Starts on `jobs`, and returns what it has to say at once; the rest goes to its [`Outlet`]
    /// later. It never blocks. `now` is the service's clock, for a store that has none.
    fn submit(&self, jobs: Vec<Job>, now: Time) -> Vec<Message>;

    /// Finds every key that is held from the first page to the last. It is called after a request
    /// has been answered, and polled on the service's thread unless the store answers at once.
    fn list(&self, search: KeySearch) -> KeyPages;

    /// Whether a server could not be used when that was last tried, or none has been found.
    #[cfg(feature = "metrics")]
    fn is_failing(&self) -> bool {
        false
    }
}

/// What the core may ask a store at any time. It asks under its mutex, so an answer must be
/// quick, and must not wait for a lock that is held during a call to the [`Outlet`].
pub(crate) trait Servers: Send + Sync {
    fn server_of(&self, key: &str) -> ServerId;

    fn contact(&self, server: ServerId) -> Contact;
}

/// A part of a store that can be slow or down by itself. A store has few, numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerId(pub usize);

/// What is known of a server at this moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contact {
    /// Nothing is known against it.
    Answering,
    /// It has owed an answer for this long, and has sent nothing at all.
    Silent(Duration),
    /// It was unusable within the last 100 ms, and has sent nothing since. A refusal, such as of a
    /// wrong password, does not count.
    Down,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    /// `submit` returns every reply, so it is called on the caller's own thread.
    pub answers_at_once: bool,
    /// A lease that is handed to a waiter is as safe as one that it asked for.
    pub offers_are_grants: bool,
}
