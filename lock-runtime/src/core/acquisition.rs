//! One call's way to all of its keys, or none.
//!
//! A call waits for one key at a time, in the order of their names, and holds only earlier keys
//! while it does, so no two calls can wait for each other. Each time it gets the key that it
//! waited for, it tries all the rest at once.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::records::{Ending, Wait};
use super::rules::{Progress, Wish};
use super::{ClaimId, Core, ReceiptId};
use crate::model::{LockError, Terms, Time};

pub(crate) struct WantedKey {
    pub key: Arc<str>,
    /// The caller's own hold on this key, if it has one.
    pub outer: Option<ClaimId>,
}

pub(crate) struct HeldKey {
    pub key: Arc<str>,
    pub claim: ClaimId,
    pub fence: i64,
}

pub(crate) struct Acquisition {
    /// Sorted by key, without repeats.
    legs: SmallVec<[Leg; 1]>,
    terms: Terms,
    inside_body: bool,
    limit: Limit,
    /// The leg that may wait. Those before it are offered, and those after it only try.
    waits_for: usize,
    /// No leg needs to wait for another.
    last_key: bool,
    /// For the keys that it has given back.
    pub receipts: SmallVec<[ReceiptId; 2]>,
}

/// The clock starts at the first poll.
enum Limit {
    Timeout(Duration),
    Deadline(Time),
}

struct Leg {
    key: Arc<str>,
    /// The caller's own holds on the key, the innermost first. Any may end before this one starts.
    outers: Vec<ClaimId>,
    claim: Option<Result<ClaimId, Arc<LockError>>>,
    /// Until when a holder that an earlier claim met may have its lease.
    taken_until: Time,
}

type Outcome = Result<SmallVec<[HeldKey; 1]>, LockError>;

impl Acquisition {
    pub fn new(
        keys: impl Iterator<Item = WantedKey>,
        terms: Terms,
        timeout: Duration,
        inside_body: bool,
    ) -> Self {
        let mut legs = SmallVec::<[_; 1]>::new();
        for WantedKey { key, outer } in keys {
            legs.push(Leg {
                key,
                outers: outer.into_iter().collect(),
                claim: None,
                taken_until: Time::ZERO,
            });
        }
        if legs.len() > 1 {
            legs.sort_by(|a, b| a.key.cmp(&b.key));
            legs.dedup_by(|a, b| a.key == b.key);
        }
        let (limit, last_key) = (Limit::Timeout(timeout), legs.len() == 1);
        Self { legs, terms, inside_body, limit, waits_for: 0, last_key, receipts: SmallVec::new() }
    }

    /// On success the caller owns the claims, sorted by key. On failure it has none.
    pub fn poll(&mut self, core: &mut Core, now: Time, waker: &Waker) -> Poll<Outcome> {
        let deadline = self.deadline(core, now);
        let give_up = deadline + core.settings.grace;
        if core.shutting_down && !self.inside_body {
            return self.fail(core, LockError::ShutDown.into(), give_up, now);
        }
        loop {
            let obstacle = self.first_obstacle(core, deadline, now, waker).or_else(|| {
                let mut claims = self.claims().take_while(|_| self.terms.fail_open);
                let stale = claims.position(|claim| core.has_stale_offer(claim, now));
                stale.map(|index| (index, Progress::Ended(Ending::Lapsed)))
            });
            match obstacle {
                None if self.last_key || self.terms.min_hold.is_zero() => {
                    return Poll::Ready(Ok(self.start(core, now)));
                }
                None => {
                    self.last_key = true;
                    self.claims().for_each(|claim| core.make_last_key(claim, give_up, now));
                }
                Some((index, Progress::Ended(Ending::Refused(error)))) => {
                    let curable =
                        matches!(*error, LockError::Busy { .. } | LockError::Unavailable { .. });
                    if index == self.waits_for || now >= deadline || !curable || self.last_key {
                        return self.fail(core, error, give_up, now);
                    }
                    self.retreat(core, index, now);
                }
                Some((_, Progress::Pending)) if now <= give_up => return Poll::Pending,
                Some((_, Progress::Ended(Ending::Lapsed))) if now < give_up => {
                    self.retreat(core, 0, now)
                }
                Some((_, Progress::Ended(Ending::Ignored))) if now < deadline => {
                    self.retreat(core, 0, now)
                }
                // Starting again could go on for ever, and the key may well be free.
                Some(_) => {
                    let error = LockError::unavailable(
                        "the call was not polled in time; its runtime may be overloaded",
                    );
                    return self.fail(core, error.into(), give_up, now);
                }
            }
        }
    }

