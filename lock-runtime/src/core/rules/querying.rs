//! A query, from its arrival to its answer.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::overload::overloaded;
use super::request::STEPS;
use crate::core::records::{Priority, Query, Retry, SMALL_BYTES};
use crate::core::{ClaimId, Core, QueryId, Standing};
use crate::model::{LockError, Purpose, Stamp, Time};
use crate::store::{Answer, Fault, LARGEST_VALUE, LaneId, Request, ServerId, Step, ValueStep};

/// A read of the key's value. How much it may bring is decided when it is sent.
pub const RECALL: Step = Step::Value(ValueStep::Recall { most_bytes: 0 });

/// What a look is taken to bring: some eighty lines.
const PAGE_BYTES: usize = 8 * 1024;

impl Core {
    /// Opens a query that is answered within `answer_timeout`, for its caller to poll and then drop.
    pub fn ask(&mut self, key: &Arc<str>, step: Step, now: Time) -> QueryId {
        let retry = Retry::ForCaller { deadline: now, fail_open: false };
        self.open_query(key, step, retry, now + self.settings.answer_timeout, now)
    }

    /// Asks whether a hold is still this service's. If not, it is lost when the answer comes.
    pub fn verify(
        &mut self,
        key: &Arc<str>,
        claim: ClaimId,
        now: Time,
    ) -> Result<QueryId, LockError> {
        // A renewal never shortens a lease, so the shortest one is a pure question.
        let (ticket, lease) = (self.held_ticket(claim, key, now)?, Duration::from_millis(1));
        Ok(self.ask(key, Step::Renew { ticket, lease, desc: None }, now))
    }

    /// Stores a value under a hold, which is not released until that is done, whatever becomes of
    /// the caller. `None` if the hold is lost or degraded.
    pub fn remember(
        &mut self,
        key: &Arc<str>,
        claim: ClaimId,
        (stamp, span, value): (Stamp, Duration, Arc<[u8]>),
        now: Time,
    ) -> Option<QueryId> {
        let ticket = self.held_ticket(claim, key, now).ok()?;
        self.add_guard(claim);
        let step = Step::Value(ValueStep::Remember { ticket, stamp, span, value });
        let is_cache = self.claims[claim].terms().purpose == Purpose::Cache;
        let retry = Retry::WhileHeld { claim, abandon_at: Time::NEVER, is_cache };
        Some(self.open_query(key, step, retry, now + self.settings.answer_timeout, now))
    }

    pub(in crate::core) fn open_query(
        &mut self,
        key: &Arc<str>,
        step: Step,
        retry: Retry,
        give_up: Time,
        now: Time,
    ) -> QueryId {
        let (lane, serial) = (self.lane_for(key, None), self.next_serial());
        let id = self.queries.insert(Query::new(lane, serial, step, retry, give_up));
        self.lanes[lane].queries_mut().add(id, &self.queries[id], now);
        if let Retry::ForCaller { fail_open, .. } = retry
            && !self.serves_a_hold(id)
            && self.is_overloaded(lane, give_up, fail_open, now)
        {
            self.end_query(id, Err(overloaded()), now);
        }
        id
    }

    pub fn poll_query(
        &mut self,
        id: QueryId,
        now: Time,
        waker: &Waker,
    ) -> Poll<Result<Answer, Fault>> {
        // The timers may be behind, and a caller that is late gets its answer now.
        self.on_query_timer(id, now);
        self.queries[id].poll(waker, &mut self.effects)
    }

    /// Its caller has its answer, or has gone.
    pub fn drop_query(&mut self, id: QueryId, now: Time) {
        self.effects.retire(self.queries[id].leave());
        if self.queries[id].is_open() && self.kept_claim(id).is_none() {
            self.close_query(id, now);
        }
    }

    pub(in crate::core) fn on_query_timer(&mut self, id: QueryId, now: Time) {
        self.queries.mark(id);
        let lane = self.queries[id].lane();
        if self.queries[id].deadline() > now {
            return;
        }
        let failure = self.lanes[lane].queries().and_then(|queries| queries.retries.last_failure());
        let (fault, until) =
            (self.why_unanswered(lane, failure), self.worth_waiting_until(lane, failure));
        match self.queries[id].retry() {
            Retry::ForCache { give_up } if until.min(give_up) > now => {
                self.queries[id].wait_until(until.min(give_up));
            }
            Retry::WhileHeld { .. } if until > now => self.queries[id].wait_until(until),
            Retry::WhileHeld { .. } => self.queries[id].tell(Err(fault), &mut self.effects),
            Retry::ForCaller { .. } | Retry::ForCache { .. } | Retry::UntilValue { .. } => {
                self.end_query(id, Err(fault), now);
            }
        }
    }

    fn kept_claim(&self, id: QueryId) -> Option<ClaimId> {
        if let Retry::WhileHeld { claim, .. } = self.queries[id].retry() {
            Some(claim)
        } else {
            None
        }
    }

    /// Work that has begun goes before work that has not.
    fn serves_a_hold(&self, id: QueryId) -> bool {
        let query = &self.queries[id];
        let is_under_offer = || self.lanes[query.lane()].admitted.live().next().is_some();
        query.step().ticket().is_some() || *query.step() == RECALL && is_under_offer()
    }

    fn end_query(&mut self, id: QueryId, result: Result<Answer, Fault>, now: Time) {
        self.queries[id].tell(result, &mut self.effects);
        self.close_query(id, now);
    }

