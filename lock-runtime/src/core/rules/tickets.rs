//! A ticket's number, its deadlines and its end.

use std::time::Duration;

use crate::core::records::{Claim, Ending, Holding, Ticket, TicketId};
use crate::core::{ClaimId, Core, Event, Loss, ReleaseOutcome};
use crate::model::{Purpose, TicketNumber, Time};

/// How long a write that only tidies up may wait, in case a release makes it needless.
pub(super) const LAZY_WRITE: Duration = Duration::from_millis(5);

impl Core {
    /// The claim's ticket, which is made if it has none.
    pub(super) fn issue_ticket(&mut self, claim: ClaimId) -> TicketId {
        if let Some(ticket) = self.claims[claim].ticket() {
            return ticket;
        }
        let lane = self.claims[claim].lane();
        self.lanes[lane].last_ticket().into_iter().for_each(|(last, _)| self.move_past(last));
        let id = self.tickets.insert(Ticket::new(self.ticket_number, lane, claim));
        self.claims[claim].give_ticket(id);
        self.lanes[lane].add_ticket(self.ticket_number, id);
        id
    }

    /// The number moves on only when a key could otherwise get it twice. So the tickets of a
    /// batch mostly share one, and a store has one value to build and compare for all their locks.
    fn move_past(&mut self, used: TicketNumber) {
        self.ticket_number = self.ticket_number.max(TicketNumber(used.0 + 1));
    }

    pub(super) fn holding(&self, claim: &Claim) -> Option<&Holding> {
        self.tickets[claim.ticket()?].holding()
    }

    pub(super) fn has_short_lease(&self, claim: &Claim) -> bool {
        self.holding(claim).is_some_and(|held| !held.is_full())
    }

    /// Makes the store hear of a claim's ticket by `at`.
    pub(super) fn send_by(&mut self, claim: ClaimId, at: Time, now: Time) {
        if let Some(id) = self.claims[claim].ticket() {
            self.tickets[id].send_by(at);
            self.plan_ticket(id, now);
        }
    }

    /// Lists a ticket for its lane's next request, or sets its timer. It follows every change.
    pub(super) fn plan_ticket(&mut self, id: TicketId, now: Time) {
        let Some(ticket) = self.tickets.get(id) else { return };
        let (lane, mut wake_at) = (&mut self.lanes[ticket.lane()], ticket.deadline());
        if ticket.due() <= now {
            lane.mark_due(ticket.number(), id);
        } else {
            lane.unmark_due(ticket.number());
            wake_at = wake_at.min(ticket.due());
        }
        self.ticket_timers.fire_by(id, wake_at);
    }

    pub(in crate::core) fn on_ticket_timer(&mut self, id: TicketId, now: Time) {
        let (lane, claim) = (self.tickets[id].lane(), self.tickets[id].claim());
        if let Some(claim) = claim
            && let Some(held) = self.claims[claim].take_long_hold(now)
        {
            self.notify(claim, Event::LongHold(held));
        }
        self.check_deadline(id, now);
        self.plan_ticket(id, now);
        self.review(lane, now);
    }

    pub(super) fn check_deadline(&mut self, id: TicketId, now: Time) {
        let ticket = &self.tickets[id];
        match (ticket.claim(), ticket.reported()) {
            _ if ticket.deadline() > now => {}
            (Some(claim), _) if self.is_running(claim) => self.expire(claim, now),
            (Some(_), _) => self.on_gone(id, now),
            (None, None) => self.report_release(id, ReleaseOutcome::Unconfirmed),
            (None, Some(outcome)) => self.finish_ticket(id, outcome),
        }
    }

    /// A ticket that held the key no longer does.
    pub(super) fn on_gone(&mut self, id: TicketId, now: Time) {
        let Some(claim_id) = self.tickets[id].claim() else { return };
        let claim = &self.claims[claim_id];
        // Nobody may inherit it.
        self.tickets[id].ask_again();
        if claim.is_pending() {
            self.lanes[claim.lane()].line_mut().unmark_granted(claim.serial());
        } else if claim.run().is_some() {
            self.lose(claim_id, Loss::Removed, now);
        } else {
            self.end(claim_id, Ending::Lapsed, now);
        }
    }

    /// Takes a claim's ticket out of the store, and returns it if that needs a request. The
    /// caller must then move the claim to a state that has no ticket.
    pub(super) fn close_ticket(&mut self, claim: ClaimId, now: Time) -> Option<TicketId> {
        let id = self.claims[claim].ticket()?;
        let resuming = self.claims[claim].terms().purpose == Purpose::Resuming;
        if resuming || !self.tickets[id].may_be_in_store() {
            self.finish_ticket(id, ReleaseOutcome::Done);
            return None;
        }
        self.tickets[id].close(&self.claims[claim], now + self.settings.grace, now);
        self.receipts.begin_work();
        self.plan_ticket(id, now);
        Some(id)
    }

    pub(super) fn finish_ticket(&mut self, id: TicketId, outcome: ReleaseOutcome) {
        self.report_release(id, outcome);
        if let Some(ticket) = self.tickets.remove(id) {
            self.lanes[ticket.lane()].remove_ticket(ticket.number());
            self.ticket_timers.cancel(id);
            self.move_past(ticket.number());
        }
    }
}
