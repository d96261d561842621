//! One caller's request for one key, from its arrival to the end of its hold.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::ids::{ClaimId, TicketId};
use super::standing::Loss;
use super::wrong_state;
use crate::model::{CallSpan, LockError, Mode, Purpose, Terms, Time, Voucher};
use crate::store::{LaneId, QUEUE_LIFE};

/// A claim that has not started is woken this long after a poll, to see if it is still polled.
/// With the time that it may then take, that stays within the 3 s that such waiters may cost.
const NUDGE_AFTER: Duration = Duration::from_millis(700);

/// Nudges fall on multiples of this, so that many share a turn of the service's thread.
const NUDGE_GRID: Duration = Duration::from_millis(100);

/// A claim that ignores a wake-up for this long loses its turn. The time runs while it waits, so
/// any number of such claims cost this much once.
const IGNORED_AFTER: Duration = Duration::from_secs(2);

/// The least of that time that is left when a waiter is woken, if it has been spared a nudge.
const LAST_CHANCE: Duration = Duration::from_millis(700);

/// Numbers claims in order of arrival.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub u64);

pub struct Claim {
    lane: LaneId,
    serial: Serial,
    terms: Terms,
    /// The mode in which it takes turns. It differs from its terms' only inside a permit.
    mode: Mode,
    /// The hold that it re-enters.
    outer: Option<ClaimId>,
    state: ClaimState,
    pub waker: Option<Waker>,
}

pub enum ClaimState {
    /// Only the head of a line has tickets.
    Waiting(Wait, Option<TicketId>),
    /// The store's next answer is final.
    Trying(Wait, Option<TicketId>),
    /// The key is the caller's if it comes for it.
    Offered {
        wait: Wait,
        basis: OfferBasis,
        fence: i64,
        at: Time,
    },
    Running(Running),
    /// Released under `min_hold`, and remembered in case the store cannot enforce that.
    Cooling {
        until: Time,
    },
    /// It never started, and has left its lane.
    Ended {
        ending: Ending,
        taken_until: Time,
    },
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub arrived: Time,
    /// It queues as if it had come then. Only [`Claim::move_up`] makes that differ from `arrived`.
    pub place: Time,
    pub deadline: Time,
    /// When to stop waiting for the store's answer.
    pub give_up: Time,
    /// The caller needs no other key, so it will start as soon as it is offered this one.
    pub last_key: bool,
    /// Made inside a body of this service, so `shutdown` lets it through.
    pub inside_body: bool,
    attention: Attention,
}

/// Whether anyone still polls a claim.
#[derive(Clone, Copy)]
enum Attention {
    Polled(Time),
    /// Woken at this time, and not polled since.
    Nudged(Time),
}

/// What an offer rests on.
#[derive(Clone, Copy)]
pub enum OfferBasis {
    Ticket(TicketId),
    Reentry,
    /// `fail_open`, since the store was away.
    Outage,
}

#[derive(Clone, Copy)]
pub struct Running {
    pub since: Time,
    pub fence: i64,
    pub backing: Backing,
    pub min_hold_until: Option<Time>,
    /// Guards, and running claims that re-enter this one. The last to go releases it.
    guards: u32,
    reported_long: bool,
    /// `None` unless it is a leader's, and the leader's body has not ended.
    pub dismissal: Option<Dismissal>,
}

/// How a shutdown ends a leader's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dismissal {
    At(Time),
    /// The body is to be dropped. The hold ends as soon as nothing but the body has a share in it.
    Given,
}

/// What a running claim rests on.
#[derive(Clone, Copy)]
pub enum Backing {
    Held(TicketId),
    /// It stands as its outer claim does, and counts as one of that claim's guards.
    Reentered,
    Degraded,
    /// The loss may have closed a ticket. The claim's guard still waits for that ticket's release.
    Lost(Loss, Option<TicketId>),
}

#[derive(Clone)]
pub enum Ending {
    Refused(Arc<LockError>),
    /// What its offer rested on has gone. The caller may queue again.
    Lapsed,
    /// It was not polled when its turn came. The caller may queue again.
    Ignored,
}

