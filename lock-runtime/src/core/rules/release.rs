//! The end of a claim.

use crate::core::records::{Backing, ClaimState, TicketId};
use crate::core::{ClaimId, Core, ReceiptId};
use crate::model::Time;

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
            ClaimState::Cooling { .. } => return None,
            ClaimState::Running(run) => {
                kept_outer = claim.outer().filter(|_| matches!(run.backing, Backing::Reentered));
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

    pub(in crate::core) fn close_unawaited(&mut self, id: ClaimId, now: Time) {
        if let Some(receipt) = self.close(id, now) {
            self.discard(receipt);
        }
    }

    /// Returns the ticket that is closing.
    fn stop(&mut self, id: ClaimId, now: Time) -> Option<TicketId> {
        let claim = &self.claims[id];
        let (run, lane, serial) = (*claim.run()?, claim.lane(), claim.serial());
        // In an outage, the store cannot keep the key from this service's own `fail_open` callers.
        let is_open = claim.terms().fail_open && claim.outer().is_none();
        let until = if is_open { now + claim.kept_for(now) } else { run.delayed_until };
        #[cfg(feature = "metrics")]
        self.notify(id, crate::core::Event::Stopped(now - run.since));
        self.wake_watchers(id);

        let closing;
        if until > now {
            closing = self.close_ticket(id, now);
            if let Backing::Held(_) = run.backing {
                self.lanes[lane].admitted.mark_lost(serial);
            }
            self.claims[id].cool(until);
        } else {
            closing = self.withdraw(id, now);
            self.remove_claim(id);
        }
        self.receipts.finish_work(&mut self.effects);
        match run.backing {
            Backing::Lost(_, closing) => closing,
            Backing::Degraded => {
                self.lanes[lane].hurry();
                None
            }
            Backing::Held(_) | Backing::Reentered => closing,
        }
    }

    /// Takes a claim out of its lane, and passes its ticket on or closes it. The caller must then
    /// end or remove the claim. Returns the ticket if it is closing.
    pub(super) fn withdraw(&mut self, id: ClaimId, now: Time) -> Option<TicketId> {
        let claim = &self.claims[id];
        match claim.state() {
            ClaimState::Ended { .. } => return None,
            ClaimState::Waiting(..) | ClaimState::Trying(..) => {
                self.lanes[claim.lane()].line_mut().leave(claim);
            }
            _ => {
                self.lanes[claim.lane()].admitted.remove(claim.serial());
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
}
