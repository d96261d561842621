//! What the store's replies and failures mean for a lane.

use std::time::Duration;

use super::tickets::LAZY_WRITE;
use crate::core::records::{Grant, QueueView, TicketId};
use crate::core::{ClaimId, Core, Event, ReleaseOutcome};
use crate::model::{LockError, Mode, Owner, Purpose, Time};
use crate::store::{
    Answer, Fault, FaultKind, LaneId, Reply, Request, ReservationStep, Snapshot, Step, Token,
};

/// Callers that arrive this close together count as simultaneous, as docs/guarantees.md says.
pub(super) const SAME_INSTANT: Duration = Duration::from_millis(1);

/// Between two attempts at a request that fails. A call's default `io_timeout` has room for two.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How many of a lane's holders are looked at where any would do: as many as one request renews.
const SAMPLE: usize = super::request::STEPS;

impl Core {
    pub fn on_reply(
        &mut self,
        lane: LaneId,
        request: &Request,
        result: Result<Reply, Fault>,
        now: Time,
    ) {
        // Whether a lease ran out for want of an answer must be judged before the answer counts.
        self.each_step(lane, request, |core, ticket, _| core.check_deadline(ticket, now));
        let flight = self.lanes[lane].receive();
        let window = self.outbox.window(flight.server);
        window.remove(flight.bytes);
        if result.is_ok() {
            window.on_answer(self.lanes[lane].last_sent(), now);
        }
        match (result, flight.is_query) {
            (Ok(reply), true) => self.on_query_answers(lane, &request.steps, &reply.answers, now),
            (Err(fault), true) => self.on_query_fault(lane, &fault, now),
            (Ok(reply), false) => self.on_answers(lane, request, &reply, now),
            (Err(fault), false) => self.on_fault(lane, request, fault, now),
        }
        while let Some(ticket) = self.lanes[lane].take_offered() {
            self.take_offer(ticket, now);
        }
    }

    /// Visits the tickets of a request that still exist, with the index of each one's step.
    fn each_step(
        &mut self,
        lane: LaneId,
        request: &Request,
        mut visit: impl FnMut(&mut Self, TicketId, usize),
    ) {
        for (index, step) in request.steps.iter().enumerate() {
            if let Some(ticket) = step.ticket().and_then(|number| self.lanes[lane].ticket(number)) {
                self.tickets.mark(ticket);
                visit(self, ticket, index);
            }
        }
    }

    fn on_answers(&mut self, lane: LaneId, request: &Request, reply: &Reply, now: Time) {
        let (snapshot, mut decided) = (reply.snapshot.as_deref(), true);
        self.each_step(lane, request, |core, ticket, index| {
            decided &=
                core.on_answer(ticket, &request.steps[index], &reply.answers[index], reply, now);
        });
        let blocked = reply.answers.contains(&Answer::Blocked);
        if !matches!(request.steps[..], [Step::Stay(_)]) {
            let (waiters, rivals) = snapshot.map_or((0, 0), |key| {
                let asking = self.asking(&self.lanes[lane]);
                let ours = asking.filter_map(|id| self.tickets[id].queued_callers()).sum();
                (key.waiters, key.waiters.saturating_sub(ours))
            });
            let grace = snapshot.filter(|_| reply.answers.contains(&Answer::Grace));
            let known = self.lanes[lane].queue().unwrap_or_default().grace_ends;
            let grace_ends = grace.and_then(|key| key.next_expiry).map_or(known, |left| now + left);
            let is_contended = blocked || waiters > 0;
            self.lanes[lane].note_queue(QueueView { is_contended, rivals, grace_ends });
        }
        if let Some(snapshot) = snapshot.filter(|_| blocked) {
            decided &= self.note_blocker(lane, snapshot, now);
        }
        if decided {
            self.lanes[lane].forget_failure();
        } else {
            let reason = "nothing was decided in time: the key is moving to another server, or replies take most of the ttl";
            self.back_off(lane, Fault::new(FaultKind::Transient, reason), now);
        }
        self.admit(lane, now);

        let Some(line) = self.lanes[lane].line().filter(|line| !line.is_empty()) else { return };
        let hopeless = |id: &_| self.is_blocked(&self.claims[*id], false);
        for id in line.asked().chain(line.unasked().take_while(hopeless)).collect::<Vec<_>>() {
            self.turn_away(id, now);
        }
        let first = self.lanes[lane].waiting().next();
        if first.is_some_and(|id| self.is_blocked(&self.claims[id], true)) {
            self.shed_surplus(lane, now);
        }
    }

