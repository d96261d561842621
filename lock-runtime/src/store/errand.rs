//! The steps behind remembered values and reservations. Each goes in a request by itself, and the
//! reply's [`Snapshot`](super::Snapshot) has only what the step says that it has.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Token;
use crate::model::{Text, TicketNumber};

/// For the one value that a store may keep beside a key.
#[derive(Clone, Debug)]
pub(crate) enum MemoStep {
    /// The snapshot has it as `remembered`.
    Recall,
    /// Keeps a value that is not empty, if the ticket holds the key alone. Clients that wait for
    /// the key may be told, a page at a time: then the snapshot has `more_after`.
    Remember {
        ticket: TicketNumber,
        span: Duration,
        value: Arc<[u8]>,
    },
    TellAfter(Token),
    Forget,
}

/// The answer is `Gone` if the key has no such reservation, and `Blocked` if another ticket has
/// resumed it.
#[derive(Clone, Debug)]
pub(crate) struct ReservationStep {
    pub proof: Proof,
    pub action: ReservationAction,
}

#[derive(Clone, Debug)]
pub(crate) enum ReservationAction {
    /// Takes the key from the ticket that holds it alone. What is `None` stays as it is.
    Detach { ticket: TicketNumber, span: Option<Duration>, desc: Option<Text> },
    /// It never shortens a reservation, so zero only asks.
    Extend(Duration),
    /// Grants the key to the ticket, for `lease` or for what is left if that is more.
    Resume { ticket: TicketNumber, lease: Duration },
    /// Frees the key. The next request that sees the queue hands it on.
    Cancel,
}

/// A reservation's hash: it tells a reservation for what it is, but cannot be made into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Proof(pub [u8; 20]);

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
