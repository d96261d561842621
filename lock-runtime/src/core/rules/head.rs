//! Which of a line's waiters have tickets.

use std::time::Duration;

use crate::core::records::{Claim, ClaimState, Lane, TicketId, Wait};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

use super::tickets::LAZY_WRITE;

/// The most waiters of one lane that have tickets. The rest get theirs as the line moves up,
/// and their age puts them in their rightful place in the store's queue.
pub(super) const LONGEST_HEAD: usize = 64;

/// The most that wait for permits with tickets before the store has said how many others do.
const FIRST_HEAD: usize = 8;

/// In a crowd, how long a further ticket may wait for a request that goes anyway.
const CROWD_DELAY: Duration = Duration::from_millis(200);

impl Core {
    /// The waiters that the store could admit before it hears from this lane again, and the
    /// first one that it could not.
    pub(super) fn head(&self, lane: &Lane) -> impl Iterator<Item = (ClaimId, &Claim)> {
        let (mut waiting, mut count, mut full) = (lane.waiting(), 0, false);
        std::iter::from_fn(move || {
            let id = if full { None } else { waiting.next() }?;
            let (claim, mode) = (&self.claims[id], self.claims[id].mode());
            count += 1;
            // Permits that are full for these waiters may not be for another service's.
            full = mode == Mode::Exclusive
                || count > mode.capacity()
                || count == LONGEST_HEAD
                || mode != Mode::Shared && self.has_enough_for_permits(lane, claim, count);
            Some((id, claim))
        })
    }

    /// Whether `count` tickets will do, of which `last` has the last. In a crowd, a service is granted
    /// no more permits in a round trip than it holds already, unless its callers are ahead of all.
    fn has_enough_for_permits(&self, lane: &Lane, last: &Claim, count: usize) -> bool {
        let Some(queue) = lane.queue() else { return count >= FIRST_HEAD };
        self.is_in_a_crowd(lane)
            && count > lane.admitted.len()
            && last.wait().is_some_and(|wait| wait.arrived > queue.first_rival)
    }

    pub(in crate::core) fn is_in_a_crowd(&self, lane: &Lane) -> bool {
        lane.queue().is_some_and(|queue| queue.rivals > self.settings.crowd)
    }

    /// The head's tickets that do not hold.
    pub(super) fn asking(&self, lane: &Lane) -> impl Iterator<Item = TicketId> {
        let tickets = self.head(lane).filter_map(|(_, claim)| claim.ticket());
        tickets.filter(|id| self.tickets[*id].holding().is_none())
    }

    /// When the head should all have tickets.
    pub(super) fn head_due(&self, lane: &Lane) -> Time {
        let without_ticket = self.head(lane).find(|(_, claim)| claim.ticket().is_none());
        let for_a_permit =
            without_ticket.is_some_and(|(_, claim)| matches!(claim.mode(), Mode::Permits(_)));
        let Some(&Wait { arrived, .. }) = without_ticket.and_then(|(_, claim)| claim.wait()) else {
            return Time::NEVER;
        };
        // A renewal or a release will soon take it along.
        if for_a_permit
            && self.is_in_a_crowd(lane)
            && lane.admitted.len() > 0
            && self.asking(lane).next().is_some()
        {
            return lane.last_sent() + CROWD_DELAY;
        }
        // Nobody can overtake while this service holds the key alone, and a quick holder will
        // pass its ticket on or send the waiter's along with its release.
        let holder = lane.admitted.live().next().map(|id| &self.claims[id]);
        let holder =
            holder.filter(|claim| claim.mode() == Mode::Exclusive && claim.ticket().is_some());
        match holder.map(|claim| (claim.run(), claim.wait())) {
            None => arrived,
            Some((Some(run), _)) => run.since.max(arrived) + LAZY_WRITE,
            Some((_, Some(wait))) if wait.last_key => Time::NEVER,
            Some(_) => arrived + LAZY_WRITE,
        }
    }

    /// A waiter for a permit has left its line. In a crowd, its ticket goes to a later caller with no
    /// request. Otherwise a fleet would keep the store busy with callers that never get the key.
    pub(super) fn pass_place_on(&mut self, id: ClaimId) -> bool {
        let claim = &self.claims[id];
        let (ClaimState::Waiting(wait, ticket), Mode::Permits(_)) = (claim.state(), claim.mode())
        else {
            return false;
        };
        let lane = &self.lanes[claim.lane()];
        let asks_the_same = |heir: &Claim| {
            let [theirs, ours] = [heir, claim].map(Claim::terms);
            (heir.mode(), theirs.ttl, theirs.min_hold, &*theirs.desc)
                == (claim.mode(), ours.ttl, ours.min_hold, &*ours.desc)
                && heir.wait().is_some_and(|theirs| theirs.last_key == wait.last_key)
        };
        let heir = ticket
            .filter(|ticket| self.is_in_a_crowd(lane) && self.tickets[*ticket].holding().is_none())
            .and_then(|ticket| {
                let (heir, claim) = self.head(lane).find(|(_, claim)| claim.ticket().is_none())?;
                asks_the_same(claim).then_some((heir, ticket))
            });
        let Some((heir, ticket)) = heir else { return false };
        self.tickets[ticket].pass_to(heir);
        self.claims[heir].give_ticket(ticket);
        true
    }
}
