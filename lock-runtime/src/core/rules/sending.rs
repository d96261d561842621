//! When a lane sends a request, and whether that is for its tickets or for a query.

use super::overload::overloaded;
use crate::core::Core;
use crate::core::records::{Flight, LastFailure, Priority, Retry};
use crate::model::Time;
use crate::store::{Fault, FaultKind, Hold, LaneId, Request, ServerId, Step};

impl Core {
    /// Whether [`next_request`](Self::next_request) may have one.
    pub fn can_send(&self) -> bool {
        self.outbox.can_send()
    }

    /// Whether someone waits for the next request, and nothing is gained by holding it back.
    pub fn has_lone_request(&self) -> bool {
        // While other callers are about, their acquires may soon share the round trip.
        let is_only_caller = self.claims.len() <= self.receipts.unfinished() + 1;
        self.outbox.is_next_alone(Priority::Release)
            || is_only_caller && self.outbox.is_next_alone(Priority::Acquire)
    }

    /// The next request to send. Its result must come back through [`on_reply`](Self::on_reply).
    pub fn next_request(&mut self, now: Time) -> Option<(LaneId, Request)> {
        loop {
            self.review(now);
            let (server, priority, id) = self.outbox.pop(now)?;
            if !self.lanes.get_mut(id).is_some_and(|lane| lane.leave_outbox(priority)) {
                continue;
            }
            // The store may have gone away while the lane waited.
            self.admit(id, now);
            if !self.claims.has_changed()
                && let Some((request, flight)) = self.choose_request(id, server, now)
            {
                self.lanes[id].send(flight, now);
                self.outbox.window(server).add(flight.bytes);
                self.review(now);
                return Some((id, request));
            }
        }
    }

    /// A query lets the tickets go first once, so it sees what its caller did before it, and a
    /// busy key does not keep it waiting.
    fn choose_request(
        &mut self,
        id: LaneId,
        server: ServerId,
        now: Time,
    ) -> Option<(Request, Flight)> {
        let tickets_are_due = self.tickets_due(id, now) <= now;
        let is_passed_over = self.lanes[id].queries().is_some_and(|it| it.is_passed_over());
        let is_query = (is_passed_over || !tickets_are_due) && self.can_send_query(id, server, now);
        let (mut request, bytes) = match is_query {
            true => self.compose_query(id, server, now)?,
            false if tickets_are_due => (self.compose(id, now), 0),
            false => return None,
        };
        request.holds =
            request.steps.iter().filter_map(|step| self.hold_for(id, step, now)).collect();
        // A recount may find that every entry is as it should be.
        (!request.steps.is_empty()).then_some((request, Flight { server, is_query, bytes }))
    }

    /// What a store that has forgotten needs to apply a step. A cache's value had better be lost.
    fn hold_for(&self, lane: LaneId, step: &Step, now: Time) -> Option<Hold> {
        let ticket = &self.tickets[self.lanes[lane].ticket(step.ticket()?)?];
        let is_cache =
            |id| matches!(self.queries[id].retry(), Retry::WhileHeld { is_cache: true, .. });
        let is_fill = matches!(step, Step::Value(_))
            && self.lanes[lane].queries().is_some_and(|queries| queries.sent().any(is_cache));
        ticket.hold(now).filter(|_| !is_fill)
    }

    /// Puts a lane in the outbox for what is due, and sets its timer for the rest.
    pub(in crate::core) fn plan_request(&mut self, id: LaneId, now: Time) {
        if self.lanes[id].is_in_flight() {
            return;
        }
        match self.tickets_due(id, now) {
            // With nothing to retry no success would clear it, and it would outlive the outage.
            Time::NEVER => self.lanes.unmarked()[id].forget_failure(),
            at if at > now => self.lane_timers.fire_by(id, at),
            _ => self.enter_outbox(id, self.tickets_priority(id), now),
        }
        match self.lanes[id].queries().map_or(Time::NEVER, |queries| queries.due()) {
            at if at > now => self.lane_timers.fire_by(id, at),
            _ => self.enter_outbox(id, self.query_priority(id), now),
        }
    }

    fn tickets_priority(&self, id: LaneId) -> Priority {
        let lane = &self.lanes[id];
        match lane.due().next().map(|oldest| &self.tickets[oldest]) {
            Some(_) if lane.admitted.live().next().is_some() => Priority::Renew,
            Some(oldest) if oldest.may_be_in_store() => Priority::Release,
            _ => Priority::Acquire,
        }
    }

    fn enter_outbox(&mut self, id: LaneId, priority: Priority, now: Time) {
        if self.lanes.unmarked()[id].enter_outbox(priority) {
            let oldest = self.lanes[id].due().next().filter(|_| priority == Priority::Renew);
            let lease = oldest.and_then(|ticket| self.tickets[ticket].holding());
            let time = lease.map_or(now, |held| held.valid_until());
            self.outbox.push(self.server_of(id), priority, id, time);
        }
    }

    /// Waiting for the window is not silence. So a request that must be made, and has not failed,
    /// is waited for until its server has answered nothing at all for `answer_timeout`.
    pub(super) fn worth_waiting_until(&self, id: LaneId, failure: Option<&LastFailure>) -> Time {
        match failure {
            Some(_) => Time::ZERO,
            None => self.outbox.last_answer(self.server_of(id)) + self.settings.answer_timeout,
        }
    }

    /// What to tell a caller that can wait no longer.
    pub(super) fn why_unanswered(&self, id: LaneId, failure: Option<&LastFailure>) -> Fault {
        match failure {
            Some(failure) => failure.fault.clone(),
            None if self.lanes[id].is_in_outbox() => overloaded(),
            None => Fault::new(FaultKind::Transient, "no answer within io_timeout"),
        }
    }
}
