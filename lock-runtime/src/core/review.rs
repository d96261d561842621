//! The end of an event: all the bookkeeping that follows from what it changed.
//!
//! Rules only make transitions. Timers, the list of a lane's due tickets, its place in the outbox
//! and its removal are decided here, from the records as the event has left them.

use super::records::{Claim, TicketId};
use super::{ClaimId, Core, QueryId};
use crate::model::Time;
use crate::store::LaneId;

impl Core {
    /// Whoever drives the core calls this after an event, before it reads the core's outputs.
    pub fn review(&mut self, now: Time) {
        loop {
            if let Some(id) = self.claims.take_changed() {
                self.review_claim(id);
            } else if let Some(id) = self.tickets.take_changed() {
                self.review_ticket(id, now);
            } else if let Some(id) = self.queries.take_changed() {
                self.review_query(id);
            } else if let Some(id) = self.lanes.take_changed() {
                self.review_lane(id, now);
            } else {
                return;
            }
        }
    }

    fn review_claim(&mut self, id: ClaimId) {
        match self.claims.get(id).is_some_and(Claim::awaits_its_caller) {
            true => self.open_offers.insert(id, ()),
            false => self.open_offers.remove(id),
        };
        let Some(claim) = self.claims.get(id) else { return self.claim_timers.cancel(id) };
        self.lanes.mark(claim.lane());
        self.claim_timers.fire_by(id, self.claim_deadline(claim));
    }

    fn review_ticket(&mut self, id: TicketId, now: Time) {
        let Some(ticket) = self.tickets.get(id) else { return self.ticket_timers.cancel(id) };
        let (lane, mut wake_at) = (&mut self.lanes[ticket.lane()], ticket.deadline());
        if ticket.due() <= now {
            lane.mark_due(ticket.number(), id);
        } else {
            lane.unmark_due(ticket.number());
            wake_at = wake_at.min(ticket.due());
        }
        self.ticket_timers.fire_by(id, wake_at);
    }

    fn review_query(&mut self, id: QueryId) {
        match self.queries.get(id) {
            Some(query) if query.is_spent() => drop(self.queries.remove(id)),
            Some(query) => self.query_timers.fire_by(id, query.deadline()),
            None => self.query_timers.cancel(id),
        }
    }

    fn review_lane(&mut self, id: LaneId, now: Time) {
        if !self.lanes.contains_key(id) {
            return;
        }
        self.admit(id, now);
        // An offer has marked the lane again, and its ticket is to be reviewed first.
        if self.claims.has_changed() {
            return;
        }
        if !self.lanes.unmarked()[id].tidy() {
            self.plan_request(id, now);
        } else if let Some(lane) = self.lanes.unmarked().remove(id) {
            self.lane_of.remove(lane.key());
            self.lane_timers.cancel(id);
        }
    }
}
