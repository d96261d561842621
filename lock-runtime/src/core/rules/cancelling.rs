//! The cancel delay. A body that is dropped half-way may have a write on its way, so its key stays
//! taken until that has had time to land.

use crate::core::records::{Backing, LaneKey};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Purpose, Time};

impl Core {
    /// The body of a running claim is being dropped before its end. Its guards are yet to close.
    pub fn cut_short(&mut self, id: ClaimId, now: Time) {
        let Some(claim) = self.claims.get(id).filter(|_| self.may_have_a_write(id)) else { return };
        // A loss may have let go of the hold that it shared.
        let is_lost = claim.run().is_some_and(|run| matches!(run.backing, Backing::Lost(..)));
        if !is_lost {
            self.delay_release(id, now);
        }
    }

    /// Says whether a running claim's body is dropped if its hold is lost. A loss releases the key
    /// before the body hears of it, so the core has to know beforehand.
    pub fn set_aborts(&mut self, id: ClaimId, aborts: bool) {
        if self.is_running(id) {
            self.claims[id].set_aborts(aborts);
        }
    }

    /// A hold is about to be lost, and so are the holds that re-enter it.
    pub(super) fn delay_for_aborts(&mut self, id: ClaimId, now: Time) {
        if self.has_a_body_to_abort(id) {
            self.delay_release(id, now);
        }
    }

    fn has_a_body_to_abort(&self, id: ClaimId) -> bool {
        let claim = &self.claims[id];
        let name = self.lanes[claim.lane()].key().name.clone();
        let nested = self.lane_of.get(&LaneKey { name, within: Some(id) });
        let mut nested = nested.into_iter().flat_map(|lane| self.lanes[*lane].admitted.live());
        let aborts = claim.run().is_some_and(|run| {
            (run.aborts || self.is_dismissed(id)) && !matches!(run.backing, Backing::Lost(..))
        });
        aborts && self.may_have_a_write(id) || nested.any(|id| self.has_a_body_to_abort(id))
    }

    /// Readers write nothing, permits limit a load, and a cache's work is safe to repeat.
    fn may_have_a_write(&self, id: ClaimId) -> bool {
        let terms = self.claims[id].terms();
        self.is_running(id) && terms.mode == Mode::Exclusive && terms.purpose != Purpose::Cache
    }

    fn delay_release(&mut self, id: ClaimId, now: Time) {
        let Some(root) = Some(self.root(id)).filter(|root| self.is_running(*root)) else { return };
        self.claims[root].delay_release(now + self.settings.cancel_delay);
        // The hold may go on, and the delay must outlast its process.
        let lease_ends = self.holding(&self.claims[root]).map(|held| held.valid_until());
        if lease_ends.is_some_and(|ends| ends < now + self.settings.cancel_delay) {
            self.send_by(root, now);
        }
    }
}
