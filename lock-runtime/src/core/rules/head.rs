//! Which of a line's waiters have tickets.

use crate::core::records::{Claim, Lane, TicketId, Wait};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

use super::tickets::LAZY_WRITE;

/// The most waiters of one lane that have tickets. The rest get theirs as the line moves up,
/// and their age puts them in their rightful place in the store's queue.
pub(super) const LONGEST_HEAD: usize = 64;

/// The most that wait for permits with tickets before the store has said how many others do.
const FIRST_HEAD: usize = 8;

impl Core {
    /// The waiters that the store could admit before it hears from this lane again, and the
    /// first one that it could not.
    pub(super) fn head(&self, lane: &Lane) -> impl Iterator<Item = (ClaimId, &Claim)> {
        let (mut waiting, mut count, mut full) = (lane.waiting().peekable(), 0, false);
        std::iter::from_fn(move || {
            let id = if full { None } else { waiting.next() }?;
            let (claim, mode) = (&self.claims[id], self.claims[id].mode());
            count += 1;
            // Permits that are full for these waiters may not be for another service's.
            full = mode == Mode::Exclusive
                || count > mode.capacity()
                || count == LONGEST_HEAD
                || mode != Mode::Shared && lane.queue().is_none() && count >= FIRST_HEAD
                || waiting.peek().is_some_and(|next| self.misses_the_turn(claim, *next, count));
            Some((id, claim))
        })
    }

    /// The head's tickets that do not hold.
    pub(super) fn asking(&self, lane: &Lane) -> impl Iterator<Item = TicketId> {
        let tickets = self.head(lane).filter_map(|(_, claim)| claim.ticket());
        tickets.filter(|id| self.tickets[*id].holding().is_none())
    }

    /// When the head should all have tickets.
    pub(super) fn head_due(&self, lane: &Lane) -> Time {
        let without_ticket = self.head(lane).find(|(_, claim)| claim.ticket().is_none());
        let Some(&Wait { arrived, .. }) = without_ticket.and_then(|(_, claim)| claim.wait()) else {
            return Time::NEVER;
        };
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
}
