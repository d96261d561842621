//! What the store's replies mean for a lane.

use std::time::Duration;

use super::admission::LAZY_WRITE;
use super::claim::Phase;
use super::ticket::{RELEASE_PERSISTENCE, Stage, Tenure, Trace, safe_until};
use super::{Core, Event, LaneId, Loss, Release, Standing, TicketId};
use crate::model::{Mode, Owner, Time};
use crate::store::{Answer, Fault, FaultKind, Reply, Request, Snapshot, Step, Token};

/// How often a queued ticket is kept alive. This is also the poll for what publishes nothing.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

/// Callers that arrive this close together count as simultaneous.
pub(super) const SAME_INSTANT: Duration = Duration::from_millis(1);

/// A lease that the store granted in answer to a request sent at `sent`.
pub(super) struct Lease {
    pub token: Token,
    pub sent: Time,
    pub length: Duration,
    pub horizon: Time,
    pub rivalled: bool,
    pub full: bool,
}

impl Core {
    pub fn on_reply(
        &mut self,
        lane: LaneId,
        request: &Request,
        result: Result<Reply, Fault>,
        now: Time,
    ) {
        // Whether a lease ran out for want of an answer must be judged before the answer counts.
        self.review_holders(lane, now);
        self.lanes[lane].in_flight = false;
        self.in_flight -= 1;
        match result {
            Ok(reply) => self.on_answers(lane, request, &reply, now),
            Err(fault) => self.on_fault(lane, request, fault, now),
        }
        for index in 0..self.lanes[lane].tickets.len() {
            self.take_early_offer(self.lanes[lane].tickets[index], now);
        }
        self.advance(lane, now);
    }

    fn on_answers(&mut self, lane: LaneId, request: &Request, reply: &Reply, now: Time) {
        let uncontended = Snapshot::default();
        let snapshot = reply.snapshot.as_deref().unwrap_or(&uncontended);
        let sent = self.lanes[lane].last_sent;
        let horizon = sent + SAME_INSTANT - snapshot.rival_wait.unwrap_or_default();
        let mut undecided = false;

        for (step, &answer) in request.steps.iter().zip(&reply.answers) {
            // An orphan has no ticket here.
            let Some(ticket) = step.ticket().and_then(|number| self.find_ticket(lane, number))
            else {
                continue;
            };
            match (step, answer) {
                (&Step::Acquire { lease, .. }, Answer::Granted(token)) => {
                    let rivalled = !snapshot.rival_wait.unwrap_or_default().is_zero();
                    let lease = Lease { token, sent, length: lease, horizon, rivalled, full: true };
                    undecided |= !self.accept(ticket, &lease, now);
                }
                (&Step::Acquire { waiters, .. }, Answer::Blocked) => {
                    self.on_blocked(ticket, waiters > 0, snapshot, now);
                }
                (&Step::Renew { lease, .. }, Answer::Done | Answer::Granted(_)) => {
                    self.on_renewed(ticket, lease, now);
                    let Some(tenure) = self.tickets[ticket].tenure_mut() else { continue };
                    if reply.snapshot.is_some() {
                        (tenure.horizon, tenure.rivalled) =
                            (horizon, !snapshot.rival_wait.unwrap_or_default().is_zero());
                    }
                    if let Answer::Granted(token) = answer {
                        (tenure.token, tenure.place) = (token, 0);
                    }
                }
                (&Step::Renew { .. }, Answer::Gone) => self.on_gone(ticket, now),
                (&Step::Release { .. }, Answer::Done | Answer::Gone) => {
                    // After a failure, this release may itself be why the ticket is gone.
                    let lost = answer == Answer::Gone && self.lanes[lane].trouble.is_none();
                    self.on_released(ticket, if lost { Release::Gone } else { Release::Done }, now);
                }
                _ => {
                    undecided = true;
                    self.on_unanswered(ticket, step, true, now);
                }
            }
        }

        self.lanes[lane].contended =
            snapshot.waiters > 0 || reply.answers.contains(&Answer::Blocked);
        undecided |= self.note_blocker(lane, reply, snapshot, now);
        if undecided {
            let reason = "Redis decided nothing in time: the key's slot is migrating, or replies take most of the ttl";
            self.note_trouble(lane, Fault::new(FaultKind::Passing, reason), now);
        } else {
            self.lanes[lane].trouble = None;
        }
        self.admit(lane, now);
        for id in self.lanes[lane].trying().collect::<Vec<_>>() {
            let claim = &self.claims[id];
            let answered = !undecided && matches!(claim.phase, Phase::Trying { asked: true, .. });
            if answered || self.is_blocked(lane, claim.terms.mode, false) {
                self.turn_away(id, now);
            }
        }
        let front = self.lanes[lane].waiting().next();
        if front.is_some_and(|id| self.is_blocked(lane, self.claims[id].terms.mode, true)) {
            self.shed_crowd(lane, now);
        }
    }

    /// Remembers who is in the way. True if it is a ticket of ours that should not exist.
    fn note_blocker(
        &mut self,
        lane: LaneId,
        reply: &Reply,
        snapshot: &Snapshot,
        now: Time,
    ) -> bool {
        let Some(holder) =
            snapshot.holders.first().filter(|_| reply.answers.contains(&Answer::Blocked))
        else {
            return false;
        };
        let ours = match holder.0.owner {
            Owner::Ticket { client, ticket } if client == self.settings.identity.client => {
                Some(ticket)
            }
            _ => None,
        };
        let orphan = ours.filter(|ticket| self.find_ticket(lane, *ticket).is_none());
        let Some(line) = &mut self.lanes[lane].line else { return false };
        line.blocker = Some(holder.clone());
        line.blocked_until = now + snapshot.last_expiry;
        if ours.is_some() {
            if holder.0.mode == Mode::Exclusive {
                line.blocked_until = Time::ZERO;
            }
            line.orphan = orphan;
        }
        line.orphan.is_some()
    }

