//! Whether a reservation ends with the hold that resumed it.

use std::sync::Arc;

use crate::core::records::{Exit, Ticket};
use crate::core::{Core, HeldKey, ReceiptId};
use crate::model::{Proof, Time};

impl Core {
    /// The key will go back to its reservation, unless it is [redeemed](Self::redeem).
    pub fn keep_reservation(&mut self, held: &HeldKey) {
        if let Some(ticket) = self.claims[held.claim].ticket() {
            self.tickets[ticket].set_exit(Exit::GiveBack);
        }
    }

    /// The reservation ends with the hold, or now if that is lost. Then there is a receipt.
    pub fn redeem(&mut self, held: &HeldKey, proof: Proof, now: Time) -> Option<ReceiptId> {
        let Some(ticket) = self.claims[held.claim].ticket() else {
            return self.revoke(&held.key, proof, now);
        };
        let exit = self.tickets[ticket].final_exit();
        self.tickets[ticket].set_exit(exit);
        None
    }

    /// Ends a reservation that nobody has resumed, as persistently as a release.
    pub(in crate::core) fn revoke(
        &mut self,
        key: &Arc<str>,
        proof: Proof,
        now: Time,
    ) -> Option<ReceiptId> {
        let (lane, report_by) = (self.lane_for(key, None), now + self.settings.grace);
        let ticket =
            self.add_ticket(lane, |number| Ticket::revoking(number, lane, proof, report_by, now));
        self.receipts.begin_work();
        self.issue_receipt(ticket)
    }
}
