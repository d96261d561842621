//! A claim while its body runs.

use std::task::Waker;

use slotmap::SlotMap;

use super::admission::LAZY_WRITE;
use super::claim::{Claim, Phase};
use super::{ClaimId, Core, Event, LaneId, Loss, Standing};
use crate::model::{TicketNumber, Time};
use crate::store::FaultKind;

/// Tells apart the tasks that wait to hear of one claim's loss.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchId(u64);

impl Core {
    /// Takes up an offer, and returns the fence.
    pub(super) fn start(&mut self, id: ClaimId, now: Time) -> i64 {
        let claim = &mut self.claims[id];
        let keep_until =
            if claim.terms.min_hold.is_zero() { Time::ZERO } else { now + claim.terms.min_hold };
        claim.phase = Phase::Started { since: now, keep_until, keepers: 1, reported_long: false };
        self.effects.retired.extend(claim.wait.take().and_then(|wait| wait.waker));
        let (lane, fence) = (claim.lane, claim.fence);
        self.duties += 1;
        #[cfg(feature = "metrics")]
        self.notify(id, Event::Started);

        let root = self.root(id);
        if root != id && keep_until > now {
            self.prolong(root, keep_until, now);
        }
        if let Some(ticket) = self.claims[id].ticket.map(|ticket| &mut self.tickets[ticket])
            && ticket.tenure().is_some_and(|tenure| !tenure.full)
        {
            ticket.due = ticket.due.min(now + LAZY_WRITE);
        }
        self.advance(lane, now);
        fence
    }

    fn root(&self, id: ClaimId) -> ClaimId {
        ancestry(&self.claims, id).last().unwrap_or(id)
    }

    /// Delays the release until one more [`close`](Self::close). False if it is too late.
    pub fn keep(&mut self, id: ClaimId) -> bool {
        let Some(Phase::Started { keepers, .. }) =
            self.claims.get_mut(id).map(|claim| &mut claim.phase)
        else {
            return false;
        };
        *keepers += 1;
        true
    }

    /// How a started claim stands at this very moment, even if no timer has fired yet.
    pub fn standing(&mut self, id: ClaimId, now: Time) -> Standing {
        let Some(claim) =
            self.claims.get(id).filter(|claim| matches!(claim.phase, Phase::Started { .. }))
        else {
            return Standing::Lost(Loss::Released);
        };
        let (lane, outer) = (claim.lane, claim.outer);
        if self.good_until(id) <= now {
            self.advance(lane, now);
        }
        match (self.claims[id].standing, outer) {
            (Standing::Held, Some(outer)) => self.standing(outer, now),
            (standing, _) => standing,
        }
    }

    /// When a started claim's standing changes unless its lease is renewed.
    fn good_until(&self, id: ClaimId) -> Time {
        let claim = &self.claims[id];
        let Phase::Started { since, .. } = claim.phase else { return Time::NEVER };
        let limit = since + claim.terms.max_hold;
        match claim.standing {
            Standing::Held => {
                self.tenure_of(id).map_or(limit, |tenure| tenure.valid_until.min(limit))
            }
            Standing::Degraded => limit,
            Standing::Lost(_) => Time::NEVER,
        }
    }

    /// Applies the deadlines of a lane's holders, and returns the next one.
    pub(super) fn review_holders(&mut self, lane: LaneId, now: Time) -> Time {
        let mut next = Time::NEVER;
        for index in (0..self.lanes[lane].holders.len()).rev() {
            let id = self.lanes[lane].holders[index];
            match self.claims[id].phase {
                Phase::Started { since, .. } => {
                    if self.good_until(id) <= now {
                        self.lapse(id, since, now);
                    }
                    next = next.min(self.good_until(id));
                    self.report_long_hold(id, now);
                }
                Phase::Cooling { until } if until > now => next = next.min(until),
                Phase::Cooling { .. } => {
                    self.lanes[lane].holders.remove(index);
                    self.claims.remove(id);
                }
                _ if self.tenure_of(id).is_some_and(|tenure| tenure.valid_until <= now) => {
                    self.end(id, Phase::Skipped, now);
                }
                _ => {}
            }
        }
        next
    }

    fn lapse(&mut self, id: ClaimId, since: Time, now: Time) {
        let claim = &self.claims[id];
        let lane = &self.lanes[claim.lane];
        // A lease can also run out because this process was paused, which is no outage.
        let cut_off = match lane.fault_kind() {
            Some(kind) => matches!(kind, FaultKind::Passing | FaultKind::Outage),
            None => lane.in_flight,
        };
        if since + claim.terms.max_hold <= now {
            self.lose(id, Loss::MaxHold);
        } else if claim.terms.fail_open && cut_off {
            self.change_standing(id, Standing::Degraded, Event::Degraded);
        } else {
            self.lose(id, Loss::Expired);
        }
    }

    fn report_long_hold(&mut self, id: ClaimId, now: Time) {
        let claim = &mut self.claims[id];
        if let Phase::Started { since, reported_long: reported @ false, .. } = &mut claim.phase
            && now - *since > claim.terms.ttl
            && claim.outer.is_none()
        {
            *reported = true;
            let held = now - *since;
            self.notify(id, Event::LongHold(held));
        }
    }

    pub(super) fn lose(&mut self, id: ClaimId, loss: Loss) {
        if !matches!(self.claims[id].standing, Standing::Lost(_)) {
            self.change_standing(id, Standing::Lost(loss), Event::Lost(loss));
        }
    }

    fn change_standing(&mut self, id: ClaimId, standing: Standing, event: Event) {
        self.claims[id].standing = standing;
        self.notify(id, event);
        self.wake_watchers(id);
    }

    /// The ticket by which the store knows a hold.
    pub fn ticket_of(&self, id: ClaimId) -> Option<TicketNumber> {
        Some(self.tickets[self.claims.get(self.root(id))?.ticket?].number)
    }

    /// The store was asked directly, and does not know the hold.
    pub fn disprove(&mut self, id: ClaimId, now: Time) {
        if self.standing(id, now) == Standing::Held {
            let root = self.root(id);
            self.lose(root, Loss::Removed);
            self.advance(self.claims[root].lane, now);
        }
    }

    pub fn new_watch(&mut self) -> WatchId {
        WatchId(self.next_serial())
    }

    /// Wakes `waker` when the standing of the claim, or of a hold that it re-enters, changes.
    pub fn watch(&mut self, id: ClaimId, watch: WatchId, waker: &Waker) {
        for id in ancestry(&self.claims, id) {
            let known = self.watchers.entry((id, watch)).or_insert_with(|| waker.clone());
            if !known.will_wake(waker) {
                self.effects.retired.push(std::mem::replace(known, waker.clone()));
            }
        }
    }

    pub fn unwatch(&mut self, id: ClaimId, watch: WatchId) {
        for id in ancestry(&self.claims, id) {
            self.effects.retired.extend(self.watchers.remove(&(id, watch)));
        }
    }

    pub(super) fn wake_watchers(&mut self, id: ClaimId) {
        let of_claim = (id, WatchId(0))..=(id, WatchId(u64::MAX));
        while let Some((&(_, watch), waker)) = self.watchers.range(of_claim.clone()).next() {
            self.effects.wakers.push(waker.clone());
            self.unwatch(id, watch);
        }
    }
}

/// A claim and the holds that it re-enters, from the inside out.
fn ancestry(claims: &SlotMap<ClaimId, Claim>, id: ClaimId) -> impl Iterator<Item = ClaimId> {
    std::iter::successors(Some(id).filter(|id| claims.contains_key(*id)), |id| claims[*id].outer)
}
