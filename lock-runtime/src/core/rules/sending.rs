//! When a lane sends a request, and whether that is for its tickets or for a query.

use super::overload::overloaded;
use crate::core::Core;
use crate::core::records::{Flight, LastFailure, Load, Priority, SETTLE_COST};
use crate::model::Time;
use crate::store::{Fault, FaultKind, LaneId, Request, ServerId, Step};

impl Core {
    /// Whether [`next_request`](Self::next_request) may have one.
    pub fn can_send(&self) -> bool {
        self.outbox.can_send()
    }

    /// When the next request should be sent, if there is one.
    pub fn send_at(&self, now: Time) -> Time {
        self.outbox.send_at(now)
    }

    /// Whether someone waits for the next request, and nothing is gained by holding it back.
    pub fn has_lone_request(&self) -> bool {
        // While other callers are about, their acquires may soon share the round trip.
        let is_only_caller = self.claims_not_started() <= 1;
        self.outbox.is_next_alone(Priority::Release)
            || is_only_caller && self.outbox.is_next_alone(Priority::Acquire)
    }

    /// Too low by the releases that are on their way.
    pub(super) fn claims_not_started(&self) -> usize {
        self.claims.len().saturating_sub(self.receipts.unfinished())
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
            self.shed_late_tries(id, server, now);
            if !self.claims.has_changed()
                && let Some((request, flight)) = self.choose_request(id, server, now)
            {
                self.lanes[id].send(flight, now);
                self.outbox.window(server).on_send(flight.load, now);
                self.review(now);
                return Some((id, request));
            }
        }
    }

    /// Refuses those that would give up before the answer, or the store would grant and release
    /// their keys for nobody. A backlog is also how an outage begins, so `fail_open` goes on.
    fn shed_late_tries(&mut self, id: LaneId, server: ServerId, now: Time) {
        let Some(reply_time) = self.outbox.reply_time_in_flood(server, now) else { return };
        // However slow the replies are, a call that has just come is sent.
        let answered = now + reply_time.min(self.settings.answer_timeout * 3 / 4);
        while let Some(first) = self.lanes[id].line().and_then(|line| line.unasked().next())
            && self.claims[first].wait().is_some_and(|wait| wait.give_up < answered)
            && !self.claims[first].terms().fail_open
        {
            self.refuse(first, overloaded().to_error(), now);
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
        let (request, load) = match is_query {
            true => self
                .compose_query(id, server, now)
                .map(|(request, bytes)| (request, Load::Bytes(bytes)))?,
            false if !tickets_are_due => return None,
            false => {
                let is_upkeep = self.needs_only_upkeep(&self.lanes[id], now);
                let request = self.compose(id, now);
                let cost = if let [Step::Stay(_)] = request.steps[..] { 1 } else { SETTLE_COST };
                (request, if is_upkeep { Load::Upkeep(cost) } else { Load::Bytes(0) })
            }
        };
        // A recount may find that every entry is as it should be.
        (!request.steps.is_empty()).then_some((request, Flight { server, is_query, load }))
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
            _ => self.enter_outbox(id, self.tickets_priority(id, now), now),
        }
        match self.lanes[id].queries().map_or(Time::NEVER, |queries| queries.due()) {
            at if at > now => self.lane_timers.fire_by(id, at),
            _ => self.enter_outbox(id, self.query_priority(id), now),
        }
    }

    fn tickets_priority(&self, id: LaneId, now: Time) -> Priority {
        let lane = &self.lanes[id];
        match lane.due().next().map(|oldest| &self.tickets[oldest]) {
            _ if self.needs_only_upkeep(lane, now) => Priority::Upkeep,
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
