//! One call's way to all of its keys, to a remembered value, or to an error.
//!
//! A call waits for one key at a time, in the order of their names, and holds only earlier keys
//! while it does, so no two calls can wait for each other. Each time it gets the key that it
//! waited for, it tries all the rest at once.
//!
//! A call that remembers or resumes also has something to [`read`].

mod read;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use self::read::Read;
use super::records::{Ending, Stage, Wait};
use super::rules::{NewClaim, Progress, may_wait};
use super::{ClaimId, Core, ReceiptId};
use crate::model::{BusyReason, LockError, Purpose, Stamp, Terms, Time};
use crate::store::{Answer, FaultKind};

pub(crate) struct WantedKey {
    pub key: Arc<str>,
    /// The caller's own hold on this key, if it has one.
    pub outer: Option<ClaimId>,
}

pub(crate) struct GrantedKey {
    pub key: Arc<str>,
    pub claim: ClaimId,
    pub fence: i64,
}

pub(crate) struct Acquisition {
    /// Sorted by key, without repeats.
    call_keys: SmallVec<[CallKey; 1]>,
    terms: Terms,
    inside_body: bool,
    timeout: Duration,
    /// The clock starts at the first poll.
    deadline: Option<Time>,
    /// The key that may wait. Those before it are offered, and those after it only try.
    waits_for: usize,
    stage: Stage,
    /// It has been polled too late for its deadline, and has been given another try.
    was_late: bool,
    read: Read,
    /// For the keys that it has given back.
    pub receipts: SmallVec<[ReceiptId; 2]>,
}

pub(crate) enum Acquired {
    /// The caller owns the claims, which are sorted by key. If it wants a value, its own is to
    /// be stored under the stamp.
    Keys(SmallVec<[GrantedKey; 1]>, Stamp),
    Value(Arc<[u8]>),
}

struct CallKey {
    key: Arc<str>,
    /// The caller's own holds on the key, the innermost first. Any may end before this one starts.
    outers: Vec<ClaimId>,
    claim: Option<Result<ClaimId, Arc<LockError>>>,
    /// Until when a holder that an earlier claim met may have its lease.
    taken_until: Time,
}

type Outcome = Result<Acquired, LockError>;

