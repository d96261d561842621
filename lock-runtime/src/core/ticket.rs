//! A ticket's life: asking, queued, holding, closing.

use std::time::Duration;

use super::{ClaimId, Core, LaneId, ReceiptId, Release};
use crate::model::{TicketNumber, Time};
use crate::store::{Offer, Token};

/// How many callers may hold under one token. A fence is `token * PLACES + place`.
pub(super) const PLACES: u16 = 1024;

/// How long a release is repeated for a request that may yet arrive, from a slow network or a
/// frozen server.
pub(super) const RELEASE_PERSISTENCE: Duration = Duration::from_secs(30);

slotmap::new_key_type! {
    pub(super) struct TicketId;
}

pub(super) struct Ticket {
    pub number: TicketNumber,
    pub lane: LaneId,
    /// `None` once it is closing.
    pub claim: Option<ClaimId>,
    pub stage: Stage,
    /// When the store should next hear of it.
    pub due: Time,
    pub trace: Trace,
}

/// Whether the store can have a record of a ticket.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trace {
    None,
    /// Only through the request that is in flight.
    InFlight,
    Possible,
    /// A request for it went unanswered, and may arrive even after its release.
    Stray,
}

pub(super) enum Stage {
    Asking {
        early_offer: Option<Offer>,
    },
    Queued {
        /// When the last request that found it queued was sent. An offer's lease counts from here.
        basis: Time,
        floor: Token,
        /// An offer that came while a request was in flight.
        early_offer: Option<Offer>,
    },
    Holding(Tenure),
    Closing(Closing),
}

pub(super) struct Tenure {
    pub token: Token,
    pub place: u16,
    pub valid_until: Time,
    /// When the store was last heard to agree.
    pub confirmed: Time,
    /// Local callers that arrived by then are ahead of every other client's.
    pub horizon: Time,
    /// Another client's waiter fixes the horizon, so a renewal would not move it.
    pub rivalled: bool,
    /// The store has the claim's full lease.
    pub full: bool,
    /// The store still describes an earlier caller.
    pub passed_on: bool,
}

pub(super) struct Closing {
    pub keep_until: Time,
    /// When to stop keeping callers and `shutdown` waiting. `None` once they are told.
    pub report_by: Option<Time>,
    pub abandon_at: Time,
    pub receipt: Option<ReceiptId>,
}

/// Until when a lease that was asked for at `sent` is certain to last. The margin covers clock
/// rates that differ by 1%, and the store's rounding to milliseconds.
pub(super) fn safe_until(sent: Time, lease: Duration) -> Time {
    sent + lease - lease / 100 - Duration::from_millis(2)
}

impl Ticket {
    pub fn tenure(&self) -> Option<&Tenure> {
        match &self.stage {
            Stage::Holding(tenure) => Some(tenure),
            _ => None,
        }
    }

    pub fn tenure_mut(&mut self) -> Option<&mut Tenure> {
        match &mut self.stage {
            Stage::Holding(tenure) => Some(tenure),
            _ => None,
        }
    }

    pub fn ask_again(&mut self, now: Time) {
        (self.stage, self.due) = (Stage::Asking { early_offer: None }, now);
    }
}

impl Core {
    pub(super) fn issue_ticket(&mut self, claim: ClaimId, now: Time) {
        if self.claims[claim].ticket.is_some() {
            return;
        }
        let lane = self.claims[claim].lane;
        if let Some(last) = self.lanes[lane].tickets.last() {
            self.move_past(self.tickets[*last].number);
        }
        let id = self.tickets.insert(Ticket {
            number: self.ticket_number,
            lane,
            claim: Some(claim),
            stage: Stage::Asking { early_offer: None },
            due: now,
            trace: Trace::None,
        });
        self.claims[claim].ticket = Some(id);
        self.lanes[lane].tickets.push(id);
    }

    /// The number moves on only when a key could otherwise get it twice. So the tickets of a
    /// batch mostly share one, and Redis has one value to build and compare for all their locks.
    fn move_past(&mut self, used: TicketNumber) {
        self.ticket_number = self.ticket_number.max(TicketNumber(used.0 + 1));
    }

    pub(super) fn find_ticket(&self, lane: LaneId, number: TicketNumber) -> Option<TicketId> {
        let tickets = &self.lanes[lane].tickets;
        let index = tickets.binary_search_by_key(&number, |id| self.tickets[*id].number).ok()?;
        Some(tickets[index])
    }

    pub(super) fn tenure_of(&self, claim: ClaimId) -> Option<&Tenure> {
        self.tickets[self.claims[claim].ticket?].tenure()
    }

    /// Takes a claim's ticket out of the store. Returns it if that needs a request.
    pub(super) fn close_ticket(
        &mut self,
        claim: ClaimId,
        keep_until: Time,
        now: Time,
    ) -> Option<TicketId> {
        let id = self.claims[claim].ticket.take()?;
        let ticket = &mut self.tickets[id];
        if ticket.trace == Trace::None {
            self.remove_ticket(id);
            return None;
        }
        (ticket.claim, ticket.due) = (None, now);
        ticket.stage = Stage::Closing(Closing {
            keep_until,
            report_by: Some(now + self.settings.grace),
            abandon_at: now + self.claims[claim].full_lease(now) + RELEASE_PERSISTENCE,
            receipt: None,
        });
        self.duties += 1;
        Some(id)
    }

    pub(super) fn remove_ticket(&mut self, id: TicketId) {
        if let Some(ticket) = self.tickets.remove(id) {
            self.lanes[ticket.lane].tickets.retain(|other| *other != id);
            self.move_past(ticket.number);
        }
    }

    /// Applies the deadlines of a lane's tickets, and returns the next one.
    pub(super) fn review_tickets(&mut self, lane: LaneId, now: Time) -> Time {
        let mut next = Time::NEVER;
        for index in (0..self.lanes[lane].tickets.len()).rev() {
            let id = self.lanes[lane].tickets[index];
            let ticket = &mut self.tickets[id];
            match &ticket.stage {
                Stage::Closing(closing) => match closing.report_by {
                    Some(report_by) if report_by > now => next = next.min(report_by),
                    _ if closing.abandon_at > now => {
                        next = next.min(closing.abandon_at);
                        self.report_release(id, Release::Unconfirmed);
                    }
                    // The reply will look for it.
                    _ if self.lanes[lane].in_flight => {}
                    _ => self.finish_release(id, Release::Unconfirmed),
                },
                Stage::Holding(tenure) if tenure.valid_until > now => {
                    next = next.min(tenure.valid_until);
                }
                Stage::Holding(_)
                    if ticket.claim.is_some_and(|id| self.claims[id].is_pending()) =>
                {
                    ticket.ask_again(now);
                }
                _ => {}
            }
        }
        next
    }
}
