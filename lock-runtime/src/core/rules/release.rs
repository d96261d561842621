//! The end of a claim, and the wait for the store to confirm it.

use std::task::{Poll, Waker};
use std::time::Duration;

use crate::core::records::{State, Status, TicketId};
use crate::core::{ClaimId, Core, ReceiptId, ReleaseOutcome};
use crate::model::Time;
use crate::store::FaultKind;

/// How long a release that nobody waits for is held back.
const LINGER: Duration = Duration::from_millis(1);

impl Core {
    /// Gives up one guard's share of a claim, or a claim that never started. Returns a receipt
    /// if there is a release to wait for.
    pub fn close(&mut self, id: ClaimId, now: Time) -> Option<ReceiptId> {
        let claim = self.claims.get_mut(id)?;
        if claim.drop_spare_guard() {
            return None;
        }
        let mut kept_outer = None;
        let closing = match *claim.state() {
            State::Cooling { .. } => return None,
            State::Running(run) => {
                kept_outer = claim.outer().filter(|_| matches!(run.status, Status::Reentered));
                self.stop(id, now)
            }
            _ => {
                let closing = self.withdraw(id, now);
                self.remove_claim(id);
                closing
            }
        };
        let receipt = closing.and_then(|ticket| self.issue_receipt(ticket));
        kept_outer.map_or(receipt, |outer| self.close(outer, now))
    }

    pub(super) fn close_unawaited(&mut self, id: ClaimId, now: Time) {
        if let Some(receipt) = self.close(id, now) {
            self.discard(receipt);
        }
    }

    /// Returns the ticket that is closing.
    fn stop(&mut self, id: ClaimId, now: Time) -> Option<TicketId> {
        let claim = &self.claims[id];
        let (run, lane, serial) = (*claim.run()?, claim.lane(), claim.serial());
        // The store may be unable to enforce the `min_hold` against this service's own callers.
        let cools = claim.terms().fail_open && claim.outer().is_none();
        #[cfg(feature = "metrics")]
        self.notify(id, crate::core::Event::Stopped(now - run.since));
        self.wake_watchers(id);

        let closing;
        if let Some(until) = run.min_hold_until.filter(|until| cools && *until > now) {
            closing = self.close_ticket(id, now);
            if let Status::Held(_) = run.status {
                self.lanes[lane].holders.mark_lost(serial);
            }
            self.claims[id].cool(until);
        } else {
            closing = self.withdraw(id, now);
            self.remove_claim(id);
        }
        self.receipts.finish_work(&mut self.effects);
        match run.status {
            Status::Lost(_, closing) => closing,
            Status::Degraded => {
                self.lanes[lane].on_release();
                None
            }
            Status::Held(_) | Status::Reentered => closing,
        }
    }

    /// Takes a claim out of its lane, and passes its ticket on or closes it. The caller must then
    /// end or remove the claim. Returns the ticket if it is closing.
    pub(super) fn withdraw(&mut self, id: ClaimId, now: Time) -> Option<TicketId> {
        let claim = &self.claims[id];
        match claim.state() {
            State::Ended { .. } => return None,
            State::Waiting(..) | State::Trying(..) => {
                self.lanes[claim.lane()].line_mut().leave(claim);
                if self.pass_place_on(id) {
                    return None;
                }
            }
            _ => {
                self.lanes[claim.lane()].holders.remove(claim.serial());
                self.pickups.forget(claim);
                if self.pass_on(id, now) {
                    return None;
                }
            }
        }
        self.close_ticket(id, now)
    }

    pub(super) fn remove_claim(&mut self, id: ClaimId) {
        self.effects.retire(self.claims.remove(id).and_then(|claim| claim.waker));
    }

    pub(in crate::core) fn issue_receipt(&mut self, id: TicketId) -> Option<ReceiptId> {
        let ticket = self.tickets.get_mut(id)?;
        let lane = &mut self.lanes[ticket.lane()];
        lane.on_release();
        // A release that is behind another attempt in an outage would wait for nothing.
        let hopeless = lane.is_in_flight()
            && lane.trouble().is_some_and(|trouble| trouble.fault.kind == FaultKind::Outage);
        let known = ticket.reported().or(hopeless.then_some(ReleaseOutcome::Unconfirmed));
        let receipt = self.receipts.issue(id, known);
        if known.is_none() {
            ticket.attach(receipt, Time::NEVER);
        }
        Some(receipt)
    }

    /// Holds a release back for a moment if nobody is known to want the key, so that a new call for
    /// it can share the round trip.
    pub fn linger(&mut self, id: ReceiptId, now: Time) {
        let Some(ticket) = self.receipts.awaited_ticket(id) else { return };
        let lane = &self.lanes[self.tickets[ticket].lane()];
        // A newcomer takes only the lane's last ticket along.
        let is_last = lane.last_ticket().is_some_and(|(_, last)| last == ticket);
        let unwanted = lane.claims() == 0 && !lane.has_rivals();
        if is_last && unwanted && self.settings.saves_round_trips {
            self.tickets[ticket].release_at(now + LINGER);
        }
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
        let worth_waiting_until = self.worth_waiting_until(lane, self.lanes[lane].trouble());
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
