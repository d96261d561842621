//! What the core asks of a store. A store may apply any step twice, or late, so each one names the
//! ticket or the [`Stamp`] that it expects to find.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Answer, Token};
use crate::model::{Holder, Mode, Proof, Stamp, Text, TicketNumber, Voucher};

/// Steps that a store applies to one key atomically.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub key: Arc<str>,
    /// Never empty.
    pub steps: SmallVec<[Step; 1]>,
    /// The key may have other holders or waiters, so the reply must have a snapshot.
    pub contended: bool,
    /// One for each step whose ticket has a lease that has not run out.
    pub holds: Vec<Hold>,
}

/// What a store that has forgotten a holder needs to put it back.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub ticket: TicketNumber,
    /// The last that the ticket was granted.
    pub token: Token,
    /// The greater of that and the [`floor`](super::Reply::floor) of its last renewal.
    pub confirmed: Token,
    pub mode: Mode,
    /// For how much longer its holder counts on the lease.
    pub lease_left: Duration,
    pub desc: Text,
    /// The reservation that it has resumed, and how much longer that lasts.
    pub reservation: Option<(Proof, Duration)>,
}

impl Request {
    pub fn single(key: Arc<str>, step: Step) -> Self {
        Self { key, steps: smallvec::smallvec![step], contended: true, holds: Vec::new() }
    }

    pub fn renews(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Renew { .. }))
    }
}

#[derive(Clone, Debug, PartialEq)]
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
    /// Keeps a queue entry alive, and does nothing else. The answer is `Blocked`, with a snapshot
    /// that counts no waiters, or `Gone` if it takes an `Acquire` to say more. It goes alone.
    Stay(TicketNumber),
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
    /// Asks for a page of the holders: the first, or the one after a page's `more_after`.
    Look(Option<Token>),
    /// Fails unless this client may do all that the store needs. It goes alone, on an unused key.
    Check,
    /// It goes alone.
    Value(ValueStep),
    Reservation(ReservationStep),
}

/// For the one value that a store may keep beside a key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ValueStep {
    /// Reads the value, unless it has more than `most_bytes`.
    Recall {
        most_bytes: usize,
    },
    /// Keeps a value, if the ticket holds the key alone and has that stamp, which then changes.
    /// Clients that wait for the key may be told, a page at a time.
    Remember {
        ticket: TicketNumber,
        stamp: Stamp,
        span: Duration,
        value: Arc<[u8]>,
    },
    TellAfter(Token),
    /// Deletes the value that has this stamp. The holder's stamp changes in any case.
    Forget(Stamp),
}

/// A reservation is an exclusive hold with a proof. Its stamp changes whenever it moves to or from
/// a ticket. The answer is `Gone` if there is no such reservation, and `Blocked` if another ticket
/// has resumed it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReservationStep {
    /// Takes the key from the ticket that holds it alone, if its stamp is no later than the
    /// voucher's. With no `desc`, that stays as it is.
    Detach {
        ticket: TicketNumber,
        voucher: Voucher,
        span: Duration,
        desc: Option<Text>,
    },
    /// Ends a reservation that the ticket has resumed, or that has not moved since the
    /// voucher's stamp. Otherwise the answer is `Gone`.
    Revoke {
        ticket: TicketNumber,
        voucher: Voucher,
    },
    /// Asks for its stamp.
    Prove(Proof),
    /// Grants the key to the ticket. If that lease runs out, the key is reserved as before.
    Resume {
        ticket: TicketNumber,
        voucher: Voucher,
        lease: Duration,
    },
    /// Ends the ticket's lease, but not a reservation under it. Afterwards no `Resume` with this
    /// voucher has any effect.
    GiveBack {
        ticket: TicketNumber,
        voucher: Option<Voucher>,
    },
    /// It never shortens a reservation.
    Extend {
        voucher: Voucher,
        span: Duration,
    },
    Cancel(Voucher),
}

impl Step {
    pub fn ticket(&self) -> Option<TicketNumber> {
        use ReservationStep::{Cancel, Detach, Extend, GiveBack, Prove, Resume, Revoke};
        use ValueStep::{Forget, Recall, Remember, TellAfter};
        match *self {
            Self::Acquire { ticket, .. }
            | Self::Stay(ticket)
            | Self::Renew { ticket, .. }
            | Self::Release { ticket, .. }
            | Self::Value(Remember { ticket, .. })
            | Self::Reservation(
                Detach { ticket, .. }
                | Revoke { ticket, .. }
                | Resume { ticket, .. }
                | GiveBack { ticket, .. },
            ) => Some(ticket),
            Self::Evict(_)
            | Self::Look(_)
            | Self::Check
            | Self::Value(Recall { .. } | TellAfter(_) | Forget(_))
            | Self::Reservation(Prove(_) | Extend { .. } | Cancel(_)) => None,
        }
    }

    /// Whether the caller will rely on what this step wrote, so that a failover must not lose it.
    pub fn needs_replicas(&self, answer: &Answer) -> bool {
        match self {
            Self::Acquire { .. }
            | Self::Renew { .. }
            | Self::Reservation(_)
            | Self::Value(ValueStep::Remember { .. } | ValueStep::Forget(_)) => {
                matches!(answer, Answer::Granted(_) | Answer::Done | Answer::MoreAfter(_))
            }
            // If one of these is lost, a key stays taken for longer, or someone has to ask again.
            Self::Release { .. }
            | Self::Evict(_)
            | Self::Stay(_)
            | Self::Look(_)
            | Self::Check
            | Self::Value(ValueStep::Recall { .. } | ValueStep::TellAfter(_)) => false,
        }
    }
}
