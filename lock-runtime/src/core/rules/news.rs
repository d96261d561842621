//! What a store tells a service unasked.

use super::reply::SAME_INSTANT;
use crate::core::Core;
use crate::core::records::{Grant, LaneKey, TicketId};
use crate::model::Time;
use crate::store::{News, Push, Token};

impl Core {
    /// A server has forgotten. Holders take their keys back, and waiters their places.
    pub fn on_forgot(&mut self, now: Time) {
        self.forgot_at = now;
        for id in self.tickets.keys().collect::<Vec<_>>() {
            let ticket = &mut self.tickets[id];
            self.lanes[ticket.lane()].hurry();
            if ticket.holding().is_some() {
                ticket.reconfirm(now);
            } else if ticket.queued_callers().is_some() {
                ticket.send_by(now);
            }
        }
    }

    pub fn on_push(&mut self, Push { key, ticket: number, news }: Push, now: Time) {
        let Some(&lane) = self.lane_of.get(&LaneKey { name: key, within: None }) else { return };
        match (news, self.lanes[lane].ticket(number)) {
            (News::Offer(offer), Some(id)) => {
                self.tickets[id].on_offer(offer);
                if self.lanes[lane].is_in_flight() {
                    self.lanes[lane].note_offered(number, id);
                } else {
                    self.take_offer(id, now);
                }
            }
            (News::Evicted, Some(id)) if self.tickets[id].holding().is_some() => {
                self.tickets[id].reconfirm(now)
            }
            (News::Remembered, _) => self.lanes[lane].queries_mut().expect_value(0),
            _ => {}
        }
    }

    pub(super) fn take_offer(&mut self, id: TicketId, now: Time) {
        let ticket = &mut self.tickets[id];
        let Some(((offer, sent), claim_id)) = ticket.take_offer().zip(ticket.claim()) else {
            return;
        };
        let claim = &self.claims[claim_id];
        if self.settings.confirm_offers {
            ticket.send_by(now);
        } else if let Some(wait) = claim.wait() {
            let cutoff = Some((wait.arrived + offer.head_start + SAME_INSTANT, true));
            self.lanes[claim.lane()].note_hand_over();
            let (length, floor) = (claim.short_lease(), Token::default());
            let grant = Grant { sent, length, cutoff, taken_until: now, floor };
            self.accept(id, offer.token, &grant, now);
        }
    }
}
