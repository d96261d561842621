//! A claim from its arrival until it is started or refused.

use std::sync::Arc;
use std::task::Waker;

use slotmap::Key;

use super::claim::{Attention, Claim, Phase, Wait};
use super::lane::{Lane, LaneKey};
use super::{ClaimId, Core, Event, LaneId, Standing};
use crate::model::{BusyReason, LockError, Mode, Terms, Time};

pub(super) struct Wish<'a> {
    pub key: &'a Arc<str>,
    pub outer: Option<ClaimId>,
    pub terms: &'a Terms,
    pub deadline: Time,
    pub give_up: Time,
    /// Until when a holder that the caller has already seen may have its lease.
    pub blocked_until: Time,
    pub firm: bool,
    pub nested: bool,
}

pub(super) enum Progress {
    Pending,
    Offered,
    Skipped,
    Refused(LockError),
}

impl Core {
    /// Makes a claim, which its caller must [`close`](Self::close) whatever becomes of it.
    pub(super) fn open(&mut self, wish: &Wish<'_>, now: Time) -> Result<ClaimId, LockError> {
        if self.draining.is_some() && !wish.nested {
            return Err(LockError::ShutDown);
        }
        let mut mode = wish.terms.mode;
        if let Some(outer) = wish.outer {
            mode = self.reentry_mode(outer, wish.key, wish.terms, now)?;
        }
        let key = LaneKey { name: wish.key.clone(), within: wish.outer };
        let lanes = &mut self.lanes;
        let new_lane = |key: &LaneKey| lanes.insert(Lane::new(key.clone()));
        let lane = *self.lane_of.entry(key).or_insert_with_key(new_lane);

        let limit = wish.terms.max_waiters as usize;
        let waits = wish.deadline > now && limit > 0;
        let waiters = self.lanes[lane].waiters();
        let blocked = self.is_blocked(lane, mode, waits);
        // Until the store answers, the front of the line may yet turn out to be holders.
        let undecided = if blocked { 0 } else { mode.capacity() };
        if wish.deadline > now && waiters >= limit.saturating_add(undecided) {
            return Err(self.busy(lane, BusyReason::TooManyWaiters, now));
        }
        if blocked && !waits {
            return Err(self.busy(lane, BusyReason::Held, now));
        }

        if let Some(outer) = wish.outer {
            self.keep(outer);
        }
        let number = self.next_serial();
        let id = self.claims.insert(Claim {
            lane,
            terms: Terms { mode, ..wish.terms.clone() },
            phase: if waits {
                Phase::Waiting(number)
            } else {
                Phase::Trying { number, asked: false }
            },
            strength: wish.terms.mode,
            standing: Standing::Held,
            ticket: None,
            outer: wish.outer,
            fence: 0,
            nested: wish.nested,
            wait: Some(Box::new(Wait {
                arrived: now,
                deadline: wish.deadline,
                give_up: if waits {
                    wish.give_up
                } else {
                    wish.give_up.min(now + self.settings.grace)
                },
                firm: wish.firm,
                attention: Attention::Polled(now),
                degraded: Time::NEVER,
                waker: None,
            })),
            timer: Time::NEVER,
        });
        self.lanes[lane].grouped |= mode != Mode::Exclusive;
        let line =
            self.lanes[lane].line.get_or_insert_with(|| self.spare_lines.pop().unwrap_or_default());
        line.fail_open += usize::from(wish.terms.fail_open);
        line.blocked_until = line.blocked_until.max(wish.blocked_until);
        if waits {
            line.waiting.insert(number, id);
            line.crowded |= waiters >= limit;
        } else {
            line.trying.insert(number, id);
            line.unasked = true;
            self.lanes[lane].cut_backoff();
        }
        if blocked && self.reports_waiting {
            self.notify(id, Event::Waiting);
        }
        self.arm(id);
        self.advance(lane, now);
        // No answer from the store is coming for a nested call.
        if wish.outer.is_some() && !waits && self.claims[id].is_pending() {
            self.turn_away(id, now);
            self.advance(lane, now);
        }
        Ok(id)
    }

