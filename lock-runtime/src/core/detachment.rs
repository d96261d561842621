//! One guard's way from its keys to a reservation of them.
//!
//! Its tickets close as they would for a release, with another last step. So the step is repeated,
//! and waited for at shutdown, as a release is.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use smallvec::SmallVec;

use super::records::{Exit, TicketId};
use super::{Core, GrantedKey, Loss, ReceiptId, ReleaseOutcome};
use crate::model::{LockError, Mode, Proof, Time, Voucher};

pub(crate) struct Detachment {
    keys: Vec<Arc<str>>,
    /// Those of the keys that are not known to be reserved yet.
    unconfirmed: Vec<(Arc<str>, TicketId, ReceiptId)>,
    /// The proof of a new reservation, which nobody else could end.
    new: Option<Proof>,
}

impl Detachment {
    /// Closes the claims. On an error they are as they were.
    pub fn begin(
        core: &mut Core,
        keys: &[GrantedKey],
        proof: Proof,
        span: Duration,
        now: Time,
    ) -> Result<Self, LockError> {
        let mut tickets = Vec::new();
        for GrantedKey { key, claim, .. } in keys {
            core.held_ticket(*claim, key, now)?;
            let claim = &core.claims[*claim];
            let is_alone = claim.terms().mode == Mode::Exclusive
                && claim.has_one_guard()
                && claim.kept_for(now).is_zero();
            tickets.push(claim.ticket().filter(|_| is_alone).ok_or_else(Self::not_alone)?);
        }
        let is_new = !tickets.iter().any(|ticket| core.tickets[*ticket].is_resumed());
        let mut unconfirmed = Vec::new();
        for (GrantedKey { key, claim, .. }, ticket) in keys.iter().zip(tickets) {
            let stamp = core.tickets[ticket].holding().map(|held| held.latest_stamp());
            let voucher = Voucher { proof, stamp: stamp.unwrap_or_default() };
            let desc = is_new.then(|| core.claims[*claim].terms().desc.clone());
            core.tickets[ticket].set_exit(Exit::Detach { voucher, span, desc });
            unconfirmed
                .extend(core.close(*claim, now).map(|receipt| (key.clone(), ticket, receipt)));
        }
        let keys = keys.iter().map(|held| held.key.clone()).collect();
        Ok(Self { keys, unconfirmed, new: is_new.then_some(proof) })
    }

    pub fn not_alone() -> LockError {
        LockError::config("only exclusive keys that nothing else keeps can be detached")
    }

    /// Unless this gives `Ok`, the caller must [`undo`](Self::undo) it.
    pub fn poll(&mut self, core: &mut Core, waker: &Waker) -> Poll<Result<(), LockError>> {
        while let Some((key, _, receipt)) = self.unconfirmed.last() {
            match ready!(core.poll_receipt(*receipt, waker)) {
                ReleaseOutcome::Done => core.discard(*receipt),
                ReleaseOutcome::Gone => return Poll::Ready(Err(Loss::Removed.to_error(key))),
                ReleaseOutcome::Unconfirmed => {
                    return Poll::Ready(Err(LockError::unavailable(
                        "the store did not confirm the reservation",
                    )));
                }
            }
            self.unconfirmed.pop();
        }
        Poll::Ready(Ok(()))
    }

    /// Frees the keys of a new reservation, and returns the receipts for that. One that was resumed
    /// stays, since its owner has its text.
    pub fn undo(self, core: &mut Core, now: Time) -> SmallVec<[ReceiptId; 2]> {
        for (_, ticket, receipt) in self.unconfirmed {
            if let Some(ticket) = core.tickets.get_mut(ticket).filter(|_| self.new.is_some()) {
                ticket.abandon_detach();
            }
            core.discard(receipt);
        }
        self.keys.iter().filter_map(|key| core.revoke(key, self.new?, now)).collect()
    }
}
