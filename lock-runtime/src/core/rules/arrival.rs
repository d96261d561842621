//! A new claim: every reason to refuse it at once, and then its place in a line.

use std::sync::Arc;

use crate::core::records::{Claim, Lane, LaneKey, Wait};
use crate::core::{ClaimId, Core, Event, Standing};
use crate::model::{BusyReason, LockError, Mode, Terms, Time};
use crate::store::{Contact, LaneId};

pub struct Wish<'a> {
    pub key: &'a Arc<str>,
    /// The running claim that it re-enters.
    pub outer: Option<ClaimId>,
    pub terms: &'a Terms,
    pub wait: Wait,
    /// Until when a holder that the caller has already seen may have its lease.
    pub taken_until: Time,
}

impl Core {
    /// Makes a claim. Its caller must poll it at once, which sets its timer, and
    /// [`close`](Self::close) it whatever becomes of it.
    pub(in crate::core) fn new_claim(
        &mut self,
        wish: Wish<'_>,
        now: Time,
    ) -> Result<ClaimId, LockError> {
        let mode = match wish.outer {
            Some(outer) => self.reentry_mode(outer, wish.key, wish.terms, now)?,
            None => wish.terms.mode,
        };
        let lane = self.lane_for(LaneKey { name: wish.key.clone(), within: wish.outer });

        let waits = wish.terms.may_wait(wish.wait.deadline, now);
        let blocked = self.is_blocked(lane, mode, waits);
        if let Some(error) = self.refusal(&wish, lane, mode, blocked, now) {
            self.review(lane, now);
            return Err(error);
        }

        self.last_serial.0 += 1;
        let mut wait = wish.wait;
        if !waits {
            wait.give_up = wait.give_up.min(now + self.settings.grace);
        }
        let claim = Claim::new(lane, self.last_serial, wish.terms.clone(), mode, wish.outer, wait);
        let id = self.claims.insert(claim);
        let joined = &mut self.lanes[lane];
        joined.line_mut().join(id, &self.claims[id]);
        joined.line_mut().note_taken_until(wish.taken_until);
        if mode != Mode::Exclusive {
            joined.note_group();
        }
        if !waits || wish.terms.fail_open {
            joined.cut_backoff();
        }
        if blocked && self.reports_waiting {
            self.notify(id, Event::Waiting);
        }
        // A release that lingers goes with the newcomer's request.
        if let Some((_, ticket)) = self.lanes[lane].last_ticket()
            && self.tickets[ticket].claim().is_none()
        {
            self.tickets[ticket].release_at(now);
            self.plan_ticket(ticket, now);
        }
        self.review(lane, now);
        Ok(id)
    }

    /// A key's lane, which is made if it has none.
    pub(super) fn lane_for(&mut self, key: LaneKey) -> LaneId {
        let new_lane = |key: &LaneKey| self.lanes.insert(Lane::new(key.clone()));
        *self.lane_of.entry(key).or_insert_with_key(new_lane)
    }

    fn refusal(
        &self,
        wish: &Wish<'_>,
        lane: LaneId,
        mode: Mode,
        blocked: bool,
        now: Time,
    ) -> Option<LockError> {
        let Wish { terms, wait, .. } = wish;
        // Until the store answers, the front of the line may yet turn out to be holders.
        let undecided = if blocked { 0 } else { mode.capacity() };
        let crowded =
            self.lanes[lane].waiters() >= undecided.saturating_add(terms.max_waiters as usize);
        if wait.deadline > now && crowded {
            Some(self.busy(lane, BusyReason::TooManyWaiters, now))
        } else if blocked && !terms.may_wait(wait.deadline, now) {
            Some(self.busy(lane, BusyReason::Held, now))
        } else if !blocked && wish.outer.is_none() && self.is_overloaded(wish, now) {
            Some(overloaded())
        } else {
            None
        }
    }

    /// Whether the claim's request could not be sent, and its caller be woken, in time.
    fn is_overloaded(&self, wish: &Wish<'_>, now: Time) -> bool {
        let (server, grace) = (self.servers.server_of(wish.key), self.settings.grace);
        let delay = self.outbox.wait(server, now) + self.pickups.lag(now);
        delay + grace / 3 > grace.max(wish.wait.give_up - now)
            // A backlog is also how an outage begins.
            && !(wish.terms.fail_open && self.servers.contact(server) != Contact::Answering)
    }

    /// The mode in which a claim inside `outer` takes turns with its siblings.
    pub(super) fn reentry_mode(
        &mut self,
        outer: ClaimId,
        key: &str,
        terms: &Terms,
        now: Time,
    ) -> Result<Mode, LockError> {
        match self.standing(outer, now) {
            Standing::Lost(loss) => return Err(loss.to_error(key)),
            Standing::Degraded if !terms.fail_open => {
                let reason =
                    "the enclosing call runs without its lock, and this one is not fail_open";
                return Err(LockError::unavailable(reason));
            }
            Standing::Held | Standing::Degraded => {}
        }
        match self.claims[outer].terms().mode {
            held if !held.covers(terms.mode) => {
                Err(LockError::WouldDeadlock { key: key.to_owned() })
            }
            // The siblings have one permit between them.
            Mode::Permits(_) => Ok(Mode::Exclusive),
            _ => Ok(terms.mode),
        }
    }
}

pub(super) fn overloaded() -> LockError {
    LockError::unavailable("overloaded: calls are coming faster than they can be served")
}
