//! One caller's request for one key, from its arrival to the end of its hold.
//!
//! This file has the states. The transitions before and after its start are in a file each.

mod running;
mod waiting;

use std::sync::{Arc, Weak};
use std::task::Waker;

pub use running::{Backing, Dismissal, Running};

use super::ids::{ClaimId, TicketId};
use super::wait::Wait;
use crate::model::{CallSpan, LockError, Mode, Purpose, Terms, Time, Voucher};
use crate::store::LaneId;

/// Numbers claims in order of arrival.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub u64);

pub struct Claim {
    lane: LaneId,
    serial: Serial,
    terms: Terms,
    /// The mode in which it takes turns. It differs from its terms' only inside a permit.
    mode: Mode,
    /// The hold that it re-enters.
    outer: Option<ClaimId>,
    state: ClaimState,
    pub waker: Option<Waker>,
}

pub enum ClaimState {
    /// Only the head of a line has tickets.
    Waiting(Wait, Option<TicketId>),
    /// The store's next answer is final.
    Trying(Wait, Option<TicketId>),
    /// The key is the caller's if it comes for it.
    Offered {
        wait: Wait,
        basis: OfferBasis,
        fence: i64,
        at: Time,
    },
    Running(Running),
    /// Released with its key still taken, and remembered in case the store cannot enforce that.
    Cooling {
        until: Time,
    },
    /// It never started, and has left its lane.
    Ended {
        ending: Ending,
        taken_until: Time,
    },
}

/// What an offer rests on.
#[derive(Clone, Copy)]
pub enum OfferBasis {
    Ticket(TicketId),
    Reentry,
    /// `fail_open`, since the store was away.
    Outage,
}

#[derive(Clone)]
pub enum Ending {
    Refused(Arc<LockError>),
    /// What its offer rested on has gone. The caller may queue again.
    Lapsed,
    /// It was not polled when its turn came. The caller may queue again.
    Ignored,
}

impl Claim {
    pub fn new(
        lane: LaneId,
        serial: Serial,
        terms: Terms,
        mode: Mode,
        outer: Option<ClaimId>,
        state: ClaimState,
    ) -> Self {
        Self { lane, serial, terms, mode, outer, state, waker: None }
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn outer(&self) -> Option<ClaimId> {
        self.outer
    }

    pub fn state(&self) -> &ClaimState {
        &self.state
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, ClaimState::Waiting(..) | ClaimState::Trying(..))
    }

    /// Present until it starts or ends.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.state {
            ClaimState::Waiting(wait, _)
            | ClaimState::Trying(wait, _)
            | ClaimState::Offered { wait, .. } => Some(wait),
            _ => None,
        }
    }

    pub fn run(&self) -> Option<&Running> {
        if let ClaimState::Running(run) = &self.state { Some(run) } else { None }
    }

    /// The ticket that asks or holds for it.
    pub fn ticket(&self) -> Option<TicketId> {
        match self.state {
            ClaimState::Waiting(_, ticket) | ClaimState::Trying(_, ticket) => ticket,
            ClaimState::Offered { basis: OfferBasis::Ticket(ticket), .. }
            | ClaimState::Running(Running { backing: Backing::Held(ticket), .. }) => Some(ticket),
            _ => None,
        }
    }

    /// The reservation that it takes its key from.
    pub fn voucher(&self) -> Option<Voucher> {
        if let Purpose::Resume(voucher) = self.terms.purpose { Some(voucher) } else { None }
    }

    pub fn set_span(&mut self, span: Weak<CallSpan>) {
        self.terms.span = span;
    }
}

#[cfg(test)]
mod tests;
