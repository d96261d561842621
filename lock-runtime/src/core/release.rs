//! The end of a claim, and the wait for the store to confirm it.

use std::task::{Poll, Waker};

use super::claim::Phase;
use super::ticket::Stage;
use super::{ClaimId, Core, Loss, Standing, TicketId};
use crate::model::Time;
use crate::store::FaultKind;

slotmap::new_key_type! {
    /// Follows one release. Whoever gets one must [`discard`](Core::discard) it.
    pub(crate) struct ReceiptId;
}

pub(super) struct Receipt {
    ticket: TicketId,
    outcome: Option<Release>,
    waker: Option<Waker>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Release {
    Done,
    /// The store did not answer. The release is retried in the background.
    Unconfirmed,
    /// The store no longer had the ticket as a holder.
    Gone,
}

impl Core {
    /// Gives up one guard's share of a claim, or a claim that never started. Returns a receipt
    /// if there is a release to wait for.
    pub fn close(&mut self, id: ClaimId, now: Time) -> Option<ReceiptId> {
        let claim = self.claims.get_mut(id)?;
        let (lane, outer) = (claim.lane, claim.outer);
        let ticket = match &mut claim.phase {
            Phase::Started { keepers: keepers @ 2.., .. } => {
                *keepers -= 1;
                return None;
            }
            &mut Phase::Started { keep_until, .. } => self.stop(id, keep_until, now),
            Phase::Cooling { .. } => return None,
            _ => {
                let ticket = claim.ticket;
                self.withdraw(id, now);
                self.effects
                    .retired
                    .extend(self.claims.remove(id).and_then(|claim| claim.wait?.waker));
                ticket
            }
        };
        let receipt = ticket.and_then(|ticket| self.issue_receipt(ticket));
        self.advance(lane, now);
        outer.and_then(|outer| self.close(outer, now)).or(receipt)
    }

    fn stop(&mut self, id: ClaimId, keep_until: Time, now: Time) -> Option<TicketId> {
        #[cfg(feature = "metrics")]
        if let Phase::Started { since, .. } = self.claims[id].phase {
            self.notify(id, super::Event::Stopped(now - since));
        }
        self.wake_watchers(id);
        let ticket = self.vacate(id, keep_until, now);
        self.finish_duty();

        let claim = &mut self.claims[id];
        if claim.terms.fail_open && claim.outer.is_none() && keep_until > now {
            claim.phase = Phase::Cooling { until: keep_until };
            // If the store has the `min_hold`, this record only has to stop degraded callers.
            if claim.standing == Standing::Held {
                claim.standing = Standing::Lost(Loss::Released);
            }
            self.lanes[claim.lane].holders.push(id);
        } else {
            self.claims.remove(id);
        }
        ticket
    }

    fn issue_receipt(&mut self, id: TicketId) -> Option<ReceiptId> {
        let ticket = self.tickets.get_mut(id)?;
        let Stage::Closing(closing) = &mut ticket.stage else { return None };
        let lane = &mut self.lanes[ticket.lane];
        lane.cut_backoff();
        let known_outage = lane.fault_kind() == Some(FaultKind::Outage) && lane.in_flight;
        let outcome = known_outage.then_some(Release::Unconfirmed);
        let receipt = self.receipts.insert(Receipt { ticket: id, outcome, waker: None });
        closing.receipt = Some(receipt);
        Some(receipt)
    }

    /// Makes a receipt ready by `deadline`, whatever the store does.
    pub(super) fn hasten(&mut self, id: ReceiptId, deadline: Time, now: Time) {
        if let Some(ticket) = self.tickets.get_mut(self.receipts[id].ticket)
            && let Stage::Closing(closing) = &mut ticket.stage
        {
            closing.report_by = closing.report_by.map(|at| at.min(deadline));
            let lane = ticket.lane;
            self.advance(lane, now);
        }
    }

    pub fn poll_receipt(&mut self, id: ReceiptId, waker: &Waker) -> Poll<Release> {
        let receipt = &mut self.receipts[id];
        if let Some(outcome) = receipt.outcome {
            return Poll::Ready(outcome);
        }
        if !receipt.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.effects.retired.extend(receipt.waker.replace(waker.clone()));
        }
        Poll::Pending
    }

    pub fn discard(&mut self, id: ReceiptId) {
        self.effects.retired.extend(self.receipts.remove(id).and_then(|receipt| receipt.waker));
    }

    /// Lets go of whoever waits for a closing ticket, once.
    pub(super) fn report_release(&mut self, id: TicketId, outcome: Release) {
        let Stage::Closing(closing) = &mut self.tickets[id].stage else { return };
        if closing.report_by.take().is_none() {
            return;
        }
        if let Some(receipt) = closing.receipt.and_then(|id| self.receipts.get_mut(id)) {
            receipt.outcome = Some(outcome);
            self.effects.wakers.extend(receipt.waker.take());
        }
        self.finish_duty();
    }

    pub(super) fn finish_release(&mut self, id: TicketId, outcome: Release) {
        self.report_release(id, outcome);
        self.remove_ticket(id);
    }
}
