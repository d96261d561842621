//! What must hold between a core's records after every event.

use std::sync::Arc;

use crate::core::Core;
use crate::core::records::{Backing, ClaimState, LaneKey};
use crate::model::{TicketNumber, Time};

impl Core {
    pub(super) fn check_invariants(&self, now: Time) {
        self.check_claims();
        let owed = self.check_tickets();
        self.check_lanes(now);
        for (id, query) in self.queries.iter() {
            assert!(self.query_timers.fires_at(id) <= query.deadline(), "a query has no timer");
            assert!(!query.is_spent(), "a query is for nobody");
        }
        let running = self.claims.values().filter(|claim| claim.run().is_some()).count();
        assert_eq!(self.receipts.counts().1, running + owed, "shutdown would miscount");
    }

    fn check_claims(&self) {
        for (id, claim) in self.claims.iter() {
            assert!(
                self.claim_timers.fires_at(id) <= self.claim_deadline(claim),
                "a claim has no timer"
            );
            if let ClaimState::Ended { .. } = claim.state() {
                continue;
            }
            let lane = &self.lanes[claim.lane()];
            let holding = claim.ticket().map(|ticket| {
                assert!(self.tickets[ticket].claim() == Some(id), "a claim has another's ticket");
                self.tickets[ticket].holding().is_some()
            });
            let in_line = lane.line().filter(|line| line.all().any(|other| other == id));
            let is_holder = lane.admitted.get(claim.serial()) == Some(id);
            assert_eq!((in_line.is_some(), is_holder), (claim.is_pending(), !claim.is_pending()));
            match in_line {
                Some(line) => {
                    let waits = matches!(claim.state(), ClaimState::Waiting(..));
                    assert_eq!(line.waiting().any(|other| other == id), waits);
                    assert_eq!(line.granted().any(|other| other == id), holding == Some(true));
                }
                None => assert_ne!(holding, Some(false), "a holder's ticket does not hold"),
            }
            if claim.run().is_some_and(|run| matches!(run.backing, Backing::Reentered)) {
                assert!(claim.outer().is_some_and(|outer| self.is_running(outer)));
            }
        }
    }

    /// Returns how many releases someone may be waiting for.
    fn check_tickets(&self) -> usize {
        let mut owed = 0;
        for (id, ticket) in self.tickets.iter() {
            let (lane, timer) = (&self.lanes[ticket.lane()], self.ticket_timers.fires_at(id));
            assert!(lane.ticket(ticket.number()) == Some(id), "a ticket is not in its lane");
            let listed = lane.is_in_flight() || lane.due().any(|due| due == id);
            assert!(listed || timer <= ticket.due(), "a ticket would never be sent");
            assert!(timer <= ticket.deadline(), "a ticket would never run out");
            match ticket.claim() {
                Some(claim) => {
                    assert!(self.claims[claim].ticket() == Some(id), "a ticket is for nobody")
                }
                None => owed += usize::from(ticket.reported().is_none()),
            }
        }
        owed
    }

    fn check_lanes(&self, now: Time) {
        assert_eq!(self.lanes.len(), self.lane_of.len());
        let in_flight = self.lanes.values().filter(|lane| lane.is_in_flight()).count();
        assert_eq!(self.outbox.in_flight(), in_flight, "the window miscounts");
        let mut members = 0;
        for (id, lane) in self.lanes.iter() {
            let pending = lane.line().map(|line| line.len());
            assert_ne!(pending, Some(0), "an empty line is left");
            members += pending.unwrap_or(0) + lane.admitted.len();
            if lane.is_in_outbox() {
                assert!(self.outbox.lists(id), "the outbox has forgotten a lane");
            } else {
                let queries = lane.queries().filter(|_| !lane.is_in_flight());
                let send_at =
                    self.tickets_due(id, now).min(queries.map_or(Time::NEVER, |it| it.due()));
                assert!(self.lane_timers.fires_at(id) <= send_at, "a lane would never send");
            }
        }
        let ended =
            self.claims.values().filter(|claim| matches!(claim.state(), ClaimState::Ended { .. }));
        assert_eq!(members + ended.count(), self.claims.len(), "a lane has a claim that is gone");
    }

    pub(super) fn has_ticket(&self, key: &Arc<str>, ticket: TicketNumber) -> bool {
        let lane = self.lane_of.get(&LaneKey { name: key.clone(), within: None });
        lane.is_some_and(|lane| self.lanes[*lane].ticket(ticket).is_some())
    }

    pub(super) fn check_is_empty(&mut self) {
        let counts = [
            self.queries.len(),
            self.claims.len(),
            self.tickets.len(),
            self.lanes.len(),
            self.receipts.counts().0,
        ];
        assert_eq!(
            (counts, self.next_tick()),
            ([0; 5], Time::NEVER),
            "a client has something left"
        );
        assert_eq!(self.take_wakers().count(), 0, "a watcher is left");
    }
}
