//! A claim from its start: its guards, what it rests on, and how long its key stays taken.

use std::time::Duration;

use super::{Claim, ClaimState, OfferBasis};
use crate::core::records::{Loss, TicketId, wrong_state};
use crate::model::{Purpose, Time};

#[derive(Clone, Copy)]
pub struct Running {
    pub offered: Time,
    pub since: Time,
    pub fence: i64,
    pub backing: Backing,
    pub min_hold_until: Time,
    /// The end of the cancel delay of a body that was cut short under this hold.
    pub delayed_until: Time,
    /// Its body is dropped if the hold is lost.
    pub aborts: bool,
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

impl Claim {
    fn run_mut(&mut self) -> Option<&mut Running> {
        if let ClaimState::Running(run) = &mut self.state { Some(run) } else { None }
    }

    /// Takes up its offer.
    pub fn start(&mut self, now: Time) -> Running {
        let ClaimState::Offered { basis, fence, at, .. } = self.state else {
            panic!("a claim started without an offer")
        };
        let run = Running {
            offered: at,
            since: now,
            fence,
            backing: match basis {
                OfferBasis::Ticket(ticket) => Backing::Held(ticket),
                OfferBasis::Reentry => Backing::Reentered,
                OfferBasis::Outage => Backing::Degraded,
            },
            min_hold_until: now + self.terms.min_hold,
            delayed_until: now,
            aborts: false,
            guards: 1,
            reported_long: false,
            dismissal: (self.terms.purpose == Purpose::Leader)
                .then_some(Dismissal::At(Time::NEVER)),
        };
        self.state = ClaimState::Running(run);
        run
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

    /// How long its key would stay taken if it were released now.
    pub fn kept_for(&self, now: Time) -> Duration {
        self.run().map_or(Duration::ZERO, |run| run.min_hold_until.max(run.delayed_until) - now)
    }

    /// The lease that a running body needs, which covers the time that its key is kept for.
    pub fn full_lease(&self, now: Time) -> Duration {
        let kept_for = if self.run().is_some() { self.kept_for(now) } else { self.terms.min_hold };
        self.terms.ttl.max(kept_for)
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

    pub fn set_dismissal(&mut self, dismissal: Option<Dismissal>) {
        let Some(Running { dismissal: slot @ Some(_), .. }) = self.run_mut() else {
            return wrong_state();
        };
        *slot = dismissal;
    }

    pub fn set_aborts(&mut self, aborts: bool) {
        self.run_mut().map_or_else(wrong_state, |run| run.aborts = aborts);
    }

    pub fn extend_min_hold(&mut self, until: Time) {
        let Some(run) = self.run_mut() else { return wrong_state() };
        run.min_hold_until = run.min_hold_until.max(until);
    }

    pub fn delay_release(&mut self, until: Time) {
        self.run_mut().map_or_else(wrong_state, |run| run.delayed_until = until);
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
