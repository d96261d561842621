//! Decides when a link connects, when it gives a connection up, and what the core is told.
//!
//! It has no clock and does no I/O: events and `now` go in, and actions come out.
//!
//! A silent connection has one of three causes, and each needs its own answer.
//!
//! | Cause | How it shows | Answer |
//! |---|---|---|
//! | The server is slow | the connection speaks again | keep it |
//! | A firewall has dropped the connection | a second connection is answered | replace it; this is no outage |
//! | The server is away | both stay silent | give it up, and report an outage |
//!
//! So a second connection is opened half-way to `silence_timeout`, which is nine tenths of the
//! option `io_timeout`. The verdict comes at the end, unless [`SilenceLimit`] puts it off.
//!
//! One thing overrides what this tells the core: the task says `Down` while replicas lag.

use std::time::Duration;

use boot_time::Instant;
use smallvec::{SmallVec, smallvec};

use super::silence_limit::SilenceLimit;
use crate::store::redis::net::{Backoff, NEWS_LIFETIME, Node, Tick, fault};
use crate::store::{Contact, Fault, FaultKind};

/// From the start of one attempt to connect to the next, while jobs wait and while none does.
/// The first stays within [`NEWS_LIFETIME`], so that an outage is known without a gap. The second
/// keeps an idle service to under one attempt a second.
const RETRY_EAGER: Backoff = Backoff::millis(10, 100);
const RETRY_IDLE: Backoff = Backoff::millis(50, 1500);

/// A connection that ends sooner than this counts as an attempt that failed. So a server that
/// hangs up on each gets at most one a second with no back-off.
const SHORT_LIVED: Duration = Duration::from_secs(1);

/// After a second connection was opened for nothing, the next waits this long. Otherwise a fleet
/// would add a handshake to each reply of a slow server. This allows one for each checkup.
const SLOW_SERVER_PAUSE: Duration = Duration::from_secs(5);

/// What has happened to the connection, or to the attempt to open one.
pub(super) enum LinkEvent {
    Heard,
    /// An answer is owed, and nothing has come for this long.
    Silent(Duration),
    /// The same during a `WAIT`, in which the server is meant to be silent.
    SilentInWait(Duration),
    /// The silence has passed `silence_timeout`.
    Overdue(Duration, Option<AttemptStatus>),
    Broke(Fault),
    /// The server's name now leads to another address.
    NameMoved,
    RetryDue,
    AttemptHeard,
    AttemptTick(Tick, AttemptStatus),
    AttemptFailed(Fault),
    AttemptSucceeded,
}

#[derive(Clone, Copy)]
pub(super) struct AttemptStatus {
    pub has_heard: bool,
    /// `None` while it waits for something on this side, such as credentials.
    pub silence: Option<Duration>,
}

/// To be done in order: the core reads what it was told when it gets a job's fault.
pub(super) enum Action {
    Tell(Contact),
    Connect(ConnectReason),
    CancelAttempt,
    /// Close the connection, and fail the jobs that were sent on it.
    Close(Fault),
    FailUnsentJobs(Fault),
    LogFailure(Fault),
    /// Have discovery look whether the server is still a primary.
    RecheckPrimaries,
}

