//! A claim while its body runs.

use std::task::Waker;

use slotmap::SlotMap;

use super::fail_open::Moment;
use super::tickets::LAZY_WRITE;
use crate::core::records::{Backing, Claim};
use crate::core::{ClaimId, Core, Event, Loss, Standing, WatchId};
use crate::model::{LockError, TicketNumber, Time};

impl Core {
    /// Takes up an offer, and returns the fence.
    pub(in crate::core) fn start(&mut self, id: ClaimId, now: Time) -> i64 {
        let claim = &mut self.claims[id];
        let (run, outer) = (claim.start(now), claim.outer());
        self.effects.retire(claim.waker.take());
        self.receipts.begin_work();
        #[cfg(feature = "metrics")]
        self.notify(id, Event::Started);

        if let Some(outer) = outer {
            self.add_guard(outer);
            if run.min_hold_until > now {
                let root = self.root(id);
                self.claims[root].extend_min_hold(run.min_hold_until);
                self.send_by(root, now);
            }
        } else if let Backing::Held(_) = run.backing {
            if self.has_short_lease(&self.claims[id]) {
                self.send_by(id, now + LAZY_WRITE);
            }
        } else {
            self.notify(id, Event::Degraded);
        }
        run.fence
    }

    pub(in crate::core) fn is_running(&self, id: ClaimId) -> bool {
        self.claims.get(id).is_some_and(|claim| claim.run().is_some())
    }

    /// A claim and the holds that it re-enters, from the inside out.
    pub(in crate::core) fn ancestry(&self, id: ClaimId) -> impl Iterator<Item = ClaimId> {
        ancestry(&self.claims, id)
    }

    pub(super) fn root(&self, id: ClaimId) -> ClaimId {
        self.ancestry(id).last().unwrap_or(id)
    }

    /// Delays the release until one more [`close`](Self::close). False if it is too late.
    pub fn add_guard(&mut self, id: ClaimId) -> bool {
        self.claims.get_mut(id).is_some_and(Claim::add_guard)
    }

    /// How a running claim stands at this very moment, even if no timer has fired yet.
    pub fn standing(&mut self, id: ClaimId, now: Time) -> Standing {
        let Some(mut claim) = self.claims.get(id).filter(|claim| claim.run().is_some()) else {
            return Standing::Lost(Loss::Released);
        };
        let lease_ends = self.holding(claim).map_or(Time::NEVER, |held| held.valid_until());
        if lease_ends.min(claim.max_hold_ends()) <= now {
            self.expire(id, now);
            claim = &self.claims[id];
        }
        let fail_open = claim.terms().fail_open;
        match (claim.run().map(|run| run.backing), claim.outer()) {
            (Some(Backing::Lost(loss, _)), _) => Standing::Lost(loss),
            (Some(Backing::Degraded), _) => Standing::Degraded,
            (_, None) => Standing::Held,
            (_, Some(outer)) => match self.standing(outer, now) {
                Standing::Degraded if !fail_open => Standing::Lost(Loss::Expired),
                standing => standing,
            },
        }
    }

    /// A running claim has outlived its lease or its `max_hold`.
    pub(super) fn expire(&mut self, id: ClaimId, now: Time) {
        if self.claims[id].max_hold_ends() <= now {
            self.lose(id, Loss::MaxHold, now);
        } else if self.may_fail_open(id, Moment::LeaseExpired, now) {
            self.close_ticket(id, now);
            self.claims[id].degrade();
            self.notify(id, Event::Degraded);
            self.wake_watchers(id);
        } else {
            self.lose(id, Loss::Expired, now);
        }
    }

    /// Ends a hold under its guard, which may live on, and gives back what the hold rested on.
    pub(super) fn lose(&mut self, id: ClaimId, loss: Loss, now: Time) {
        self.delay_for_aborts(id, now);
        let closing = self.close_ticket(id, now);
        self.claims[id].lose(loss, closing);
        self.notify(id, Event::Lost(loss));
        self.wake_watchers(id);
        let claim = &self.claims[id];
        match claim.outer() {
            None => self.lanes[claim.lane()].admitted.mark_lost(claim.serial()),
            // No fence tells siblings apart, so they still wait for this one to end.
            Some(outer) => self.close_unawaited(outer, now),
        }
    }

    /// The ticket by which the store knows a hold.
    pub fn ticket_of(&self, id: ClaimId) -> Option<TicketNumber> {
        Some(self.tickets[self.claims.get(self.root(id))?.ticket()?].number())
    }

    /// The ticket of a hold that is certain to have its lease.
    pub fn held_ticket(
        &mut self,
        id: ClaimId,
        key: &str,
        now: Time,
    ) -> Result<TicketNumber, LockError> {
        match (self.standing(id, now), self.ticket_of(id)) {
            (Standing::Held, Some(ticket)) => Ok(ticket),
            (Standing::Lost(loss), _) => Err(loss.to_error(key)),
            _ => Err(LockError::unavailable("the lease is degraded")),
        }
    }

    pub fn new_watch(&mut self) -> WatchId {
        self.watchers.new_id()
    }

    /// Wakes `waker` when the standing of the claim, or of a hold that it re-enters, changes.
    pub fn watch(&mut self, id: ClaimId, watch: WatchId, waker: &Waker) {
        for id in ancestry(&self.claims, id) {
            self.watchers.add(id, watch, waker, &mut self.effects);
        }
    }

    pub fn unwatch(&mut self, id: ClaimId, watch: WatchId) {
        for id in ancestry(&self.claims, id) {
            self.effects.retire(self.watchers.remove(id, watch));
        }
    }

    pub(super) fn wake_watchers(&mut self, id: ClaimId) {
        while let Some(watch) = self.watchers.first_of(id) {
            self.effects.wake(self.watchers.remove(id, watch));
            self.unwatch(id, watch);
        }
    }
}

fn ancestry(claims: &SlotMap<ClaimId, Claim>, id: ClaimId) -> impl Iterator<Item = ClaimId> {
    let known = |id: &ClaimId| claims.contains_key(*id);
    std::iter::successors(Some(id).filter(known), move |id| claims[*id].outer().filter(known))
}