    /// False if the answer decides nothing for the callers that only try.
    fn on_answer(
        &mut self,
        id: TicketId,
        step: &Step,
        answer: &Answer,
        reply: &Reply,
        now: Time,
    ) -> bool {
        let (lane, snapshot) = (self.tickets[id].lane(), reply.snapshot.as_deref());
        let sent = self.lanes[lane].last_sent();
        // A store leaves the snapshot out only when nobody waits.
        let rival_wait = snapshot.map_or(Some(Duration::ZERO), |key| key.rival_wait);
        let cutoff = rival_wait.map(|waited| (sent + SAME_INSTANT - waited, !waited.is_zero()));
        let taken_until = now + snapshot.map_or(Duration::ZERO, |key| key.last_expiry);
        let grant = |length| Grant { sent, length, cutoff, taken_until, floor: reply.floor };
        use ReservationStep::{Resume, Revoke};
        match (step, answer, snapshot) {
            (
                &Step::Acquire { lease: length, .. }
                | &Step::Reservation(Resume { lease: length, .. }),
                &Answer::Granted(token),
                _,
            ) => {
                let Some(claim) = self.tickets[id].claim() else {
                    self.accept(id, token, &grant(length), now);
                    // Its caller has gone, so the callers that shared its request must ask again.
                    return self.lanes[lane]
                        .line()
                        .is_none_or(|line| line.asked().next().is_none());
                };
                let accepted = self.accept(id, token, &grant(length), now);
                if accepted {
                    self.tickets[id].on_written(length, &self.claims[claim], now);
                }
                return accepted;
            }
            (&Step::Acquire { waiters, .. }, Answer::Blocked, Some(snapshot)) => {
                self.on_blocked(id, waiters, snapshot, now);
            }
            (Step::Acquire { .. } | Step::Reservation(Resume { .. }), Answer::Grace, Some(key)) => {
                let callers = if let Step::Acquire { waiters, .. } = *step { waiters } else { 0 };
                self.tickets[id].on_grace(callers, sent, key, now);
                self.finish_if_unknown(id);
            }
            (Step::Stay(_), ..) if self.tickets[id].queued_callers().is_none() => {}
            (Step::Stay(_), _, None) => self.tickets[id].send_by(now),
            (Step::Stay(_), _, Some(snapshot)) => {
                self.tickets[id].on_stayed(sent, snapshot, now);
            }
            (Step::Reservation(Resume { .. }), Answer::Blocked | Answer::Gone, Some(snapshot)) => {
                let claim = self.tickets[id].claim();
                self.on_blocked(id, 0, snapshot, now);
                if let Some(claim) = claim.filter(|_| *answer == Answer::Gone) {
                    let error = LockError::no_reservation(&self.lanes[lane].key().name);
                    self.refuse(claim, error, now);
                }
            }
            (Step::Reservation(reservation), &Answer::Stamp(stamp), _) => {
                self.tickets[id].on_stamp(reservation, stamp);
                self.on_unanswered(id, step, false, now);
                return false;
            }
            (&Step::Renew { lease: length, .. }, Answer::Done | Answer::Granted(_), _) => {
                let token = if let Answer::Granted(token) = *answer { Some(token) } else { None };
                self.on_renewed(id, token, &grant(length), now);
            }
            (Step::Renew { .. }, Answer::Gone, _) => self.on_gone(id, now),
            (
                Step::Release { .. } | Step::Reservation(_),
                Answer::Done | Answer::Gone | Answer::Blocked,
                _,
            ) => {
                // After a failure, a release may itself be why the ticket is gone.
                let is_own_doing =
                    matches!(step, Step::Release { .. } | Step::Reservation(Revoke { .. }))
                        && self.lanes[lane].last_failure().is_some();
                // A lease that ends after its body has ended is no loss.
                let is_late =
                    matches!(step, Step::Release { .. }) && self.tickets[id].is_released_late(now);
                let lost = *answer == Answer::Gone && !is_own_doing && !is_late;
                let outcome = if lost { ReleaseOutcome::Gone } else { ReleaseOutcome::Done };
                self.report_release(id, outcome);
                if self.tickets[id].on_released(now) {
                    self.finish_ticket(id, outcome);
                }
            }
            // The store has put it off. Every step is named, so that a new one has to be judged here.
            (
                Step::Acquire { .. }
                | Step::Renew { .. }
                | Step::Release { .. }
                | Step::Reservation(_)
                | Step::Evict(_)
                | Step::Look(_)
                | Step::Check
                | Step::Value(_),
                ..,
            ) => {
                self.on_unanswered(id, step, true, now);
                return false;
            }
        }
        true
    }

    /// False if the grant is of no use.
    pub(super) fn accept(&mut self, id: TicketId, token: Token, grant: &Grant, now: Time) -> bool {
        let claim_id = self.tickets[id].claim();
        let claim = claim_id.map(|id| &self.claims[id]);
        let accepted = self.tickets[id].on_granted(token, grant, claim, now);
        let Some((claim_id, claim)) = claim_id.zip(claim).filter(|_| accepted) else {
            return false;
        };
        let lane = &mut self.lanes[claim.lane()];
        lane.line_mut().mark_granted(claim.serial(), claim_id);
        if claim.mode() == Mode::Exclusive {
            lane.line_mut().note_blocker(None, Time::ZERO);
        }
        // The grant may be one of those that the store has forgotten.
        if grant.sent <= self.forgot_at {
            self.tickets[id].reconfirm(now);
        }
        // The store thinks that there is room and this service does not: ask who is out of date.
        if !lane.admitted.has_room(claim.mode()) {
            for holder in lane.admitted.live().collect::<Vec<_>>() {
                self.send_by(holder, now);
            }
        }
        true
    }

