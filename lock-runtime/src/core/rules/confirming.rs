//! The wait for the store to confirm a release. Whoever waits holds a receipt.

use std::task::{Poll, Waker};

use crate::core::records::TicketId;
use crate::core::{Core, ReceiptId, ReleaseOutcome};
use crate::model::Time;
use crate::store::FaultKind;

impl Core {
    pub(in crate::core) fn issue_receipt(&mut self, id: TicketId) -> Option<ReceiptId> {
        let ticket = self.tickets.get_mut(id)?;
        let lane = &mut self.lanes[ticket.lane()];
        lane.hurry();
        // A release that is behind another attempt in an outage would wait for nothing.
        let hopeless = lane.is_in_flight()
            && lane.last_failure().is_some_and(|failure| failure.fault.kind == FaultKind::Outage);
        let known = ticket.reported().or(hopeless.then_some(ReleaseOutcome::Unconfirmed));
        let receipt = self.receipts.issue(id, known);
        if known.is_none() {
            ticket.attach(receipt, Time::NEVER);
        }
        Some(receipt)
    }

    /// Makes a receipt ready by `deadline`, whatever the store does.
    pub(in crate::core) fn hasten(&mut self, id: ReceiptId, deadline: Time, now: Time) {
        if let Some(ticket) = self.receipts.awaited_ticket(id) {
            self.tickets[ticket].attach(id, deadline);
            self.check_deadline(ticket, now);
        }
    }

    pub fn poll_receipt(&mut self, id: ReceiptId, waker: &Waker) -> Poll<ReleaseOutcome> {
        self.receipts.poll(id, waker, &mut self.effects)
    }

    pub fn discard(&mut self, id: ReceiptId) {
        self.receipts.discard(id, &mut self.effects);
    }

    /// Lets go of whoever can wait no longer for a release.
    pub(super) fn check_report(&mut self, id: TicketId, now: Time) {
        if let Some(receipt) = self.tickets[id].take_overdue_receipt(now) {
            self.receipts.fulfil(receipt, ReleaseOutcome::Unconfirmed, &mut self.effects);
        }
        let lane = self.tickets[id].lane();
        let worth_waiting_until = self.worth_waiting_until(lane, self.lanes[lane].last_failure());
        if self.tickets[id].postpone_report(worth_waiting_until, now) {
            self.report_release(id, ReleaseOutcome::Unconfirmed);
        }
    }

    /// Lets go of whoever still waits for a ticket's release.
    pub(super) fn report_release(&mut self, id: TicketId, outcome: ReleaseOutcome) {
        if !self.tickets[id].is_awaited() {
            return;
        }
        if let Some(receipt) = self.tickets[id].report(outcome) {
            self.receipts.fulfil(receipt, outcome, &mut self.effects);
        }
        self.receipts.finish_work(&mut self.effects);
    }
}
