//! What the store says unasked, and when to believe it.

use super::lane::LaneKey;
use super::reply::{Lease, SAME_INSTANT};
use super::ticket::Stage;
use super::{Core, TicketId};
use crate::model::Time;
use crate::store::{News, Offer, Push};

impl Core {
    pub fn on_push(&mut self, Push { key, ticket, news }: Push, now: Time) {
        let Some(&lane) = self.lane_of.get(&LaneKey { name: key, within: None }) else { return };
        let Some(id) = self.find_ticket(lane, ticket) else { return };
        let ticket = &mut self.tickets[id];
        match (news, &mut ticket.stage) {
            (
                News::Offer(offer),
                Stage::Asking { early_offer } | Stage::Queued { early_offer, .. },
            ) => {
                *early_offer = Some(offer);
                if !self.lanes[lane].in_flight {
                    self.take_early_offer(id, now);
                }
            }
            (News::Evicted, Stage::Holding(tenure)) => {
                (tenure.confirmed, ticket.due) = (Time::ZERO, now)
            }
            _ => return,
        }
        self.advance(lane, now);
    }

    pub(super) fn take_early_offer(&mut self, id: TicketId, now: Time) {
        let ticket = &mut self.tickets[id];
        let (Stage::Queued { basis, floor, early_offer }, Some(claim)) =
            (&mut ticket.stage, ticket.claim)
        else {
            return;
        };
        // An offer from before the ticket was last seen queued is for a lease that is over.
        let Some(Offer { token, lead }) = early_offer.take().filter(|offer| offer.token > *floor)
        else {
            return;
        };
        if self.settings.confirm_offers {
            ticket.due = now;
            return;
        }
        let claim = &self.claims[claim];
        let horizon = claim.arrived() + lead + SAME_INSTANT;
        let lease = Lease {
            token,
            sent: *basis,
            length: claim.short_lease(),
            horizon,
            rivalled: true,
            full: false,
        };
        self.lanes[claim.lane].contended = true;
        self.accept(id, &lease, now);
    }
}