    fn close_query(&mut self, id: QueryId, now: Time) {
        self.queries[id].close();
        self.lanes[self.queries[id].lane()].queries_mut().remove(&self.queries[id]);
        if let Some(claim) = self.kept_claim(id) {
            self.close_unawaited(claim, now);
        }
    }

    /// The lane's next query, and the bytes that it is known to move if they are many.
    fn next_query(&self, lane: LaneId) -> Option<(QueryId, usize)> {
        let queries = self.lanes[lane].queries()?;
        let bytes = match self.queries[queries.first()?].step() {
            Step::Value(ValueStep::Recall { .. }) => queries.value_bytes,
            Step::Value(ValueStep::Remember { value, .. }) => value.len(),
            Step::Look(_) => PAGE_BYTES,
            _ => 0,
        };
        Some((queries.first()?, if bytes > SMALL_BYTES { bytes } else { 0 }))
    }

    pub(super) fn query_priority(&self, lane: LaneId) -> Priority {
        match self.next_query(lane) {
            Some((_, 1..)) => Priority::Large,
            Some((id, _)) if self.serves_a_hold(id) => Priority::Release,
            _ => Priority::Acquire,
        }
    }

    pub(super) fn can_send_query(&mut self, lane: LaneId, server: ServerId, now: Time) -> bool {
        self.lanes[lane].queries().is_some_and(|queries| queries.due() <= now)
            && (self.query_priority(lane) != Priority::Large
                || self.outbox.window(server).has_room_for_large())
    }

    /// A store that has forgotten a cache's hold could not mark it for a `forget` meanwhile. The
    /// stamp was read under the offer, which may be before the body started.
    fn may_store_under(&mut self, id: ClaimId, now: Time) -> bool {
        let claim = &self.claims[id];
        let may_be_outdated = claim.terms().purpose == Purpose::Cache
            && claim.run().is_some_and(|run| run.offered <= self.forgot_at);
        !may_be_outdated && self.standing(id, now) == Standing::Held
    }

    /// The request, and what it takes of the window's bytes. `None` if its hold has ended.
    pub(super) fn compose_query(
        &mut self,
        lane: LaneId,
        server: ServerId,
        now: Time,
    ) -> Option<(Request, usize)> {
        let (id, mut bytes) = self.next_query(lane)?;
        if self.kept_claim(id).is_some_and(|claim| !self.may_store_under(claim, now)) {
            self.end_query(id, Ok(Answer::Gone), now);
            return None;
        }
        let (first, lane) = (&self.queries[id], &mut self.lanes[lane]);
        let most = if first.verifies() { STEPS } else { usize::MAX };
        lane.queries_mut().send(|other| first.can_share_with(&self.queries[other]), most, now);
        if first.verifies() {
            let steps =
                lane.queries_mut().sent().map(|id| self.queries[id].step().clone()).collect();
            return Some((
                Request { key: lane.key().name.clone(), steps, contended: true, holds: Vec::new() },
                0,
            ));
        }
        let mut step = first.step().clone();
        if let Step::Value(ValueStep::Recall { most_bytes }) = &mut step {
            // While there is room, a value of any size takes one round trip.
            if bytes == 0 && self.outbox.has_bytes_to_spare(server) {
                bytes = LARGEST_VALUE;
            }
            *most_bytes = bytes.max(SMALL_BYTES);
        }
        Some((Request::single(lane.key().name.clone(), step), bytes))
    }

    pub(super) fn on_query_answers(
        &mut self,
        lane: LaneId,
        steps: &[Step],
        answers: &[Answer],
        now: Time,
    ) {
        for pair in steps.iter().zip(answers) {
            if let (Step::Renew { ticket, .. }, Answer::Gone) = pair
                && let Some(ticket) = self.lanes[lane].ticket(*ticket)
            {
                self.on_gone(ticket, now);
            }
        }
        let queries = self.lanes[lane].queries_mut();
        queries.retries.clear();
        let mut served = queries.receive(false);
        match &answers[0] {
            Answer::Value(value) => {
                served.extend(queries.served_listeners());
                queries.expect_value(value.len());
            }
            Answer::Larger(bytes) => queries.expect_value(*bytes),
            Answer::NoValue(_) => queries.value_bytes = 0,
            Answer::Done | Answer::MoreAfter(_) => {
                if let Step::Value(ValueStep::Remember { value, .. }) = &steps[0] {
                    queries.expect_value(value.len());
                }
            }
            _ => {}
        }
        for id in served {
            let ticket = self.queries[id].step().ticket();
            let answer =
                &answers[steps.iter().position(|step| step.ticket() == ticket).unwrap_or(0)];
            if let Some(answer) = self.queries[id].on_answer(answer) {
                self.end_query(id, Ok(answer), now);
            }
        }
    }

    pub(super) fn on_query_fault(&mut self, lane: LaneId, fault: &Fault, now: Time) {
        let (longest, key) = (self.longest_pause(lane), self.lanes[lane].key().name.clone());
        let queries = self.lanes[lane].queries_mut();
        queries.retries.fail(fault.clone(), longest, &key, now);
        let mut served = queries.receive(true);
        served.extend(queries.served_listeners());
        for id in served {
            // Renewals may work where the query never will, and the key must not be kept for ever.
            let ttl = self.kept_claim(id).map(|claim| self.claims[claim].terms().ttl);
            if !self.queries[id].on_fault(fault, now + ttl.unwrap_or_default(), now) {
                self.end_query(id, Err(fault.clone()), now);
            }
        }
    }
}
