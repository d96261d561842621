//! Whether a reservation ends with the hold that resumed it.

use std::sync::Arc;

use crate::core::records::Ticket;
use crate::core::{Core, GrantedKey, ReceiptId, Standing};
use crate::model::{Proof, Time};

impl Core {
    /// For a guard that is about to be unlocked: its reservation ends with the hold. But if it has
    /// lost one reserved key, its work may still run, and all go back.
    pub fn end_reservation(&mut self, keys: &[GrantedKey], now: Time) {
        if keys.iter().all(|held| self.standing(held.claim, now) == Standing::Held) {
            let tickets = keys.iter().filter_map(|held| self.claims[held.claim].ticket());
            tickets.for_each(|ticket| self.tickets[ticket].end_reservation());
        }
    }

    /// The reservation ends with the hold, or now if that is lost. Then there is a receipt.
    pub fn redeem(&mut self, held: &GrantedKey, proof: Proof, now: Time) -> Option<ReceiptId> {
        let Some(ticket) = self.claims[held.claim].ticket() else {
            return self.revoke(&held.key, proof, now);
        };
        self.tickets[ticket].end_reservation();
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
