//! The claims of one lane that do not have the key yet, and what is known to stand in their way.

use super::claim::{Claim, ClaimId, Serial, State};
use super::small_map::SmallMap;
use crate::model::{Holder, TicketNumber, Time};

#[derive(Default)]
pub struct Line {
    waiting: SmallMap<Serial, ClaimId>,
    /// Tries that are in no request yet, and tries for which the next answer is final.
    unasked: SmallMap<Serial, ClaimId>,
    asked: SmallMap<Serial, ClaimId>,
    /// Those of the above whose tickets hold the key, and those that have `fail_open`.
    granted: SmallMap<Serial, ClaimId>,
    fail_open: SmallMap<Serial, ClaimId>,
    /// Some waiter may prove to be past its `max_waiters` when the store answers.
    crowded: bool,
    /// How many waiters the store was last told of.
    reported: usize,
    blocker: Option<Holder>,
    taken_until: Time,
    /// A ticket of ours that a late request revived after its release.
    orphan: Option<TicketNumber>,
}

impl Line {
    /// Puts a claim where its state says.
    pub fn join(&mut self, id: ClaimId, claim: &Claim) {
        if claim.terms().fail_open {
            self.fail_open.insert(claim.serial(), id);
        }
        if let State::Waiting(..) = claim.state() {
            self.crowded |= self.waiting.len() >= claim.terms().max_waiters as usize;
            self.waiting.insert(claim.serial(), id);
        } else {
            self.unasked.insert(claim.serial(), id);
        }
    }

    pub fn leave(&mut self, claim: &Claim) {
        let Self { waiting, unasked, asked, granted, fail_open, .. } = self;
        for claims in [waiting, unasked, asked, granted, fail_open] {
            claims.remove(claim.serial());
        }
    }

    pub fn stop_waiting(&mut self, serial: Serial) {
        self.waiting.remove(serial).into_iter().for_each(|id| self.unasked.insert(serial, id));
    }

    pub fn mark_asked(&mut self, serial: Serial) {
        self.unasked.remove(serial).into_iter().for_each(|id| self.asked.insert(serial, id));
    }

    pub fn mark_first_asked(&mut self, count: usize) {
        if count == self.unasked.len() && self.asked.is_empty() {
            return std::mem::swap(&mut self.asked, &mut self.unasked);
        }
        for _ in 0..count {
            let Some((serial, _)) = self.unasked.first() else { return };
            self.mark_asked(serial);
        }
    }

    /// The store decided nothing.
    pub fn ask_again(&mut self) {
        std::mem::take(&mut self.asked).iter().for_each(|(key, id)| self.unasked.insert(key, id));
    }

    pub fn mark_granted(&mut self, serial: Serial, id: ClaimId) {
        self.granted.insert(serial, id);
    }

    pub fn unmark_granted(&mut self, serial: Serial) {
        self.granted.remove(serial);
    }

    pub fn waiting(&self) -> impl Iterator<Item = ClaimId> {
        self.waiting.values()
    }

    pub fn unasked(&self) -> impl Iterator<Item = ClaimId> {
        self.unasked.values()
    }

    pub fn asked(&self) -> impl Iterator<Item = ClaimId> {
        self.asked.values()
    }

    pub fn granted(&self) -> impl Iterator<Item = ClaimId> {
        self.granted.values()
    }

    pub fn all(&self) -> impl Iterator<Item = ClaimId> {
        self.waiting().chain(self.asked()).chain(self.unasked())
    }

    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.unasked.is_empty() && self.asked.is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.unasked.len() + self.asked.len()
    }

    /// Whether anyone could enter without another answer from the store.
    pub fn may_admit(&self) -> bool {
        !self.granted.is_empty() || !self.fail_open.is_empty()
    }

    pub fn first_fail_open(&self) -> Option<ClaimId> {
        self.fail_open.values().next()
    }

    pub fn take_crowded(&mut self) -> bool {
        std::mem::take(&mut self.crowded)
    }

    pub fn is_count_reported(&self) -> bool {
        self.reported == self.waiting.len()
    }

    /// Whether it needs a request, whatever its tickets need.
    pub fn has_question(&self) -> bool {
        !self.unasked.is_empty() || self.orphan.is_some()
    }

    /// A request is going out. Returns the orphan that it should release.
    pub fn on_request(&mut self) -> Option<TicketNumber> {
        self.reported = self.waiting.len();
        self.orphan.take()
    }

    pub fn note_blocker(&mut self, blocker: Option<Holder>, taken_until: Time) {
        (self.blocker, self.taken_until) = (blocker, taken_until);
    }

    /// Adds what a newcomer saw before it joined.
    pub fn note_taken_until(&mut self, taken_until: Time) {
        self.taken_until = self.taken_until.max(taken_until);
    }

    pub fn note_orphan(&mut self, ticket: TicketNumber) {
        self.orphan = Some(ticket);
    }

    pub fn blocker(&self) -> Option<&Holder> {
        self.blocker.as_ref()
    }

    /// Until when a holder that was seen in another service may have its lease.
    pub fn taken_until(&self) -> Time {
        self.taken_until
    }
}