    fn deadline(&mut self, core: &Core, now: Time) -> Time {
        let timeout = match self.limit {
            Limit::Deadline(deadline) => return deadline,
            Limit::Timeout(timeout) => timeout,
        };
        for leg in &mut self.legs {
            if let Some(innermost) = leg.outers.pop() {
                leg.outers.extend(core.ancestry(innermost));
            }
        }
        self.limit = Limit::Deadline(now + timeout);
        now + timeout
    }

    /// Opens the claims that are due, and finds the first that is not offered.
    fn first_obstacle(
        &mut self,
        core: &mut Core,
        deadline: Time,
        now: Time,
        waker: &Waker,
    ) -> Option<(usize, Progress)> {
        let (mut obstacle, give_up) = (None, deadline + core.settings.grace);
        for (index, leg) in self.legs.iter_mut().enumerate() {
            let waits = index == self.waits_for;
            if leg.claim.is_none() && now > give_up {
                return obstacle.or(Some((index, Progress::Ended(Ending::Ignored))));
            }
            let claim = leg.claim.get_or_insert_with(|| {
                let deadline = if waits { deadline } else { now };
                let wish = Wish {
                    key: &leg.key,
                    outer: leg.outers.iter().copied().find(|outer| core.is_running(*outer)),
                    terms: &self.terms,
                    wait: Wait::new(deadline, give_up, self.last_key, self.inside_body, now),
                    taken_until: leg.taken_until,
                };
                core.new_claim(wish, now).map_err(Arc::new)
            });
            let progress = match claim {
                Ok(claim) => core.poll_claim(*claim, now, waker),
                Err(error) => Progress::Ended(Ending::Refused(error.clone())),
            };
            let ends_round = match progress {
                Progress::Offered => continue,
                Progress::Pending => waits,
                Progress::Ended(_) => true,
            };
            obstacle.get_or_insert((index, progress));
            if ends_round {
                break;
            }
        }
        obstacle
    }

    fn claims(&self) -> impl Iterator<Item = ClaimId> {
        self.legs.iter().filter_map(Leg::claim)
    }

    fn start(&mut self, core: &mut Core, now: Time) -> SmallVec<[HeldKey; 1]> {
        self.receipts.drain(..).for_each(|receipt| core.discard(receipt));
        let mut keys = SmallVec::new();
        for leg in self.legs.drain(..) {
            if let Some(claim) = leg.claim() {
                keys.push(HeldKey { key: leg.key, claim, fence: core.start(claim, now) });
            }
        }
        keys
    }

    fn fail(
        &mut self,
        core: &mut Core,
        error: Arc<LockError>,
        give_up: Time,
        now: Time,
    ) -> Poll<Outcome> {
        self.retreat(core, 0, now);
        self.receipts.iter().for_each(|id| core.hasten(*id, give_up, now));
        Poll::Ready(Err(Arc::unwrap_or_clone(error)))
    }

    /// Gives back every key from leg `waits_for` on, and waits for that one next.
    pub fn retreat(&mut self, core: &mut Core, waits_for: usize, now: Time) {
        self.receipts.drain(..).for_each(|receipt| core.discard(receipt));
        for leg in &mut self.legs[waits_for..] {
            if let Some(Ok(claim)) = leg.claim.take() {
                leg.taken_until = core.taken_until(claim);
                self.receipts.extend(core.close(claim, now));
            }
        }
        (self.waits_for, self.last_key) = (waits_for, self.legs.len() == 1);
    }
}

impl Leg {
    fn claim(&self) -> Option<ClaimId> {
        self.claim.as_ref()?.as_ref().ok().copied()
    }
}
