//! The promise that waiters are served in order of arrival.

use std::time::Duration;

use super::call::{Call, CallState};
use super::call_kind::CallKind;
use super::timing::HOP;
use super::world::{Rarity, Shutdown, Weather, World, owner};
use crate::model::{Mode, Time};

/// Arrivals closer together than this may be served in either order: a millisecond, plus the
/// round trip that a request may have to wait for and its own way to the store.
const SIMULTANEOUS: Duration = Duration::from_millis(1).saturating_add(HOP.saturating_mul(4));

impl World {
    pub fn is_ordered(&self) -> bool {
        match self.weather {
            Weather::Calm | Weather::Overloaded | Weather::Forgetful => true,
            // Only an exclusive holder's line has room to say that waiters could not be queued, and
            // that is lost if the line runs out.
            Weather::Migrating => {
                self.seats.is_empty()
                    && !self.tally.seen.contains(&Rarity::CutShort)
                    && self.calls.iter().all(|call| {
                        call.terms.mode == Mode::Exclusive && call.terms.min_hold.is_zero()
                    })
            }
            Weather::Stormy => false,
        }
    }

    pub fn check_order(&self, index: usize) {
        let call = &self.calls[index];
        // A read comes before a place in the queue, and a reservation's owner needs none.
        let margin = |other: &Call| {
            let requests = if other.kind == CallKind::Lock { 0 } else { 4 };
            SIMULTANEOUS + HOP * 2 * requests + self.slowest_request * (2 + requests)
        };
        let overtaken = |other: &Call| {
            matches!(other.state, CallState::Acquiring(_))
                && ![call, other].iter().any(|call| call.kind.seat().is_some())
                && matches!(self.clients[other.client].shutdown, Shutdown::Unasked)
                && other.parent.is_none()
                && other.keys == call.keys
                && other.keys.len() == 1
                && (!other.terms.mode.mixes_with(call.terms.mode)
                    || self.is_queued_alike(other, call))
                && other.arrived + margin(other) < call.arrived
                && !self.is_on_its_way(other, call)
                && other.arrived + other.timeout > self.now
                && other.terms.max_waiters == u32::MAX
        };
        assert_eq!(self.calls.iter().position(overtaken), None, "a waiter was overtaken");
    }

    /// A request that has not reached a swamped store has no place yet. That is its network delay.
    fn is_on_its_way(&self, waiter: &Call, call: &Call) -> bool {
        let CallState::Acquiring(acquisition) = &waiter.state else { return false };
        let core = &self.clients[waiter.client].core;
        // An age is taken when its request is sent, so a slow one makes its place later.
        let latest = call.arrived - self.slowest_request;
        let is_earlier = |claim| core.claims[claim].wait().is_some_and(|it| it.arrived < latest);
        let granted = Time::ZERO + Duration::from_micros(call.grants()[0].fence as u64 / 1024);
        let queued = waiter.notes.get(&call.keys[0]).and_then(|notes| notes.queued);
        let has_place = acquisition.claims().any(is_earlier)
            && (waiter.client == call.client || queued.is_some_and(|at| at < granted));
        !has_place && !self.slowest_request.is_zero()
    }

    /// Two callers for the same permits may be granted together, and start in either order.
    fn is_queued_alike(&self, waiter: &Call, call: &Call) -> bool {
        let CallState::Acquiring(acquisition) = &waiter.state else { return false };
        let core = &self.clients[waiter.client].core;
        let is_granted = acquisition.claims().any(|claim| {
            let claim = &core.claims[claim];
            let ticket = claim.ticket().map(|id| owner(waiter, core.tickets[id].number()));
            !claim.is_pending()
                || ticket
                    .is_some_and(|owner| self.store.is_held_by(&call.keys[0], &owner, self.now))
        });
        waiter.terms.mode == call.terms.mode && call.terms.mode != Mode::Shared && !is_granted
    }
}
