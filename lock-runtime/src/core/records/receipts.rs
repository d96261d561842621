//! Who waits for a release, and for the last release of a shutdown.

use std::task::{Poll, Waker};

use slotmap::SlotMap;

use super::effects::Effects;
use super::ids::TicketId;

slotmap::new_key_type! {
    /// Follows one release. Whoever gets one must discard it.
    pub struct ReceiptId;
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReleaseOutcome {
    Done,
    /// The store did not answer. The release is retried in the background.
    Unconfirmed,
    /// The store no longer had the ticket as a holder.
    Gone,
}

enum Receipt {
    Awaited(TicketId, Option<Waker>),
    Ready(ReleaseOutcome),
}

#[derive(Default)]
pub struct Receipts {
    receipts: SlotMap<ReceiptId, Receipt>,
    /// Running claims, plus releases that have neither finished nor failed.
    unfinished: usize,
    /// Who waits for there to be none.
    finish_wakers: Vec<Waker>,
}

impl Receipts {
    pub fn issue(&mut self, ticket: TicketId, known: Option<ReleaseOutcome>) -> ReceiptId {
        self.receipts.insert(known.map_or(Receipt::Awaited(ticket, None), Receipt::Ready))
    }

    pub fn awaited_ticket(&self, id: ReceiptId) -> Option<TicketId> {
        match self.receipts[id] {
            Receipt::Awaited(ticket, _) => Some(ticket),
            Receipt::Ready(_) => None,
        }
    }

    pub fn fulfil(&mut self, id: ReceiptId, outcome: ReleaseOutcome, effects: &mut Effects) {
        if let Some(receipt @ Receipt::Awaited(..)) = self.receipts.get_mut(id) {
            effects.wake(std::mem::replace(receipt, Receipt::Ready(outcome)).waker());
        }
    }

    pub fn poll(
        &mut self,
        id: ReceiptId,
        waker: &Waker,
        effects: &mut Effects,
    ) -> Poll<ReleaseOutcome> {
        match &mut self.receipts[id] {
            Receipt::Ready(outcome) => return Poll::Ready(*outcome),
            Receipt::Awaited(_, slot) => effects.register(slot, waker),
        }
        Poll::Pending
    }

    pub fn discard(&mut self, id: ReceiptId, effects: &mut Effects) {
        effects.retire(self.receipts.remove(id).and_then(Receipt::waker));
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn begin_work(&mut self) {
        self.unfinished += 1;
    }

    pub fn finish_work(&mut self, effects: &mut Effects) {
        self.unfinished -= 1;
        if self.unfinished == 0 {
            effects.wakers.extend(self.finish_wakers.drain(..));
        }
    }

    pub fn poll_finished(&mut self, waker: &Waker) -> Poll<()> {
        if self.unfinished == 0 {
            return Poll::Ready(());
        }
        if !self.finish_wakers.iter().any(|known| known.will_wake(waker)) {
            self.finish_wakers.push(waker.clone());
        }
        Poll::Pending
    }

    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        let awaited = self.receipts.drain().filter_map(|(_, receipt)| receipt.waker());
        awaited.chain(self.finish_wakers.drain(..))
    }

    #[cfg(test)]
    pub fn counts(&self) -> (usize, usize) {
        (self.receipts.len(), self.unfinished)
    }
}

impl Receipt {
    fn waker(self) -> Option<Waker> {
        match self {
            Self::Awaited(_, waker) => waker,
            Self::Ready(_) => None,
        }
    }
}
