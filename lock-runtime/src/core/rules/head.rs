//! Which of a line's waiters have tickets.

use crate::core::records::{Claim, Lane, TicketId, Wait};
use crate::core::{ClaimId, Core};
use crate::model::{Mode, Time};

use super::tickets::LAZY_WRITE;

/// The most waiters of one lane that have tickets: as many as one script hands a key to. The rest
/// get theirs as the line moves up, and their age puts them in their rightful place in the queue.
pub(super) const LONGEST_HEAD: usize = 128;

/// About how many tickets all services together keep in the queue for one key's permits. Each costs
/// Redis a write for every heartbeat, and two if its caller times out.
const TICKETS_FOR_PERMITS: usize = 512;

/// The least of those that a line has, beyond the permits that its service holds and may hand back
/// together. That is its share among the hundred services that the lock is built for.
const LEAST_SHARE: usize = 4;

impl Core {
    /// The waiters that the store could admit before it hears from this lane again, and the
    /// first one that it could not.
    pub(super) fn head(&self, lane: &Lane) -> impl Iterator<Item = (ClaimId, &Claim)> {
        let (mut waiting, mut count, mut full) = (lane.waiting().peekable(), 0, false);
        std::iter::from_fn(move || {
            let id = if full { None } else { waiting.next() }?;
            let (claim, mode) = (&self.claims[id], self.claims[id].mode());
            count += 1;
            // A ticket that has been given stays in the head, so that all share a heartbeat.
            let mut has_its_share = || {
                count >= tickets_for_permits(lane)
                    && waiting.peek().is_some_and(|next| self.claims[*next].ticket().is_none())
            };
            full = count == LONGEST_HEAD
                || match mode {
                    Mode::Exclusive => true,
                    Mode::Shared => false,
                    // Permits that are full for these waiters may not be for another service's.
                    Mode::Permits(_) => count > mode.capacity() || has_its_share(),
                };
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
            Some((_, Some(wait))) if wait.stage.is_last() => Time::NEVER,
            Some(_) => arrived + LAZY_WRITE,
        }
    }
}

/// Until the store has counted its rivals, a line takes it that there are many.
fn tickets_for_permits(lane: &Lane) -> usize {
    let own = lane.waiters().max(1);
    let share = lane.queue().map_or(0, |queue| TICKETS_FOR_PERMITS * own / (own + queue.rivals));
    lane.admitted.len() + share.max(LEAST_SHARE)
}
