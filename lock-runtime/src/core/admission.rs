//! Who in a lane may enter now, and who stands in their way.

use std::time::Duration;

use super::claim::{Claim, Phase};
use super::lane::Lane;
use super::ticket::{PLACES, Stage};
use super::{ClaimId, Core, Event, LaneId, Standing, TicketId};
use crate::model::{BusyReason, Holder, HolderFacts, LockError, Mode, Owner, Time};
use crate::store::FaultKind;

/// A ticket is passed on in memory only if the store confirmed it this recently. Otherwise a
/// deleted key would go on admitting new holders.
const CONFIRMED_WITHIN: Duration = Duration::from_millis(10);

/// How long a write that only tidies up may wait, in case a release makes it needless.
pub(super) const LAZY_WRITE: Duration = Duration::from_millis(5);

/// How long before the horizon a busy line asks for a later one.
const LOOKAHEAD: Duration = Duration::from_micros(300);

impl Core {
    /// Offers the key to every pending claim that can have it.
    pub(super) fn admit(&mut self, lane: LaneId, now: Time) {
        let Some(line) = &self.lanes[lane].line else { return };
        let outage = self.lanes[lane].fault_kind() == Some(FaultKind::Outage) && line.fail_open > 0;

        for index in 0..self.lanes[lane].tickets.len() {
            let ticket = &self.tickets[self.lanes[lane].tickets[index]];
            if let (Some(id), Some(_)) = (ticket.claim, ticket.tenure())
                && self.claims[id].is_pending()
                && self.fits_locally(lane, self.claims[id].terms.mode)
            {
                self.offer(id, now);
            }
        }
        if self.lanes[lane].is_nested() {
            while let Some(id) = self.first_pending(lane, |_| true)
                && self.fits_locally(lane, self.claims[id].terms.mode)
            {
                self.offer(id, now);
            }
        } else if outage {
            while let Some(id) = self.first_pending(lane, |claim| claim.terms.fail_open)
                && self.may_degrade(id, now)
            {
                self.degrade(id, now);
            }
        }
    }

    pub(super) fn first_pending(
        &self,
        lane: LaneId,
        wanted: impl Fn(&Claim) -> bool,
    ) -> Option<ClaimId> {
        let lane = &self.lanes[lane];
        lane.waiting().chain(lane.trying()).find(|id| wanted(&self.claims[*id]))
    }

    fn offer(&mut self, id: ClaimId, now: Time) {
        self.leave_line(id);
        let fence =
            self.tenure_of(id).map(|held| held.token.0 * i64::from(PLACES) + i64::from(held.place));
        let outer_fence = self.claims[id].outer.map(|outer| self.claims[outer].fence);
        let claim = &mut self.claims[id];
        (claim.phase, claim.fence) = (Phase::Offered, fence.or(outer_fence).unwrap_or(0));
        self.lanes[claim.lane].holders.push(id);
        self.nudge(id, now);
        self.arm(id);
    }

    /// Whether `fail_open` lets this claim run without the store.
    pub(super) fn may_degrade(&self, id: ClaimId, now: Time) -> bool {
        let (claim, lane) = (&self.claims[id], &self.lanes[self.claims[id].lane]);
        // With no fence to tell them apart, even a holder that is lost must be waited out.
        let others = lane.holders.iter().filter(|other| **other != id);
        claim.terms.fail_open
            && lane.line.as_ref().is_none_or(|line| line.blocked_until <= now)
            && claim.terms.mode.fits_beside(others.map(|other| self.claims[*other].terms.mode))
    }

    pub(super) fn degrade(&mut self, id: ClaimId, now: Time) {
        self.close_ticket(id, Time::ZERO, now);
        if self.claims[id].is_pending() {
            self.offer(id, now);
        }
        (self.claims[id].standing, self.claims[id].fence) = (Standing::Degraded, 0);
        self.claims[id].wait.iter_mut().for_each(|wait| wait.degraded = now);
        self.notify(id, Event::Degraded);
        self.nudge(id, now);
    }

    /// Removes a holder, and passes its ticket on or closes it. Returns it if it is closing.
    pub(super) fn vacate(&mut self, id: ClaimId, keep_until: Time, now: Time) -> Option<TicketId> {
        let lane = self.claims[id].lane;
        self.lanes[lane].holders.retain(|holder| *holder != id);
        let heir = self.heir(id, now).filter(|_| keep_until <= now);
        let (Some(heir), Some(ticket_id)) = (heir, self.claims[id].ticket) else {
            return self.close_ticket(id, keep_until, now);
        };
        self.close_ticket(heir, Time::ZERO, now);
        self.claims[id].ticket = None;
        self.claims[heir].ticket = Some(ticket_id);
        let ticket = &mut self.tickets[ticket_id];
        ticket.claim = Some(heir);
        if let Stage::Holding(tenure) = &mut ticket.stage {
            tenure.place += 1;
            tenure.passed_on = true;
            // Renewing just before the horizon or the places run out spares the line a stall.
            let near_horizon =
                !tenure.rivalled && self.claims[heir].arrived() + LOOKAHEAD > tenure.horizon;
            let urgent = near_horizon || tenure.place > PLACES / 2;
            // A renewal that is in flight will plan the next one.
            if ticket.due != Time::NEVER {
                ticket.due =
                    ticket.due.min(if urgent { now } else { tenure.confirmed + LAZY_WRITE });
            }
        }
        self.offer(heir, now);
        None
    }

