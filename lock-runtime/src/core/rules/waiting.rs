//! A claim from its arrival until it starts or is refused.

use std::task::Waker;
use std::time::Duration;

use crate::core::records::{Claim, ClaimState, Ending, OfferBasis, Stage};
use crate::core::{ClaimId, Core};
use crate::model::{BusyReason, Holder, HolderFacts, LockError, Owner, TicketNumber, Time};
use crate::store::LaneId;

pub enum Progress {
    Pending,
    Offered,
    Ended(Ending),
}

impl Core {
    /// Notes that the caller is alive, and says how its claim stands.
    pub(in crate::core) fn poll_claim(
        &mut self,
        id: ClaimId,
        now: Time,
        waker: &Waker,
    ) -> Progress {
        // The timers may be behind, and a caller that is late gets its answer now.
        while self.is_overdue(&self.claims[id], now) {
            self.on_claim_timer(id, now);
        }
        if let Some(ending) = self.recheck_offer(id, now) {
            self.end(id, ending, now);
        }
        let claim = &self.claims[id];
        let progress = match claim.state() {
            ClaimState::Ended { ending, .. } => return Progress::Ended(ending.clone()),
            ClaimState::Offered { .. } if !self.awaits_full_lease(claim) => Progress::Offered,
            _ => Progress::Pending,
        };
        let claim = &mut self.claims[id];
        let starts_now = matches!(progress, Progress::Offered)
            && claim.wait().is_some_and(|wait| wait.stage == Stage::Alone);
        if !starts_now {
            claim.on_poll(now);
            self.effects.register(&mut claim.waker, waker);
        }
        progress
    }

    /// Finds out if what an offer rests on has gone, without waiting for a timer to say so.
    fn recheck_offer(&mut self, id: ClaimId, now: Time) -> Option<Ending> {
        let claim = &self.claims[id];
        match (claim.state(), claim.outer()) {
            (ClaimState::Offered { basis: OfferBasis::Ticket(ticket), .. }, _) => {
                (self.tickets[*ticket].deadline() <= now).then_some(Ending::Lapsed)
            }
            (ClaimState::Offered { .. }, Some(outer)) if self.is_running(outer) => {
                let (key, terms) =
                    (self.lanes[claim.lane()].key().name.clone(), claim.terms().clone());
                let refusal = self.reentry_mode(outer, &key, &terms, now).err();
                refusal.map(|error| Ending::Refused(error.into()))
            }
            (ClaimState::Offered { .. }, Some(_)) => Some(Ending::Lapsed),
            _ => None,
        }
    }

    fn is_overdue(&self, claim: &Claim, now: Time) -> bool {
        claim.wait().is_some_and(|wait| wait.give_up <= now)
            && (claim.is_pending() || self.awaits_full_lease(claim))
    }

    pub(super) fn awaits_full_lease(&self, claim: &Claim) -> bool {
        claim.needs_full_lease() && self.has_short_lease(claim)
    }

    /// The caller has been offered all its keys, so this one's full lease can be written.
    pub(in crate::core) fn prepare(&mut self, id: ClaimId, give_up: Time, now: Time) {
        self.claims[id].become_prepared(give_up);
        if self.awaits_full_lease(&self.claims[id]) {
            self.send_by(id, now);
        }
    }

    /// Until when a holder that this claim has met may have its lease.
    pub(in crate::core) fn taken_until(&self, id: ClaimId) -> Time {
        match (&self.claims[id], self.claims[id].state()) {
            (_, ClaimState::Ended { taken_until, .. }) => *taken_until,
            (claim, _) if claim.is_pending() => {
                self.lanes[claim.lane()].line().map_or(Time::ZERO, |line| line.taken_until())
            }
            _ => Time::ZERO,
        }
    }

    /// Refuses a claim that has had its chance, with the best reason that the lane knows.
    pub(super) fn turn_away(&mut self, id: ClaimId, now: Time) {
        let (claim, lane) = (&self.claims[id], &self.lanes[self.claims[id].lane()]);
        let error = match lane.last_failure() {
            Some(failure) if lane.admitted.has_room(claim.mode()) => failure.fault.to_error(),
            _ => self.not_free(claim, now),
        };
        self.refuse(id, error, now);
    }

    /// Why the store, or a holder in this service, does not let a claim in.
    pub(super) fn not_free(&self, claim: &Claim, now: Time) -> LockError {
        let lane = &self.lanes[claim.lane()];
        let is_in_grace = lane.queue().is_some_and(|queue| queue.grace_ends >= now);
        if is_in_grace && lane.admitted.has_room(claim.mode()) {
            return LockError::unavailable(
                "Redis has lost its data, and grants nothing during the recovery_grace in which \
                 holders take their locks back",
            );
        }
        self.busy(claim.lane(), BusyReason::Held, now)
    }

    pub(super) fn refuse(&mut self, id: ClaimId, error: LockError, now: Time) {
        self.end(id, Ending::Refused(error.into()), now);
    }

    /// Takes a claim that never started out of its lane, and tells its caller.
    pub(super) fn end(&mut self, id: ClaimId, ending: Ending, now: Time) {
        let taken_until = self.taken_until(id);
        self.withdraw(id, now);
        self.claims[id].end(ending, taken_until);
        self.effects.wake(self.claims[id].waker.take());
    }

    pub(super) fn busy(&self, lane: LaneId, reason: BusyReason, now: Time) -> LockError {
        let lane = &self.lanes[lane];
        let local = lane.admitted.live().next().map(|id| self.describe(id, now));
        let holder = local.or_else(|| lane.line()?.blocker().cloned());
        LockError::Busy { key: String::from(&*lane.key().name), reason, holder }
    }

    fn describe(&self, id: ClaimId, now: Time) -> Holder {
        let (claim, me) = (&self.claims[id], &self.settings.identity);
        let owner = |id| Owner::Ticket { client: me.client, ticket: self.tickets[id].number() };
        let (owner, ends) = match *claim.state() {
            ClaimState::Cooling { until } => {
                (Owner::Kept { client: me.client, ticket: TicketNumber(0) }, Some(until))
            }
            _ => (
                claim.ticket().map_or(Owner::Unknown, owner),
                self.holding(claim).map(|held| held.valid_until()),
            ),
        };
        Holder::new(HolderFacts {
            key: self.lanes[claim.lane()].key().name.clone(),
            owner,
            since: None,
            mode: claim.mode(),
            desc: claim.terms().desc.clone(),
            process: Some((me.host.clone(), me.pid)),
            held_for: Some(claim.run().map_or(Duration::ZERO, |run| now - run.since)),
            lease_left: ends.map(|ends| ends - now),
        })
    }
}