    /// Starts a ticket's tenure. False if the grant is of no use, and so decides nothing.
    pub(super) fn accept(&mut self, id: TicketId, lease: &Lease, now: Time) -> bool {
        let ticket = &mut self.tickets[id];
        ticket.trace = ticket.trace.max(Trace::Possible);
        let Some(claim) = ticket.claim.map(|id| &self.claims[id]) else {
            // Its caller has gone, so the callers that shared its request must ask again.
            return self.lanes[ticket.lane].trying().next().is_none();
        };
        let length = lease.length.min(claim.terms.ttl);
        let valid_until = safe_until(lease.sent, length);
        if valid_until - now <= length / 3 {
            ticket.ask_again(now);
            return false;
        }
        let full = lease.full && lease.length >= claim.full_lease(now);
        ticket.due = if claim.needs_pledge() && !full { now } else { lease.sent + length / 3 };
        ticket.stage = Stage::Holding(Tenure {
            token: lease.token,
            place: 0,
            valid_until,
            confirmed: now,
            horizon: lease.horizon,
            rivalled: lease.rivalled,
            full,
            passed_on: false,
        });

        let (lane, mode) = (claim.lane, claim.terms.mode);
        if let Some(line) = self.lanes[lane].line.as_mut().filter(|_| mode == Mode::Exclusive) {
            (line.blocker, line.blocked_until) = (None, Time::ZERO);
        }
        // The store thinks that there is room and this service does not: ask who is out of date.
        if !self.fits_locally(lane, mode) {
            for &holder in &self.lanes[lane].holders {
                if let Some(ticket) = self.claims[holder].ticket {
                    self.tickets[ticket].due = now;
                }
            }
        }
        true
    }

    fn on_blocked(&mut self, id: TicketId, stays_queued: bool, snapshot: &Snapshot, now: Time) {
        let ticket = &mut self.tickets[id];
        let sent = self.lanes[ticket.lane].last_sent;
        if ticket.trace != Trace::Stray {
            ticket.trace = if stays_queued { Trace::Possible } else { Trace::None };
        }
        match (&ticket.stage, ticket.claim) {
            (&(Stage::Asking { early_offer } | Stage::Queued { early_offer, .. }), Some(claim))
                if stays_queued =>
            {
                let newly_queued = matches!(ticket.stage, Stage::Asking { .. });
                let expiry =
                    snapshot.next_expiry.map_or(Time::NEVER, |left| now + left + SAME_INSTANT);
                ticket.due = expiry.min(sent + HEARTBEAT);
                ticket.stage = Stage::Queued { basis: sent, floor: snapshot.floor, early_offer };
                if newly_queued
                    && self.reports_waiting
                    && self.lanes[self.claims[claim].lane].holders.is_empty()
                {
                    self.notify(claim, Event::Waiting);
                }
            }
            (_, Some(_)) => ticket.ask_again(now),
            (_, None) if ticket.trace != Trace::None => {}
            (_, None) => self.finish_release(id, Release::Done),
        }
    }

    fn on_renewed(&mut self, id: TicketId, lease: Duration, now: Time) {
        let ticket = &mut self.tickets[id];
        let sent = self.lanes[ticket.lane].last_sent;
        let Some(claim_id) = ticket.claim else { return };
        let claim = &self.claims[claim_id];
        let length = lease.min(claim.terms.ttl);
        let Some(tenure) = ticket.tenure_mut() else { return };
        tenure.valid_until = tenure.valid_until.max(safe_until(sent, length));
        tenure.confirmed = now;
        tenure.full |= lease >= claim.full_lease(now);
        // Some of this may have come about while the renewal was in flight.
        let unwritten =
            tenure.passed_on || !tenure.full && matches!(claim.phase, Phase::Started { .. });
        ticket.due = ticket.due.min(sent + length / 3).min(if unwritten {
            now + LAZY_WRITE
        } else {
            Time::NEVER
        });
        if claim.needs_pledge() {
            self.wake(claim_id);
        }
    }

    fn on_released(&mut self, id: TicketId, outcome: Release, now: Time) {
        let ticket = &mut self.tickets[id];
        let (Trace::Stray, Stage::Closing(closing)) = (ticket.trace, &mut ticket.stage) else {
            return self.finish_release(id, outcome);
        };
        closing.abandon_at = closing.abandon_at.min(now + RELEASE_PERSISTENCE);
        ticket.due = now + HEARTBEAT * 2;
        self.report_release(id, outcome);
    }

    fn on_gone(&mut self, id: TicketId, now: Time) {
        let ticket = &mut self.tickets[id];
        let Some(claim) = ticket.claim else { return };
        match self.claims[claim].phase {
            Phase::Started { .. } if self.claims[claim].standing == Standing::Degraded => {}
            Phase::Started { .. } => self.lose(claim, Loss::Removed),
            Phase::Offered => {
                // Nobody may inherit the ticket.
                self.claims[claim].standing = Standing::Lost(Loss::Removed);
                self.end(claim, Phase::Skipped, now);
            }
            _ => ticket.ask_again(now),
        }
    }
}
