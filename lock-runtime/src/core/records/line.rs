//! The claims of one lane that do not have the key yet, and what is known to stand in their way.

use super::claim::{Claim, ClaimState, Serial};
use super::ids::ClaimId;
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
    /// Some waiter may prove to be one too many when the store answers.
    has_surplus: bool,
    /// How many waiters the store was last told of.
    reported: usize,
    blocker: Option<Holder>,
    taken_until: Time,
    /// A ticket of ours that a late request revived after its release.
    unknown_ticket: Option<TicketNumber>,
}

impl Line {
    /// Puts a claim where its state says.
    pub(super) fn join(&mut self, id: ClaimId, claim: &Claim) {
        if claim.terms().fail_open {
            self.fail_open.insert(claim.serial(), id);
        }
        if let ClaimState::Waiting(..) = claim.state() {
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

    pub(super) fn stop_waiting(&mut self, serial: Serial) {
        let Some(id) = self.waiting.remove(serial) else { return super::wrong_state() };
        self.unasked.insert(serial, id);
    }

    pub fn mark_asked(&mut self, serial: Serial) {
        if let Some(id) = self.unasked.remove(serial) {
            self.asked.insert(serial, id);
        }
    }

    pub fn mark_first_asked(&mut self, count: usize) {
        // Moving many tries one by one is a good part of what a refusal costs.
        if count == self.unasked.len() && self.asked.is_empty() {
            return std::mem::swap(&mut self.asked, &mut self.unasked);
        }
        for _ in 0..count {
            let Some((serial, _)) = self.unasked.first() else { return super::wrong_state() };
            self.mark_asked(serial);
        }
    }

    /// The store decided nothing.
    pub fn ask_again(&mut self) {
        for (serial, id) in std::mem::take(&mut self.asked).iter() {
            self.unasked.insert(serial, id);
        }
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

    pub fn first_fail_open(&self) -> Option<ClaimId> {
        self.fail_open.values().next()
    }

    pub fn note_surplus(&mut self) {
        self.has_surplus = true;
    }

    pub fn take_surplus(&mut self) -> bool {
        std::mem::take(&mut self.has_surplus)
    }

    pub fn is_count_reported(&self) -> bool {
        self.reported == self.waiting.len()
    }

    /// Whether it needs a request, whatever its tickets need.
    pub fn has_question(&self) -> bool {
        !self.unasked.is_empty() || self.unknown_ticket.is_some()
    }

    /// A request is going out. Returns the revived ticket that it should release.
    pub fn on_request(&mut self) -> Option<TicketNumber> {
        self.reported = self.waiting.len();
        self.unknown_ticket.take()
    }

    pub fn note_blocker(&mut self, blocker: Option<Holder>, taken_until: Time) {
        (self.blocker, self.taken_until) = (blocker, taken_until);
    }

    /// Adds what a newcomer saw before it joined.
    pub fn note_taken_until(&mut self, taken_until: Time) {
        self.taken_until = self.taken_until.max(taken_until);
    }

    pub fn note_unknown_ticket(&mut self, ticket: TicketNumber) {
        self.unknown_ticket = Some(ticket);
    }

    pub fn blocker(&self) -> Option<&Holder> {
        self.blocker.as_ref()
    }

    /// Until when a holder that was seen in another service may have its lease.
    pub fn taken_until(&self) -> Time {
        self.taken_until
    }
}