impl Acquisition {
    pub fn new(
        keys: impl Iterator<Item = WantedKey>,
        terms: Terms,
        timeout: Duration,
        inside_body: bool,
    ) -> Self {
        let mut call_keys = SmallVec::<[_; 1]>::new();
        for WantedKey { key, outer } in keys {
            call_keys.push(CallKey {
                key,
                outers: outer.into_iter().collect(),
                claim: None,
                taken_until: Time::ZERO,
            });
        }
        if call_keys.len() > 1 {
            call_keys.sort_by(|a, b| a.key.cmp(&b.key));
            call_keys.dedup_by(|a, b| a.key == b.key);
        }
        let stage = first_stage(&call_keys, &terms, timeout);
        // A shutdown lets a body finish its nested calls, but one that leads would never end.
        let inside_body = inside_body && terms.purpose != Purpose::Leader;
        let read = match terms.purpose {
            Purpose::Once | Purpose::Cache | Purpose::Resume(_) => Read::First(None),
            Purpose::Work | Purpose::Leader => Read::Nothing,
        };
        Self {
            call_keys,
            terms,
            inside_body,
            timeout,
            deadline: None,
            waits_for: 0,
            stage,
            was_late: false,
            read,
            receipts: SmallVec::new(),
        }
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Unless it gives keys, the caller is left with no claim.
    pub fn poll(&mut self, core: &mut Core, now: Time, waker: &Waker) -> Poll<Outcome> {
        let deadline = self.deadline(core, now);
        let mut give_up = deadline + core.settings.answer_timeout;
        if core.shutting_down && !self.inside_body {
            return self.fail(core, LockError::ShutDown.into(), give_up, now);
        }
        loop {
            match self.poll_read(core, deadline, now, waker) {
                Poll::Pending if matches!(self.read, Read::First(_)) => return Poll::Pending,
                Poll::Pending => {}
                Poll::Ready(Ok(Answer::Value(value))) => {
                    self.retreat(core, 0, now);
                    self.receipts.drain(..).for_each(|receipt| core.discard(receipt));
                    return Poll::Ready(Ok(Acquired::Value(value)));
                }
                Poll::Ready(Ok(answer)) => {
                    if let Err(error) = self.on_read(core, &answer, now) {
                        return self.fail(core, error.into(), give_up, now);
                    }
                }
                // Only a claim may decide to go on without the store, so a new one gets its chance.
                Poll::Ready(Err(fault))
                    if self.can_skip_read()
                        && (fault.kind == FaultKind::Outage || now >= give_up) =>
                {
                    self.retreat(core, 0, now);
                    give_up = give_up.max(now);
                }
                Poll::Ready(Err(fault)) => {
                    return self.fail(core, fault.to_error().into(), give_up, now);
                }
            }
            let obstacle = self.first_obstacle(core, deadline, give_up, now, waker).or_else(|| {
                let mut claims = self.claims().take_while(|_| self.terms.fail_open);
                let stale = claims.position(|claim| core.has_stale_offer(claim, now));
                stale.map(|index| (index, Progress::Ended(Ending::Lapsed)))
            });
            match obstacle {
                None if matches!(self.read, Read::Last(_)) => return Poll::Pending,
                None if self.needs_last_read(core, now) => self.read_last(core, deadline, now),
                None if self.stage.is_last() => return Poll::Ready(Ok(self.start(core, now))),
                None => {
                    self.stage = Stage::Prepared;
                    self.claims().for_each(|claim| core.prepare(claim, give_up, now));
                    self.claims().take(self.waits_for).for_each(|claim| core.rename(claim, now));
                }
                Some((index, Progress::Ended(Ending::Refused(error)))) => {
                    let curable =
                        matches!(*error, LockError::Busy { .. } | LockError::Unavailable { .. });
                    if index == self.waits_for
                        || now >= deadline
                        || !curable
                        || self.stage.is_last()
                    {
                        return self.fail(core, error, give_up, now);
                    }
                    let newly_kept = self.claims().take(index).skip(self.waits_for);
                    newly_kept.for_each(|claim| core.rename(claim, now));
                    self.retreat(core, index, now);
                }
                Some((_, Progress::Pending)) if now <= give_up => {
                    if !self.terms.purpose.wants_value() || !matches!(self.read, Read::Nothing) {
                        return Poll::Pending;
                    }
                    self.listen(core, now);
                }
                Some((_, Progress::Ended(Ending::Lapsed | Ending::Ignored))) if now < give_up => {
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
        if let Some(deadline) = &mut self.deadline {
            // A caller that has let the whole `io_timeout` pass has no deadline left to keep.
            let answer_timeout = core.settings.answer_timeout;
            if !self.was_late && now > *deadline + answer_timeout + answer_timeout / 10 {
                (*deadline, self.was_late) = (now, true);
            }
            return *deadline;
        }
        for call_key in &mut self.call_keys {
            if let Some(innermost) = call_key.outers.pop() {
                call_key.outers.extend(core.ancestry(innermost));
            }
        }
        *self.deadline.insert(now + self.timeout)
    }

    /// Opens the claims that are due, and finds the first that is not offered.
    fn first_obstacle(
        &mut self,
        core: &mut Core,
        deadline: Time,
        give_up: Time,
        now: Time,
        waker: &Waker,
    ) -> Option<(usize, Progress)> {
        let mut obstacle = None;
        for (index, call_key) in self.call_keys.iter_mut().enumerate() {
            let waits = index == self.waits_for;
            if call_key.claim.is_none() && now > give_up {
                return obstacle.or(Some((index, Progress::Ended(Ending::Ignored))));
            }
            let claim = call_key.claim.get_or_insert_with(|| {
                let deadline = if waits { deadline } else { now };
                let new = NewClaim {
                    key: &call_key.key,
                    outer: call_key.outers.iter().copied().find(|outer| core.is_running(*outer)),
                    terms: &self.terms,
                    wait: Wait::new(deadline, give_up, self.stage, self.inside_body, now),
                    taken_until: call_key.taken_until,
                };
                core.new_claim(new, now).map_err(Arc::new)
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

    pub(super) fn claims(&self) -> impl Iterator<Item = ClaimId> {
        self.call_keys.iter().filter_map(CallKey::claim)
    }

    fn start(&mut self, core: &mut Core, now: Time) -> Acquired {
        self.receipts.drain(..).for_each(|receipt| core.discard(receipt));
        let mut keys = SmallVec::new();
        for call_key in self.call_keys.drain(..) {
            if let Some(claim) = call_key.claim() {
                keys.push(GrantedKey { key: call_key.key, claim, fence: core.start(claim, now) });
            }
        }
        match self.end_read(core, now) {
            Read::Missed(stamp) => Acquired::Keys(keys, stamp),
            _ => Acquired::Keys(keys, Stamp::default()),
        }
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
        let mut error = Arc::unwrap_or_clone(error);
        if let LockError::Busy { reason: reason @ BusyReason::Held, .. } = &mut error {
            *reason = self.busy_reason();
        }
        Poll::Ready(Err(error))
    }

    /// A claim cannot say: a read or an earlier key may have used up the timeout before it was made.
    fn busy_reason(&self) -> BusyReason {
        match (self.timeout.is_zero(), may_wait(&self.terms)) {
            (true, _) => BusyReason::Held,
            (false, true) => BusyReason::TimedOut,
            (false, false) => BusyReason::TooManyWaiters,
        }
    }

    /// Gives back every key from index `waits_for` on, and waits for that one next.
    pub fn retreat(&mut self, core: &mut Core, waits_for: usize, now: Time) {
        self.end_read(core, now);
        self.receipts.drain(..).for_each(|receipt| core.discard(receipt));
        for call_key in &mut self.call_keys[waits_for..] {
            if let Some(Ok(claim)) = call_key.claim.take() {
                call_key.taken_until = core.taken_until(claim);
                self.receipts.extend(core.close(claim, now));
            }
        }
        self.waits_for = waits_for;
        self.stage = first_stage(&self.call_keys, &self.terms, self.timeout);
    }
}

fn first_stage(call_keys: &[CallKey], terms: &Terms, timeout: Duration) -> Stage {
    match call_keys.len() {
        1 if !terms.purpose.wants_value() => Stage::Alone,
        2.. if !timeout.is_zero() => Stage::MayWait,
        _ => Stage::Preparing,
    }
}

impl CallKey {
    fn claim(&self) -> Option<ClaimId> {
        self.claim.as_ref()?.as_ref().ok().copied()
    }
}