    fn on_blocked(&mut self, id: TicketId, callers: usize, snapshot: &Snapshot, now: Time) {
        let ticket = &mut self.tickets[id];
        let lane = &self.lanes[ticket.lane()];
        let newly_queued = callers > 0 && ticket.queued_callers().is_none();
        ticket.on_blocked(callers, lane.last_sent(), snapshot, now);
        let is_news = newly_queued && self.reports_waiting && lane.admitted.len() == 0;
        if let Some(claim) = ticket.claim().filter(|_| is_news) {
            self.notify(claim, Event::Waiting);
        }
        self.finish_if_unknown(id);
    }

    /// A closing ticket that the store has no record of needs no release.
    fn finish_if_unknown(&mut self, id: TicketId) {
        if self.tickets[id].claim().is_none() && !self.tickets[id].may_be_in_store() {
            self.finish_ticket(id, ReleaseOutcome::Done);
        }
    }

    /// Remembers who is in the way. False if it is a ticket of ours that should not exist.
    fn note_blocker(&mut self, lane: LaneId, snapshot: &Snapshot, now: Time) -> bool {
        let lane = &mut self.lanes[lane];
        let Some(holder) = snapshot.blocker.as_ref().filter(|_| lane.line().is_some()) else {
            return true;
        };
        let ours = match holder.0.owner {
            Owner::Ticket { client, ticket } if client == self.settings.identity.client => {
                Some(ticket)
            }
            _ => None,
        };
        // This service's own holders are accounted for as they come and go.
        let only_ours = ours.is_some() && holder.0.mode == Mode::Exclusive;
        let taken_until = if only_ours { Time::ZERO } else { now + snapshot.last_expiry };
        let earlier = lane.line_mut().blocker().map(|earlier| &earlier.0.owner);
        if earlier.is_some_and(|earlier| *earlier != holder.0.owner) && lane.queries().is_some() {
            lane.queries_mut().look_again();
        }
        lane.line_mut().note_blocker(Some(holder.clone()), taken_until);
        let unknown_ticket = ours.filter(|ticket| lane.ticket(*ticket).is_none());
        unknown_ticket.inspect(|ticket| lane.line_mut().note_unknown_ticket(*ticket)).is_none()
    }

    fn on_renewed(&mut self, id: TicketId, token: Option<Token>, grant: &Grant, now: Time) {
        let ticket = &mut self.tickets[id];
        let Some(claim) = ticket.claim().map(|id| &mut self.claims[id]) else { return };
        if ticket.holding().is_none() {
            return;
        }
        ticket.on_renewed(token, grant, claim, now);
        // It may have started while a short renewal was in flight.
        if claim.run().is_some() && ticket.holding().is_some_and(|held| !held.is_full()) {
            ticket.send_by(now + LAZY_WRITE);
        }
        if claim.needs_full_lease() {
            self.effects.wake(claim.waker.take());
        }
    }

    fn on_fault(&mut self, lane: LaneId, request: &Request, fault: Fault, now: Time) {
        self.each_step(lane, request, |core, ticket, index| {
            core.on_unanswered(ticket, &request.steps[index], fault.may_have_arrived, now);
        });
        self.back_off(lane, fault.clone(), now);
        if fault.kind == FaultKind::Transient {
            return;
        }
        self.admit(lane, now);
        if let Some(line) = self.lanes[lane].line() {
            // An outage may end before a waiter's deadline. A wrong password will not, and a
            // cache does not wait for either.
            let is_cache = |id: &ClaimId| self.claims[*id].terms().purpose == Purpose::Cache;
            let waiters = line.waiting().take_while(|id| fault.is_refusal() || is_cache(id));
            let (tries, waiters): (Vec<_>, Vec<_>) = (line.unasked().collect(), waiters.collect());
            tries.into_iter().for_each(|id| self.turn_away(id, now));
            waiters.into_iter().for_each(|id| self.refuse(id, fault.to_error(), now));
            self.shed_surplus(lane, now);
        }
        let due = self.lanes[lane].tickets().filter(|id| self.tickets[*id].due() <= now);
        for ticket in due.collect::<Vec<_>>() {
            self.report_release(ticket, ReleaseOutcome::Unconfirmed);
        }
    }

    fn on_unanswered(&mut self, id: TicketId, step: &Step, may_have_arrived: bool, now: Time) {
        self.tickets[id].on_unanswered(step, may_have_arrived, now);
        self.finish_if_unknown(id);
    }

    fn back_off(&mut self, lane: LaneId, fault: Fault, now: Time) {
        let longest = self.longest_pause(lane);
        self.lanes[lane].fail(fault, longest, now);
    }

    /// Between two attempts, so that a lease has several.
    pub(super) fn longest_pause(&self, lane: LaneId) -> Duration {
        let leases =
            self.lanes[lane].admitted.live().take(SAMPLE).map(|id| self.claims[id].terms().ttl);
        leases.map(|ttl| ttl / 8).fold(LONGEST_PAUSE, Duration::min)
    }
}
