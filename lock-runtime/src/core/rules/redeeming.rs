//! Whether a reservation ends with the hold that resumed it.

use std::sync::Arc;

use crate::core::records::{Claim, Ticket};
use crate::core::{ClaimId, Core, GrantedKey, ReceiptId, Standing};
use crate::model::{Proof, Time};

impl Core {
    /// The key will go back to its reservation, unless it is [redeemed](Self::redeem).
    pub fn keep_reservation(&mut self, id: ClaimId) {
        if let Some(ticket) = self.claims.get(id).and_then(Claim::ticket) {
            self.tickets[ticket].keep_reservation();
        }
    }

    /// For a guard that is about to close: if it has lost one reserved key, all go back.
    pub fn keep_reservation_if_lost(&mut self, keys: &[GrantedKey], now: Time) {
        if keys.iter().any(|held| self.standing(held.claim, now) != Standing::Held) {
            keys.iter().for_each(|held| self.keep_reservation(held.claim));
        }
    }

    /// The reservation ends with the hold, or now if that is lost. Then there is a receipt.
    pub fn redeem(&mut self, held: &GrantedKey, proof: Proof, now: Time) -> Option<ReceiptId> {
        let Some(ticket) = self.claims[held.claim].ticket() else {
            return self.revoke(&held.key, proof, now);
        };
        self.tickets[ticket].redeem();
        None
    }

    /// Ends a reservation that nobody has resumed, as persistently as a release.
    pub(in crate::core) fn revoke(
        &mut self,
        key: &Arc<str>,
        proof: Proof,
        now: Time,
    ) -> Option<ReceiptId> {
        let (lane, report_by) = (self.lane_for(key, None), now + self.settings.answer_timeout);
        let ticket =
            self.add_ticket(lane, |number| Ticket::revoking(number, lane, proof, report_by, now));
        self.receipts.begin_work();
        self.issue_receipt(ticket)
    }
}
