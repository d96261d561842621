//! One call's way to all of its keys, or none.
//!
//! A call waits for one key at a time, in the order of their names, and holds only earlier keys
//! while it does, so no two calls can wait for each other. Each time it gets the key that it
//! waited for, it tries all the rest at once.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::waiting::{Progress, Wish};
use super::{ClaimId, Core, ReceiptId};
use crate::model::{LockError, Terms, Time};

pub(crate) struct Target {
    pub key: Arc<str>,
    /// The caller's own hold on this key, if it has one.
    pub outer: Option<ClaimId>,
}

pub(crate) struct Grant {
    pub key: Arc<str>,
    pub claim: ClaimId,
    pub fence: i64,
}

pub(crate) struct Acquisition {
    /// Sorted by key, without repeats.
    legs: SmallVec<[Leg; 1]>,
    terms: Terms,
    nested: bool,
    timeout: Duration,
    /// Zero until the first poll.
    deadline: Time,
    give_up: Time,
    /// The leg that may wait. Those before it are offered, and the others only try.
    frontier: Option<usize>,
    /// Until when the holder that made it the frontier may have its lease.
    blocked_until: Time,
    firm: bool,
    /// For the keys that it has given back.
    pub receipts: SmallVec<[ReceiptId; 2]>,
}

struct Leg {
    target: Target,
    claim: Option<Result<ClaimId, Box<LockError>>>,
}

impl Acquisition {
    pub fn new(
        targets: impl Iterator<Item = Target>,
        terms: Terms,
        timeout: Duration,
        nested: bool,
    ) -> Self {
        let mut legs = SmallVec::<[_; 1]>::new();
        targets.for_each(|target| legs.push(Leg { target, claim: None }));
        if legs.len() > 1 {
            legs.sort_by(|a, b| a.target.key.cmp(&b.target.key));
            legs.dedup_by(|a, b| a.target.key == b.target.key);
        }
        Self {
            firm: legs.len() == 1,
            legs,
            terms,
            nested,
            timeout,
            deadline: Time::ZERO,
            give_up: Time::ZERO,
            frontier: Some(0),
            blocked_until: Time::ZERO,
            receipts: SmallVec::new(),
        }
    }

    /// On success the caller owns the claims, sorted by key. On failure it has none.
    pub fn poll(
        &mut self,
        core: &mut Core,
        now: Time,
        waker: &Waker,
    ) -> Poll<Result<SmallVec<[Grant; 1]>, LockError>> {
        if core.draining.is_some() && !self.nested {
            self.retreat(core, 0, now);
            return Poll::Ready(Err(LockError::ShutDown));
        }
        if self.deadline == Time::ZERO {
            self.deadline = now + self.timeout;
            self.give_up = self.deadline + core.settings.grace;
        }
        // A caller this late was not being polled, which must not pass for an outage.
        let give_up = self.give_up;
        if now > give_up + core.settings.grace / 20 {
            self.give_up = now + core.settings.grace;
        }
        loop {
            match self.first_obstacle(core, now, waker) {
                None if self.legs.len() > 1 && self.drop_stale_offers(core, now) => {}
                None if self.firm || self.terms.min_hold.is_zero() => {
                    return Poll::Ready(Ok(self.start(core, now)));
                }
                None => {
                    self.firm = true;
                    self.claims().for_each(|claim| core.make_firm(claim, self.give_up, now));
                }
                Some((_, Progress::Pending | Progress::Offered)) => return Poll::Pending,
                Some((_, Progress::Skipped)) => self.retreat(core, 0, now),
                Some((index, Progress::Refused(error))) => {
                    let curable =
                        matches!(error, LockError::Busy { .. } | LockError::Unavailable { .. });
                    if Some(index) == self.frontier || now >= self.deadline || !curable || self.firm
                    {
                        self.retreat(core, 0, now);
                        self.receipts.iter().for_each(|id| core.hasten(*id, give_up, now));
                        return Poll::Ready(Err(error));
                    }
                    self.retreat(core, index, now);
                    // This service's own holders are accounted for as they come and go.
                    if let LockError::Busy { holder: Some(holder), .. } = error
                        && holder.is_from_store()
                    {
                        self.blocked_until = now + holder.lease_left().unwrap_or(Duration::MAX);
                    }
                }
            }
        }
    }

    /// Opens the claims that are due, and finds the first that is not offered.
    fn first_obstacle(
        &mut self,
        core: &mut Core,
        now: Time,
        waker: &Waker,
    ) -> Option<(usize, Progress)> {
        let mut obstacle = None;
        for (index, leg) in self.legs.iter_mut().enumerate() {
            let waits = Some(index) == self.frontier;
            let claim = leg.claim.get_or_insert_with(|| {
                let wish = Wish {
                    key: &leg.target.key,
                    outer: leg.target.outer,
                    terms: &self.terms,
                    deadline: if waits { self.deadline } else { now },
                    give_up: self.give_up,
                    blocked_until: if waits { self.blocked_until } else { Time::ZERO },
                    firm: self.firm,
                    nested: self.nested,
                };
                core.open(&wish, now).map_err(Box::new)
            });
            let progress = match claim {
                Ok(claim) => core.poll_claim(*claim, now, waker),
                Err(error) => Progress::Refused((**error).clone()),
            };
            let ends_round = match progress {
                Progress::Offered => continue,
                Progress::Pending => waits,
                Progress::Skipped | Progress::Refused(_) => true,
            };
            obstacle.get_or_insert((index, progress));
            if ends_round {
                break;
            }
        }
        obstacle
    }

    /// Arranges to try again for the keys that `fail_open` let through a while ago.
    fn drop_stale_offers(&mut self, core: &mut Core, now: Time) -> bool {
        let mut dropped = false;
        for leg in &mut self.legs {
            let stale = |claim: &mut Result<_, _>| matches!(claim, Ok(id) if core.has_stale_offer(*id, now));
            if let Some(Ok(claim)) = leg.claim.take_if(stale) {
                self.receipts.extend(core.close(claim, now));
                (dropped, self.frontier, self.firm) = (true, None, false);
            }
        }
        dropped
    }

    fn claims(&self) -> impl Iterator<Item = ClaimId> {
        self.legs.iter().filter_map(|leg| leg.claim.as_ref()?.as_ref().ok().copied())
    }

    fn start(&mut self, core: &mut Core, now: Time) -> SmallVec<[Grant; 1]> {
        self.forget_receipts(core);
        let mut grants = SmallVec::with_capacity(self.legs.len());
        for Leg { target, claim } in std::mem::take(&mut self.legs) {
            if let Some(Ok(claim)) = claim {
                grants.push(Grant { key: target.key, claim, fence: core.start(claim, now) });
            }
        }
        grants
    }

    fn forget_receipts(&mut self, core: &mut Core) {
        while let Some(receipt) = self.receipts.pop() {
            core.discard(receipt);
        }
    }

    /// Gives back every key from `frontier` on, and waits for that one next.
    pub fn retreat(&mut self, core: &mut Core, frontier: usize, now: Time) {
        self.forget_receipts(core);
        for leg in &mut self.legs[frontier..] {
            if let Some(Ok(claim)) = leg.claim.take() {
                self.receipts.extend(core.close(claim, now));
            }
        }
        if Some(frontier) != self.frontier {
            self.blocked_until = Time::ZERO;
        }
        (self.frontier, self.firm) = (Some(frontier), self.legs.len() == 1);
    }
}
