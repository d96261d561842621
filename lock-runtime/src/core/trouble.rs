//! What a failed request means for a lane, and when to try again.

use std::time::Duration;

use super::lane::Trouble;
use super::reply::HEARTBEAT;
use super::ticket::Trace;
use super::{Core, LaneId, Release, TicketId};
use crate::model::Time;
use crate::store::{Fault, FaultKind, Request, Step};

impl Core {
    pub(super) fn on_fault(&mut self, lane: LaneId, request: &Request, fault: Fault, now: Time) {
        for step in &request.steps {
            if let Some(ticket) = step.ticket().and_then(|number| self.find_ticket(lane, number)) {
                self.on_unanswered(ticket, step, fault.in_doubt, now);
            }
        }
        self.note_trouble(lane, fault.clone(), now);
        if fault.kind == FaultKind::Passing {
            return;
        }
        self.admit(lane, now);
        for id in self.lanes[lane].trying().collect::<Vec<_>>() {
            self.turn_away(id, now);
        }
        // An outage may end before a waiter's deadline. A wrong password will not.
        while let Some(id) = self.first_pending(lane, |_| true).filter(|_| fault.is_refusal()) {
            self.refuse(id, fault.to_error(), now);
        }
        self.shed_crowd(lane, now);
        for ticket in self.lanes[lane].tickets.clone() {
            self.report_release(ticket, Release::Unconfirmed);
        }
    }

    /// Arranges for a step to be sent again.
    pub(super) fn on_unanswered(&mut self, id: TicketId, step: &Step, in_doubt: bool, now: Time) {
        // A closing ticket stays due until it is answered.
        if let Step::Release { .. } = step {
            return;
        }
        let ticket = &mut self.tickets[id];
        ticket.due = now;
        if let (Step::Renew { desc: Some(_), .. }, Some(tenure)) = (step, ticket.tenure_mut()) {
            tenure.passed_on = true;
        }
        if in_doubt && matches!(step, Step::Acquire { .. }) {
            ticket.trace = Trace::Stray;
        } else if ticket.trace == Trace::InFlight {
            ticket.trace = Trace::None;
        }
        if ticket.trace == Trace::None && ticket.claim.is_none() {
            self.finish_release(id, Release::Done);
        }
    }

    pub(super) fn note_trouble(&mut self, id: LaneId, fault: Fault, now: Time) {
        let leases = self.lanes[id].holders.iter().map(|id| self.claims[*id].terms.ttl);
        let longest_pause = leases.map(|ttl| ttl / 8).fold(HEARTBEAT, Duration::min);
        let lane = &mut self.lanes[id];
        let failures =
            lane.trouble.as_ref().map_or(0, |trouble| trouble.failures.saturating_add(1));
        let pause = match fault.kind {
            FaultKind::Passing => Duration::from_millis(5) * failures.min(20),
            _ => Duration::from_millis(20) * (1 << failures.min(5)),
        };
        let retry_at = now + pause.min(longest_pause);
        lane.trouble = Some(Box::new(Trouble { fault, failures, retry_at }));
        if let Some(line) = &mut lane.line {
            line.unasked = true;
        }
    }
}
