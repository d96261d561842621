//! Who in a lane is offered the key.

use std::time::Duration;

use super::fail_open::Moment;
use super::tickets::LAZY_WRITE;
use crate::core::records::{Claim, OfferBasis, Stage, TicketId};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};
use crate::store::LaneId;

/// A ticket is passed on in memory only if the store confirmed it this recently. Otherwise a
/// deleted key would go on admitting new holders. It is twice [`LAZY_WRITE`], so that a busy line
/// is confirmed again in time.
const CONFIRMED_WITHIN: Duration = Duration::from_millis(10);

/// How long before the cutoff a busy line asks for a later one: a round trip within one zone.
const LOOKAHEAD: Duration = Duration::from_micros(300);

impl Core {
    /// Offers the key to every pending claim that can have it.
    pub(in crate::core) fn admit(&mut self, lane: LaneId, now: Time) {
        while let Some((id, basis)) = self.next_to_enter(lane, now) {
            match basis {
                OfferBasis::Outage => self.offer_without_store(id, now),
                _ => self.offer(id, basis, now),
            }
        }
    }

    fn next_to_enter(&self, lane: LaneId, now: Time) -> Option<(ClaimId, OfferBasis)> {
        let (lane, line) = (&self.lanes[lane], self.lanes[lane].line()?);
        let fits = |id: &ClaimId| lane.admitted.has_room(self.claims[*id].mode());
        if lane.is_nested() {
            return line.all().next().filter(fits).map(|id| (id, OfferBasis::Reentry));
        }
        if let Some(id) = line.granted().find(fits) {
            return Some((id, OfferBasis::Ticket(self.claims[id].ticket()?)));
        }
        let id =
            line.first_fail_open().filter(|id| self.may_fail_open(*id, Moment::Pending, now))?;
        Some((id, OfferBasis::Outage))
    }

    pub(super) fn offer_without_store(&mut self, id: ClaimId, now: Time) {
        self.close_ticket(id, now);
        self.offer(id, OfferBasis::Outage, now);
    }

    fn offer(&mut self, id: ClaimId, basis: OfferBasis, now: Time) {
        let claim = &self.claims[id];
        let fence = match basis {
            OfferBasis::Ticket(ticket) => self.tickets[ticket].holding().map(|held| held.fence()),
            OfferBasis::Reentry => {
                claim.outer().and_then(|outer| Some(self.claims.get(outer)?.run()?.fence))
            }
            OfferBasis::Outage => None,
        };
        if claim.is_pending() {
            let lane = &mut self.lanes[claim.lane()];
            lane.line_mut().leave(claim);
            lane.admitted.add(claim.serial(), id, claim.mode());
        }
        self.effects.wake(self.claims[id].nudge(now));
        self.claims[id].offer(basis, fence.unwrap_or(0), now);
        if self.awaits_full_lease(&self.claims[id]) {
            self.send_by(id, now);
        }
    }

    /// Gives a leaving holder's ticket to the next waiter, with no round trip, if that is safe.
    pub(super) fn pass_on(&mut self, id: ClaimId, now: Time) -> bool {
        let Some((heir, ticket, update_by)) = self.heir(id, now) else { return false };
        self.close_ticket(heir, now);
        self.tickets[ticket].pass_to(heir);
        self.offer(heir, OfferBasis::Ticket(ticket), now);
        self.send_by(heir, update_by);
        true
    }

    /// The waiter that may take over a holder's ticket, and when the store should hear of it.
    fn heir(&self, id: ClaimId, now: Time) -> Option<(ClaimId, TicketId, Time)> {
        let (holder, lane) = (&self.claims[id], &self.lanes[self.claims[id].lane()]);
        let heir_id = lane.waiting().next().filter(|_| self.settings.saves_round_trips)?;
        let (heir, holding) = (&self.claims[heir_id], self.holding(holder)?);
        let (wait, confirmed) = (heir.wait()?, holding.confirmed()?);
        // The store learns of the heir a little late, so a holder that an operator may be looking
        // at goes through the store instead.
        let brief = holder.run().is_none_or(|run| now - run.since <= CONFIRMED_WITHIN);
        let inherits = brief
            && holder.terms().can_pass_to(heir.terms())
            && self.tickets[holder.ticket()?].is_plain()
            && holder.kept_for(now).is_zero()
            && wait.stage == Stage::Alone
            && lane.admitted.has_room(Mode::Exclusive)
            && holding.can_serve(wait.arrived)
            && now - confirmed <= CONFIRMED_WITHIN
            && holding.valid_until() - now > heir.short_lease() / 3
            // A grant of its own means that the store no longer agrees with this one.
            && self.holding(heir).is_none();
        let update_by = match holding.is_running_out(wait.arrived + LOOKAHEAD) {
            _ if lane.is_in_flight() => now + LAZY_WRITE,
            // Renewing just in time spares the line a stall.
            true => now,
            false => confirmed + LAZY_WRITE,
        };
        inherits.then_some((heir_id, holder.ticket()?, update_by))
    }

    /// Whether a pending claim is known, without asking, to be unable to enter now.
    pub(super) fn is_blocked(&self, claim: &Claim, waits: bool) -> bool {
        let (lane, mode) = (&self.lanes[claim.lane()], claim.mode());
        // A queued reader may just have been let in, so a reader that only tries has to ask.
        let queued_ahead = |(_, claim): (_, &Claim)| {
            claim.ticket().is_some_and(|ticket| self.tickets[ticket].queued_callers().is_some())
                && (waits || !claim.mode().mixes_with(mode))
        };
        !lane.admitted.has_room(mode)
            || lane.is_nested() && lane.waiters() > 0
            // A reservation's key is its owner's, whoever waits for it.
            || claim.voucher().is_none() && lane.last_failure().is_none() && self.head(lane).any(queued_ahead)
    }
}