pub(super) type Actions = SmallVec<[Action; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectReason {
    NoConnection,
    Silence,
    NameMoved,
}

#[derive(Clone, Copy)]
enum LinkState {
    /// Until the next attempt is due. `outage_at` is when the last one met an outage, if it did.
    Pausing {
        outage_at: Option<Instant>,
    },
    /// `in_outage`: the server was away just now, and has sent nothing since.
    Connecting {
        in_outage: bool,
    },
    Connected,
    /// The connection still serves, while a second is opened.
    Replacing(ConnectReason),
    /// A second connection failed, but not for an outage, so the server may be there.
    SecondRefused,
}

pub(super) struct Reconnector {
    node: Node,
    silence_timeout: Duration,
    state: LinkState,
    last_attempt: Instant,
    /// Attempts that have failed in a row.
    failures: u32,
    slow_server_until: Instant,
    limit: SilenceLimit,
}

impl Reconnector {
    /// Its first event is to be [`LinkEvent::RetryDue`].
    pub fn new(node: Node, silence_timeout: Duration, now: Instant) -> Self {
        Self {
            node,
            silence_timeout,
            state: LinkState::Pausing { outage_at: None },
            last_attempt: now,
            failures: 0,
            slow_server_until: now,
            limit: SilenceLimit::new(silence_timeout),
        }
    }

    /// How long until [`LinkEvent::RetryDue`]. `None` unless it is pausing.
    pub fn retry_in(&self, is_needed: bool, now: Instant) -> Option<Duration> {
        let LinkState::Pausing { .. } = self.state else { return None };
        let backoff = if is_needed { RETRY_EAGER } else { RETRY_IDLE };
        Some(backoff.after(self.failures).saturating_sub(now - self.last_attempt))
    }

    pub fn on(&mut self, event: LinkEvent, now: Instant) -> Actions {
        match event {
            LinkEvent::Heard => self.on_heard(now),
            LinkEvent::Silent(length) => self.on_silence(length, now),
            LinkEvent::SilentInWait(length) => smallvec![Action::Tell(Contact::Silent(length))],
            LinkEvent::Overdue(length, second) => self.on_overdue(length, second, now),
            LinkEvent::Broke(fault) => self.give_up(fault, now),
            LinkEvent::NameMoved => self.open_second(ConnectReason::NameMoved, now),
            LinkEvent::RetryDue => self.retry(now),
            LinkEvent::AttemptHeard => self.on_attempt_heard(),
            LinkEvent::AttemptTick(tick, attempt) => self.on_attempt_tick(tick, attempt),
            LinkEvent::AttemptFailed(fault) => self.on_attempt_failed(fault, now),
            LinkEvent::AttemptSucceeded => self.on_attempt_succeeded(now),
        }
    }

    fn on_heard(&mut self, now: Instant) -> Actions {
        let mut actions: Actions = smallvec![Action::Tell(Contact::Answering)];
        match self.state {
            LinkState::Replacing(ConnectReason::Silence) => {
                self.state = LinkState::Connected;
                self.slow_server_until = now + SLOW_SERVER_PAUSE;
                actions.push(Action::CancelAttempt);
            }
            LinkState::SecondRefused => self.state = LinkState::Connected,
            _ => {}
        }
        actions
    }

    fn on_silence(&mut self, length: Duration, now: Instant) -> Actions {
        let mut actions: Actions = smallvec![Action::Tell(Contact::Silent(length))];
        if length >= self.silence_timeout / 2 && now >= self.slow_server_until {
            actions.extend(self.open_second(ConnectReason::Silence, now));
        }
        actions
    }

    fn on_overdue(
        &mut self,
        length: Duration,
        second: Option<AttemptStatus>,
        now: Instant,
    ) -> Actions {
        let was_refused = matches!(self.state, LinkState::SecondRefused);
        let answers_another = was_refused || second.is_some_and(|second| second.has_heard);
        let is_kept = !answers_another && self.limit.on_overdue(length, now);
        if is_kept {
            // It is taken to be slow. It may have been replaced, or this connection be dead.
            let mut actions: Actions =
                smallvec![Action::Tell(Contact::Silent(length)), Action::RecheckPrimaries];
            if now - self.last_attempt >= self.silence_timeout {
                actions.extend(self.open_second(ConnectReason::Silence, now));
            }
            return actions;
        }
        let is_making_progress =
            |second: AttemptStatus| second.silence.is_none_or(|it| it < self.silence_timeout / 3);
        let fault = if was_refused || second.is_some_and(is_making_progress) {
            self.transient("went silent, but answers a new connection")
        } else {
            fault::silence(&self.node)
        };
        self.give_up(fault, now)
    }

    /// The first connection serves until the second is ready, since both may lead to one server.
    fn open_second(&mut self, reason: ConnectReason, now: Instant) -> Actions {
        if !matches!(self.state, LinkState::Connected | LinkState::SecondRefused) {
            return Actions::new();
        }
        (self.state, self.last_attempt) = (LinkState::Replacing(reason), now);
        smallvec![Action::Connect(reason)]
    }

    fn give_up(&mut self, fault: Fault, now: Instant) -> Actions {
        let in_outage = fault.kind == FaultKind::Outage;
        self.state = match self.state {
            LinkState::Replacing(_) => LinkState::Connecting { in_outage },
            _ => LinkState::Pausing { outage_at: in_outage.then_some(now) },
        };
        let was_short = now - self.last_attempt < SHORT_LIVED;
        self.failures = if was_short { self.failures.saturating_add(1) } else { 0 };
        // A connection that merely closed says nothing yet about the server.
        let mut actions =
            if in_outage { report(&fault) } else { smallvec![Action::Tell(Contact::Answering)] };
        actions.push(Action::Close(fault));
        actions
    }

    fn retry(&mut self, now: Instant) -> Actions {
        let LinkState::Pausing { outage_at } = self.state else { return Actions::new() };
        // After a long pause or a freeze, the last failure says nothing of the present.
        let in_outage = outage_at.is_some_and(|at| now - at <= NEWS_LIFETIME);
        (self.state, self.last_attempt) = (LinkState::Connecting { in_outage }, now);
        smallvec![Action::Connect(ConnectReason::NoConnection)]
    }

    fn on_attempt_heard(&mut self) -> Actions {
        let LinkState::Connecting { in_outage } = &mut self.state else { return Actions::new() };
        *in_outage = false;
        smallvec![Action::Tell(Contact::Answering)]
    }

    fn on_attempt_tick(&mut self, tick: Tick, attempt: AttemptStatus) -> Actions {
        let LinkState::Connecting { in_outage } = &mut self.state else { return Actions::new() };
        let contact = match (tick, attempt.silence, *in_outage) {
            (Tick::ProcessStalled, ..) => {
                *in_outage = false;
                return Actions::new();
            }
            (_, None, _) => Contact::Answering,
            (Tick::Silent(length), _, false) => Contact::Silent(length),
            // The server may be on its way back, so the jobs wait a little for it.
            (Tick::Silent(length), _, true) if length < RETRY_EAGER.longest => Contact::Down,
            // The jobs fail, but the attempt goes on until `connect_timeout`.
            (Tick::Silent(_), _, true) | (Tick::Overdue, ..) => {
                *in_outage = true;
                return fail_unsent(fault::silence(&self.node));
            }
        };
        smallvec![Action::Tell(contact)]
    }

    fn on_attempt_failed(&mut self, fault: Fault, now: Instant) -> Actions {
        let is_outage = fault.kind == FaultKind::Outage;
        let mut actions = Actions::new();
        match self.state {
            // Others may be locking where the name now leads, so the old server must be left.
            LinkState::Replacing(ConnectReason::NameMoved)
                if !is_outage && fault.kind != FaultKind::Hindered =>
            {
                actions.push(Action::Close(fault.clone()));
            }
            LinkState::Replacing(_) => {
                self.state =
                    if is_outage { LinkState::Connected } else { LinkState::SecondRefused };
                self.slow_server_until = now + SLOW_SERVER_PAUSE;
                return actions;
            }
            _ => {}
        }
        self.state = LinkState::Pausing { outage_at: is_outage.then_some(now) };
        self.failures = self.failures.saturating_add(1);
        actions.extend(fail_unsent(fault));
        actions
    }

    fn on_attempt_succeeded(&mut self, now: Instant) -> Actions {
        self.state = LinkState::Connected;
        self.limit.on_connected(now);
        let replaced = self.transient("has a new connection");
        smallvec![Action::Tell(Contact::Answering), Action::Close(replaced)]
    }

    fn transient(&self, what: &str) -> Fault {
        Fault::new(FaultKind::Transient, format!("{} {what}", self.node))
    }
}

/// A refusal, such as of a password, comes from a server that is there.
fn report(fault: &Fault) -> Actions {
    let contact = if fault.kind == FaultKind::Outage { Contact::Down } else { Contact::Answering };
    smallvec![Action::Tell(contact), Action::RecheckPrimaries, Action::LogFailure(fault.clone())]
}

fn fail_unsent(fault: Fault) -> Actions {
    let mut actions = report(&fault);
    actions.push(Action::FailUnsentJobs(fault));
    actions
}

#[cfg(test)]
mod tests;
