//! What a ticket shows a store that has forgotten it, to get its key back.

use std::time::Duration;

use super::{Ticket, TicketState};
use crate::core::records::Claim;
use crate::model::{Mode, Text, Time};
use crate::store::{Hold, Token};

pub(super) struct Title {
    pub token: Token,
    /// Any grant that the store has made since it last confirmed the lease has a greater token.
    pub floor: Token,
    mode: Mode,
    pub desc: Text,
    /// Of the reservation that it has resumed.
    reservation_ends: Time,
}

impl Title {
    pub fn new(token: Token, claim: &Claim, reservation_ends: Time) -> Self {
        let (mode, desc) = (claim.mode(), claim.terms().desc.clone());
        Self { token, floor: token, mode, desc, reservation_ends }
    }
}

impl Ticket {
    /// `None` unless it has a lease that has not run out. One that is closing shows it too, or its
    /// release would report a loss and keep the key for no `min_hold`.
    pub fn hold(&self, now: Time) -> Option<Hold> {
        let valid_until = match &self.state {
            TicketState::Asking { .. } => return None,
            TicketState::Holding(_, holding) => holding.valid_until,
            TicketState::Closing(closing) => closing.valid_until,
        };
        let (title, left) = (self.title.as_ref().filter(|_| valid_until > now)?, valid_until - now);
        Some(Hold {
            ticket: self.number,
            token: title.token,
            confirmed: title.floor,
            mode: title.mode,
            // The store's lease must outlast this one by the margin that a grant has.
            lease_left: left + left / 99 + Duration::from_millis(2),
            desc: title.desc.clone(),
            reservation: self.voucher.map(|it| (it.proof, title.reservation_ends - now)),
        })
    }
}