    /// Notes that the caller is alive, and says how its claim stands.
    pub(super) fn poll_claim(&mut self, id: ClaimId, now: Time, waker: &Waker) -> Progress {
        if matches!(self.claims[id].phase, Phase::Offered) {
            self.recheck_offer(id, now);
        }
        let unpledged = self.awaits_pledge(id);
        let claim = &mut self.claims[id];
        let progress = match &claim.phase {
            Phase::Refused(error) => return Progress::Refused((**error).clone()),
            Phase::Skipped => return Progress::Skipped,
            Phase::Offered if !unpledged => Progress::Offered,
            _ => Progress::Pending,
        };
        if let Some(wait) = &mut claim.wait {
            wait.attention = Attention::Polled(now);
            let starts_now = wait.firm
                && matches!(progress, Progress::Offered)
                && claim.terms.min_hold.is_zero();
            if !starts_now && !wait.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
                self.effects.retired.extend(wait.waker.replace(waker.clone()));
            }
        }
        self.arm(id);
        progress
    }

    /// Withdraws an offer if what it rests on has gone, without waiting for a timer to say so.
    fn recheck_offer(&mut self, id: ClaimId, now: Time) {
        let Claim { lane, outer, ref terms, .. } = self.claims[id];
        if let Some(outer) = outer {
            let (key, fail_open) = (self.lanes[lane].key.name.clone(), terms.fail_open);
            if let Err(error) = self.check_reentry(outer, &key, fail_open, now) {
                self.refuse(id, error, now);
                self.advance(lane, now);
            }
        } else if self.tenure_of(id).is_some_and(|tenure| tenure.valid_until <= now) {
            self.advance(lane, now);
        }
    }

    /// Whether a claim was offered for an outage that may have ended since.
    pub(super) fn has_stale_offer(&self, id: ClaimId, now: Time) -> bool {
        self.claims[id].wait.as_ref().is_some_and(|wait| wait.degraded + self.settings.grace < now)
    }

    pub(super) fn awaits_pledge(&self, id: ClaimId) -> bool {
        self.claims[id].needs_pledge() && self.tenure_of(id).is_some_and(|tenure| !tenure.full)
    }

    /// The caller has been offered all its keys, so this one's `min_hold` can be written.
    pub(super) fn make_firm(&mut self, id: ClaimId, give_up: Time, now: Time) {
        let claim = &mut self.claims[id];
        let (lane, ticket) = (claim.lane, claim.ticket);
        if let Some(wait) = &mut claim.wait {
            (wait.firm, wait.give_up) = (true, give_up);
        }
        if let Some(ticket) = ticket.filter(|_| self.awaits_pledge(id)) {
            self.tickets[ticket].due = now;
            self.advance(lane, now);
        }
    }

    /// Refuses a claim that has had its chance, with the best reason that the lane knows.
    pub(super) fn turn_away(&mut self, id: ClaimId, now: Time) {
        let claim = &self.claims[id];
        let error = match &self.lanes[claim.lane].trouble {
            Some(trouble) if self.fits_locally(claim.lane, claim.terms.mode) => {
                trouble.fault.to_error()
            }
            _ => {
                let waited = claim.wait.as_ref().is_some_and(|wait| wait.deadline > wait.arrived);
                let reason = match (waited, claim.terms.max_waiters) {
                    (false, _) => BusyReason::Held,
                    (true, 0) => BusyReason::TooManyWaiters,
                    (true, _) => BusyReason::TimedOut,
                };
                self.busy(claim.lane, reason, now)
            }
        };
        self.refuse(id, error, now);
    }

    /// Refuses the waiters that turn out to be past their `max_waiters`.
    pub(super) fn shed_crowd(&mut self, lane: LaneId, now: Time) {
        let line = self.lanes[lane].line.as_mut();
        if !line.is_some_and(|line| std::mem::take(&mut line.crowded)) {
            return;
        }
        let mut ahead = 0;
        for id in self.lanes[lane].waiting().collect::<Vec<_>>() {
            if ahead < self.claims[id].terms.max_waiters {
                ahead += 1;
            } else {
                self.refuse(id, self.busy(lane, BusyReason::TooManyWaiters, now), now);
            }
        }
    }

    pub(super) fn refuse(&mut self, id: ClaimId, error: LockError, now: Time) {
        self.end(id, Phase::Refused(Box::new(error)), now);
    }

    /// Takes a claim that never started out of its lane, and tells its caller.
    pub(super) fn end(&mut self, id: ClaimId, phase: Phase, now: Time) {
        self.withdraw(id, now);
        self.wake(id);
        let claim = &mut self.claims[id];
        (claim.phase, claim.lane) = (phase, LaneId::null());
    }

    pub(super) fn withdraw(&mut self, id: ClaimId, now: Time) {
        if self.claims[id].is_pending() {
            self.leave_line(id);
            self.close_ticket(id, Time::ZERO, now);
        } else if matches!(self.claims[id].phase, Phase::Offered) {
            self.vacate(id, Time::ZERO, now);
        }
    }

    pub(super) fn leave_line(&mut self, id: ClaimId) {
        let claim = &self.claims[id];
        let Some(line) = &mut self.lanes[claim.lane].line else { return };
        let left = match claim.phase {
            Phase::Waiting(number) => line.waiting.remove(&number),
            Phase::Trying { number, .. } => line.trying.remove(&number),
            _ => None,
        };
        line.fail_open -= usize::from(left.is_some() && claim.terms.fail_open);
    }
}
