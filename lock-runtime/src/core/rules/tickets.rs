//! A ticket's number, its deadlines and its end.

use std::time::Duration;

use crate::core::records::{Claim, Ending, StoreLease, Ticket, TicketId};
use crate::core::{ClaimId, Core, Event, Loss, ReleaseOutcome};
use crate::model::{TicketNumber, Time};
use crate::store::LaneId;

/// How long a write that only tidies up may wait, in case a release makes it needless: as long
/// as a body of a few database queries takes.
pub(super) const LAZY_WRITE: Duration = Duration::from_millis(5);

impl Core {
    /// The claim's ticket, which is made if it has none.
    pub(super) fn issue_ticket(&mut self, claim: ClaimId) -> TicketId {
        if let Some(ticket) = self.claims[claim].ticket() {
            return ticket;
        }
        let (lane, voucher) = (self.claims[claim].lane(), self.claims[claim].voucher());
        let id = self.add_ticket(lane, |number| Ticket::new(number, lane, claim, voucher));
        self.claims[claim].give_ticket(id);
        id
    }

    pub(in crate::core) fn add_ticket(
        &mut self,
        lane: LaneId,
        make: impl FnOnce(TicketNumber) -> Ticket,
    ) -> TicketId {
        if let Some((last, _)) = self.lanes[lane].last_ticket() {
            self.move_past(last);
        }
        let id = self.tickets.insert(make(self.ticket_number));
        self.lanes[lane].add_ticket(self.ticket_number, id);
        id
    }

    /// The number moves on only when a key could otherwise get it twice. So the tickets of a
    /// batch mostly share one, and a store has one value to build and compare for all their locks.
    fn move_past(&mut self, used: TicketNumber) {
        self.ticket_number = self.ticket_number.max(TicketNumber(used.0 + 1));
    }

    pub(super) fn holding(&self, claim: &Claim) -> Option<&StoreLease> {
        self.tickets[claim.ticket()?].holding()
    }

    pub(super) fn has_short_lease(&self, claim: &Claim) -> bool {
        self.holding(claim).is_some_and(|held| !held.is_full())
    }

    /// Makes the store hear of a holder's ticket by `at`.
    pub(super) fn send_by(&mut self, claim: ClaimId, at: Time) {
        if let Some(id) = self.claims[claim].ticket() {
            self.tickets[id].send_by(at);
        }
    }

    /// A call that has this key has begun to wait for another, or has ceased to.
    pub(in crate::core) fn rename(&mut self, claim: ClaimId, now: Time) {
        if let Some(id) = self.claims[claim].ticket() {
            self.tickets[id].rename(now + LAZY_WRITE);
        }
    }

    pub(in crate::core) fn on_ticket_timer(&mut self, id: TicketId, now: Time) {
        self.tickets.mark(id);
        if let Some(claim) = self.tickets[id].claim()
            && let Some(held) = self.claims[claim].take_long_hold(now)
        {
            self.notify(claim, Event::LongHold(held));
        }
        self.check_deadline(id, now);
    }

    pub(super) fn check_deadline(&mut self, id: TicketId, now: Time) {
        let ticket = &self.tickets[id];
        match (ticket.claim(), ticket.reported()) {
            _ if ticket.deadline() > now => {}
            (Some(claim), _) if self.is_running(claim) => self.expire(claim, now),
            (Some(_), _) => self.on_gone(id, now),
            (None, None) => self.check_report(id, now),
            (None, Some(outcome)) => self.finish_ticket(id, outcome),
        }
    }

    /// A ticket that held the key no longer does.
    pub(super) fn on_gone(&mut self, id: TicketId, now: Time) {
        let Some(claim_id) =
            self.tickets[id].claim().filter(|_| self.tickets[id].holding().is_some())
        else {
            return;
        };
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
        if !self.tickets[id].may_be_in_store() {
            self.finish_ticket(id, ReleaseOutcome::Done);
            return None;
        }
        self.tickets[id].close(&self.claims[claim], self.settings.answer_timeout, now);
        self.receipts.begin_work();
        Some(id)
    }

    pub(super) fn finish_ticket(&mut self, id: TicketId, outcome: ReleaseOutcome) {
        self.report_release(id, outcome);
        if let Some(ticket) = self.tickets.remove(id) {
            self.lanes[ticket.lane()].remove_ticket(ticket.number());
            self.move_past(ticket.number());
        }
    }
}