    /// The waiter that may take over a holder's ticket with no round trip.
    fn heir(&self, id: ClaimId, now: Time) -> Option<ClaimId> {
        let (holder, tenure) = (&self.claims[id], self.tenure_of(id)?);
        let heir_id = self.lanes[holder.lane].waiting().next()?;
        let heir = &self.claims[heir_id];
        let plain =
            |claim: &Claim| claim.terms.mode == Mode::Exclusive && claim.terms.min_hold.is_zero();
        // The store learns of the heir a little late, so a holder that an operator may be looking
        // at goes through the store instead.
        let brief =
            !matches!(holder.phase, Phase::Started { since, .. } if now - since > CONFIRMED_WITHIN);
        let inherits = self.settings.passes_on && brief && plain(holder)
            && plain(heir)
            && heir.is_firm()
            && heir.terms.ttl == holder.terms.ttl
            && heir.arrived() <= tenure.horizon
            && holder.standing == Standing::Held
            && tenure.place + 1 < PLACES
            && now - tenure.confirmed <= CONFIRMED_WITHIN
            && tenure.valid_until - now > heir.short_lease() / 3
            // A grant of its own means that the store no longer agrees with this one.
            && self.tenure_of(heir_id).is_none();
        inherits.then_some(heir_id)
    }

    /// Whether the lane's one ticket is going from caller to caller, with a renewal in flight or
    /// on the timer. That is at most [`LAZY_WRITE`] away, and nothing needs planning before it.
    pub(super) fn is_passing_on(&self, lane: &Lane, now: Time) -> bool {
        let (&[ticket], &[holder], Some(line)) = (&lane.tickets[..], &lane.holders[..], &lane.line)
        else {
            return false;
        };
        let (ticket, holder) = (&self.tickets[ticket], &self.claims[holder]);
        ticket.tenure().is_some_and(|tenure| {
            tenure.passed_on && lane.timer <= tenure.valid_until.min(ticket.due)
        }) && now < lane.timer
            && holder.standing == Standing::Held
            && holder.terms.max_hold == Duration::MAX
            && line.trying.is_empty()
            && !line.waiting.is_empty()
            && lane.trouble.is_none()
    }

    fn live_holders(&self, lane: LaneId) -> impl Iterator<Item = ClaimId> {
        let holders = self.lanes[lane].holders.iter().copied();
        // A nested call has no lease of its own to run out, so only its end lets a sibling in.
        let nested = self.lanes[lane].is_nested();
        holders.filter(move |id| nested || !matches!(self.claims[*id].standing, Standing::Lost(_)))
    }

    /// Whether this service's own holders leave room.
    pub(super) fn fits_locally(&self, lane: LaneId, mode: Mode) -> bool {
        mode.fits_beside(self.live_holders(lane).map(|id| self.claims[id].terms.mode))
    }

    /// Whether a newcomer is known, without asking, to be unable to enter now.
    pub(super) fn is_blocked(&self, id: LaneId, mode: Mode, waits: bool) -> bool {
        let lane = &self.lanes[id];
        // A queued reader may just have been let in, so a reader that only tries has to ask.
        let queued_ahead = |id: &TicketId| {
            let ticket = &self.tickets[*id];
            matches!(ticket.stage, Stage::Queued { .. })
                && ticket
                    .claim
                    .is_some_and(|id| waits || !self.claims[id].terms.mode.mixes_with(mode))
        };
        !self.fits_locally(id, mode)
            || lane.is_nested() && lane.waiters() > 0
            || lane.trouble.is_none() && lane.tickets.iter().any(queued_ahead)
    }

    pub(super) fn busy(&self, lane: LaneId, reason: BusyReason, now: Time) -> LockError {
        let local = self.live_holders(lane).next().map(|id| self.describe(id, now));
        let lane = &self.lanes[lane];
        let holder = local.or_else(|| lane.line.as_ref()?.blocker.clone());
        LockError::Busy { key: String::from(&*lane.key.name), reason, holder }
    }

    fn describe(&self, id: ClaimId, now: Time) -> Holder {
        let (claim, me) = (&self.claims[id], &self.settings.identity);
        let owner = |id| Owner::Ticket { client: me.client, ticket: self.tickets[id].number };
        Holder::new(HolderFacts {
            key: self.lanes[claim.lane].key.name.clone(),
            owner: claim.ticket.map_or(Owner::Unknown, owner),
            since: None,
            mode: claim.terms.mode,
            desc: claim.terms.desc.clone(),
            process: Some((me.host.clone(), me.pid)),
            held_for: Some(match claim.phase {
                Phase::Started { since, .. } => now - since,
                _ => Duration::ZERO,
            }),
            lease_left: self.tenure_of(id).map(|tenure| tenure.valid_until - now),
        })
    }
}
