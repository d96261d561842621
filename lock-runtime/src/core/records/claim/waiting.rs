//! A claim before its start: its lease, its ticket and its offer.

use std::task::Waker;
use std::time::Duration;

use super::{Claim, ClaimState, Ending, OfferBasis};
use crate::core::records::{Stage, TicketId, Wait, wrong_state};
use crate::model::{Holder, Text, Time};
use crate::store::QUEUE_LIFE;

impl Claim {
    fn wait_mut(&mut self) -> Option<&mut Wait> {
        match &mut self.state {
            ClaimState::Waiting(wait, _)
            | ClaimState::Trying(wait, _)
            | ClaimState::Offered { wait, .. } => Some(wait),
            _ => None,
        }
    }

    /// The lease for a caller that may never start.
    pub fn short_lease(&self) -> Duration {
        self.terms.ttl.min(QUEUE_LIFE)
    }

    /// The lease that it asks for with the key.
    pub fn first_lease(&self, now: Time) -> Duration {
        match self.wait().map(|wait| wait.stage) {
            Some(Stage::MayWait) => self.short_lease(),
            Some(Stage::Preparing) => self.terms.ttl,
            Some(Stage::Alone | Stage::Prepared) | None => self.full_lease(now),
        }
    }

    /// Whether it is ready to start, but only once the store has its full lease.
    pub fn needs_full_lease(&self) -> bool {
        match self.wait().map(|wait| wait.stage) {
            Some(Stage::Alone) => !self.terms.min_hold.is_zero(),
            Some(Stage::Prepared) => true,
            Some(Stage::MayWait | Stage::Preparing) | None => false,
        }
    }

    /// What the store is to say of it while it has the key.
    pub fn holder_desc(&self) -> Text {
        match self.wait() {
            Some(Wait { stage: Stage::MayWait, .. }) => {
                Text::Shared([Holder::WAITING, &self.terms.desc].concat().into())
            }
            _ => self.terms.desc.clone(),
        }
    }

    /// Whether it has been offered the key, and not been polled since.
    pub fn awaits_its_caller(&self) -> bool {
        matches!(self.state, ClaimState::Offered { wait, .. } if wait.ignored_at() != Time::NEVER)
    }

    pub fn give_ticket(&mut self, id: TicketId) {
        match &mut self.state {
            ClaimState::Waiting(_, ticket @ None) | ClaimState::Trying(_, ticket @ None) => {
                *ticket = Some(id)
            }
            _ => wrong_state(),
        }
    }

    pub fn on_poll(&mut self, now: Time) {
        self.wait_mut().map_or_else(wrong_state, |wait| wait.on_poll(now));
    }

    /// Returns the waker to wake.
    pub fn nudge(&mut self, now: Time) -> Option<Waker> {
        self.wait_mut().map_or_else(wrong_state, |wait| wait.on_nudge(now));
        self.waker.take()
    }

    pub fn become_prepared(&mut self, give_up: Time) {
        let Some(wait) = self.wait_mut() else { return wrong_state() };
        (wait.stage, wait.give_up) = (Stage::Prepared, give_up);
    }

    pub fn stop_waiting(&mut self) {
        let ClaimState::Waiting(wait, ticket) = self.state else { return wrong_state() };
        self.state = ClaimState::Trying(wait, ticket);
    }

    pub fn offer(&mut self, basis: OfferBasis, fence: i64, at: Time) {
        let Some(&wait) = self.wait() else { return wrong_state() };
        self.state = ClaimState::Offered { wait, basis, fence, at };
    }

    pub fn end(&mut self, ending: Ending, taken_until: Time) {
        if self.wait().is_none() {
            return wrong_state();
        }
        self.state = ClaimState::Ended { ending, taken_until };
    }
}