impl Wait {
    pub fn new(
        deadline: Time,
        give_up: Time,
        last_key: bool,
        inside_body: bool,
        now: Time,
    ) -> Self {
        let attention = Attention::Polled(now);
        Self { arrived: now, place: now, deadline, give_up, last_key, inside_body, attention }
    }

    pub fn nudge_at(&self) -> Time {
        match self.attention {
            Attention::Polled(at) => (at + NUDGE_AFTER).round_up(NUDGE_GRID),
            Attention::Nudged(_) => Time::NEVER,
        }
    }

    pub fn ignored_at(&self) -> Time {
        match self.attention {
            Attention::Polled(_) => Time::NEVER,
            Attention::Nudged(at) => at + IGNORED_AFTER,
        }
    }
}

impl Claim {
    pub fn new(
        lane: LaneId,
        serial: Serial,
        terms: Terms,
        mode: Mode,
        outer: Option<ClaimId>,
        state: ClaimState,
    ) -> Self {
        Self { lane, serial, terms, mode, outer, state, waker: None }
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn outer(&self) -> Option<ClaimId> {
        self.outer
    }

    pub fn state(&self) -> &ClaimState {
        &self.state
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, ClaimState::Waiting(..) | ClaimState::Trying(..))
    }

    /// Present until it starts or ends.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.state {
            ClaimState::Waiting(wait, _)
            | ClaimState::Trying(wait, _)
            | ClaimState::Offered { wait, .. } => Some(wait),
            _ => None,
        }
    }

    fn wait_mut(&mut self) -> Option<&mut Wait> {
        match &mut self.state {
            ClaimState::Waiting(wait, _)
            | ClaimState::Trying(wait, _)
            | ClaimState::Offered { wait, .. } => Some(wait),
            _ => None,
        }
    }

    pub fn run(&self) -> Option<&Running> {
        if let ClaimState::Running(run) = &self.state { Some(run) } else { None }
    }

    fn run_mut(&mut self) -> Option<&mut Running> {
        if let ClaimState::Running(run) = &mut self.state { Some(run) } else { None }
    }

    /// The ticket that asks or holds for it.
    pub fn ticket(&self) -> Option<TicketId> {
        match self.state {
            ClaimState::Waiting(_, ticket) | ClaimState::Trying(_, ticket) => ticket,
            ClaimState::Offered { basis: OfferBasis::Ticket(ticket), .. }
            | ClaimState::Running(Running { backing: Backing::Held(ticket), .. }) => Some(ticket),
            _ => None,
        }
    }

    pub fn max_hold_ends(&self) -> Time {
        match self.run() {
            None | Some(Running { backing: Backing::Lost(..), .. }) => Time::NEVER,
            Some(run) => run.since + self.terms.max_hold,
        }
    }

    pub fn dismissal_due(&self) -> Time {
        match self.run() {
            None | Some(Running { backing: Backing::Lost(..), .. }) => Time::NEVER,
            Some(Running { dismissal: Some(Dismissal::At(at)), .. }) => *at,
            Some(Running { dismissal: Some(Dismissal::Given), guards: 1, .. }) => Time::ZERO,
            Some(_) => Time::NEVER,
        }
    }

    /// The reservation that it takes its key from.
    pub fn voucher(&self) -> Option<Voucher> {
        if let Purpose::Resume(voucher) = self.terms.purpose { Some(voucher) } else { None }
    }

    pub fn min_hold_left(&self, now: Time) -> Duration {
        self.run().and_then(|run| run.min_hold_until).map_or(Duration::ZERO, |until| until - now)
    }

    /// The lease that a running body needs, which covers what is left of its `min_hold`.
    pub fn full_lease(&self, now: Time) -> Duration {
        let min_hold =
            if self.run().is_some() { self.min_hold_left(now) } else { self.terms.min_hold };
        self.terms.ttl.max(min_hold)
    }

    /// The lease for a caller that may never start.
    pub fn short_lease(&self) -> Duration {
        self.terms.ttl.min(QUEUE_LIFE)
    }

    /// Whether it is ready to start, but only once the store has its `min_hold`.
    pub fn needs_full_lease(&self) -> bool {
        self.wait().is_some_and(|wait| wait.last_key) && !self.terms.min_hold.is_zero()
    }

    pub fn give_ticket(&mut self, id: TicketId) {
        match &mut self.state {
            ClaimState::Waiting(_, ticket @ None) | ClaimState::Trying(_, ticket @ None) => {
                *ticket = Some(id)
            }
            _ => wrong_state(),
        }
    }

    pub fn on_poll(&mut self, now: Time) {
        let Some(wait) = self.wait_mut() else { return wrong_state() };
        wait.attention = Attention::Polled(now);
    }

    /// Whether it waits, and has not been polled just now.
    pub fn is_worth_a_nudge(&self, now: Time) -> bool {
        let attention = self.wait().map(|wait| wait.attention);
        matches!(attention, Some(Attention::Polled(at)) if now - at > NUDGE_GRID)
    }

    /// When it is due a nudge that it does not get, since it would time out well before it could be
    /// found to ignore that. Any later nudge counts from then.
    pub fn spared_nudge(&self) -> Option<Time> {
        let ClaimState::Waiting(wait, _) = self.state else { return None };
        let is_needless = |at: &Time| wait.deadline + LAST_CHANCE <= *at + IGNORED_AFTER;
        Some(wait.nudge_at()).filter(|at| *at != Time::NEVER).filter(is_needless)
    }

    /// Returns the waker to wake.
    pub fn nudge(&mut self, now: Time) -> Option<Waker> {
        let earliest = now - (IGNORED_AFTER - LAST_CHANCE);
        let at = self.spared_nudge().map_or(now, |at| at.clamp(earliest, now));
        match self.wait_mut().map(|wait| &mut wait.attention) {
            Some(attention @ Attention::Polled(_)) => *attention = Attention::Nudged(at),
            Some(Attention::Nudged(_)) => {}
            None => wrong_state(),
        }
        self.waker.take()
    }

    pub fn move_up(&mut self, place: Time) {
        let Some(wait) = self.wait_mut() else { return wrong_state() };
        wait.place = wait.place.min(place);
    }

    pub fn become_last_key(&mut self, give_up: Time) {
        let Some(wait) = self.wait_mut() else { return wrong_state() };
        (wait.last_key, wait.give_up) = (true, give_up);
    }

    pub fn stop_waiting(&mut self) {
        let ClaimState::Waiting(wait, ticket) = self.state else { return wrong_state() };
        self.state = ClaimState::Trying(wait, ticket);
    }

    pub fn offer(&mut self, basis: OfferBasis, fence: i64, at: Time) {
        let Some(&wait) = self.wait() else { return wrong_state() };
        self.state = ClaimState::Offered { wait, basis, fence, at };
    }

    pub fn end(&mut self, ending: Ending, taken_until: Time) {
        if self.wait().is_none() {
            return wrong_state();
        }
        self.state = ClaimState::Ended { ending, taken_until };
    }

    /// Takes up its offer.
    pub fn start(&mut self, now: Time) -> Running {
        let ClaimState::Offered { basis, fence, .. } = self.state else {
            panic!("a claim started without an offer")
        };
        let backing = match basis {
            OfferBasis::Ticket(ticket) => Backing::Held(ticket),
            OfferBasis::Reentry => Backing::Reentered,
            OfferBasis::Outage => Backing::Degraded,
        };
        let min_hold_until = (!self.terms.min_hold.is_zero()).then(|| now + self.terms.min_hold);
        let dismissal =
            (self.terms.purpose == Purpose::Leader).then_some(Dismissal::At(Time::NEVER));
        let (guards, reported_long) = (1, false);
        let run = Running {
            since: now,
            fence,
            backing,
            min_hold_until,
            guards,
            reported_long,
            dismissal,
        };
        self.state = ClaimState::Running(run);
        run
    }

    /// False if it is not running.
    pub fn add_guard(&mut self) -> bool {
        self.run_mut().map(|run| run.guards += 1).is_some()
    }

    /// False, and no change, unless another guard remains.
    pub fn drop_spare_guard(&mut self) -> bool {
        self.run_mut().filter(|run| run.guards > 1).map(|run| run.guards -= 1).is_some()
    }

    pub fn has_one_guard(&self) -> bool {
        self.run().is_some_and(|run| run.guards == 1)
    }

    pub fn set_span(&mut self, span: Weak<CallSpan>) {
        self.terms.span = span;
    }

    pub fn set_dismissal(&mut self, dismissal: Option<Dismissal>) {
        let Some(Running { dismissal: slot @ Some(_), .. }) = self.run_mut() else {
            return wrong_state();
        };
        *slot = dismissal;
    }

    pub fn extend_min_hold(&mut self, until: Time) {
        let Some(run) = self.run_mut() else { return wrong_state() };
        run.min_hold_until = run.min_hold_until.max(Some(until));
    }

    pub fn degrade(&mut self) {
        let Some(run @ Running { backing: Backing::Held(_), .. }) = self.run_mut() else {
            return wrong_state();
        };
        run.backing = Backing::Degraded;
    }

    pub fn lose(&mut self, loss: Loss, closing: Option<TicketId>) {
        match self.run_mut() {
            None | Some(Running { backing: Backing::Lost(..), .. }) => wrong_state(),
            Some(run) => run.backing = Backing::Lost(loss, closing),
        }
    }

    /// How long it has run, the first time that this is longer than its `ttl`.
    pub fn take_long_hold(&mut self, now: Time) -> Option<Duration> {
        let ttl = Some(self.terms.ttl).filter(|_| self.terms.purpose != Purpose::Leader)?;
        let run = self.run_mut().filter(|run| now - run.since > ttl)?;
        (!std::mem::replace(&mut run.reported_long, true)).then(|| now - run.since)
    }

    pub fn cool(&mut self, until: Time) {
        let ClaimState::Running(_) = self.state else { return wrong_state() };
        self.state = ClaimState::Cooling { until };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Text;

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn claim() -> Claim {
        let terms = Terms::new(Text::Static("T"), Duration::from_secs(1));
        let wait = Wait::new(Time::NEVER, Time::NEVER, true, false, at(0));
        Claim::new(
            LaneId::default(),
            Serial(1),
            terms,
            Mode::Exclusive,
            None,
            ClaimState::Waiting(wait, None),
        )
    }

    #[test]
    fn only_the_first_unanswered_nudge_starts_the_clock() {
        let mut claim = claim();
        assert_eq!(claim.wait().unwrap().ignored_at(), Time::NEVER);
        [300, 900].into_iter().for_each(|now| drop(claim.nudge(at(now))));
        assert_eq!(claim.wait().unwrap().ignored_at(), at(2300));
        claim.on_poll(at(1100));
        let wait = claim.wait().unwrap();
        assert_eq!((wait.nudge_at(), wait.ignored_at()), (at(1800), Time::NEVER));
    }

    #[test]
    fn a_spared_nudge_counts_from_when_it_was_due_and_leaves_time_to_answer() {
        let ignored_at = |now| {
            let mut claim = claim();
            claim.wait_mut().unwrap().deadline = at(2000);
            claim.nudge(at(now));
            claim.wait().unwrap().ignored_at()
        };
        assert_eq!([300, 1900, 5000].map(ignored_at), [2300, 2700, 5700].map(at));
    }

    #[test]
    #[should_panic = "wrong state"]
    fn a_transition_in_a_wrong_state_fails() {
        claim().degrade();
    }

    #[test]
    fn the_last_guard_stays_and_a_long_hold_is_reported_once() {
        let mut claim = claim();
        assert!(!claim.add_guard());
        claim.offer(OfferBasis::Ticket(TicketId::default()), 7, at(0));
        assert_eq!(claim.start(at(0)).fence, 7);
        assert!(claim.add_guard() && claim.drop_spare_guard() && !claim.drop_spare_guard());
        let reports = [900, 1100, 1200].map(|now| claim.take_long_hold(at(now)).is_some());
        assert_eq!(reports, [false, true, false]);
    }
}
