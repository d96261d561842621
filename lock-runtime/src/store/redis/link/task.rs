//! A link's task: when to connect, when to give a connection up, and what to tell the core.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, Sleep};

use super::connection::{Connection, Finding};
use super::context::Context;
use super::handshake::{Ready, Route, handshake};
use super::health::Health;
use super::patience::Patience;
use crate::store::redis::job::{Job, fail_all};
use crate::store::redis::net::{Backoff, LOOKUP_INTERVAL, Opening, Progress, Tick, fault};
use crate::store::{Contact, Fault, FaultKind};

/// From the start of one attempt to connect to the next, while jobs wait and while none does.
const RETRY_EAGER: Backoff = Backoff::millis(10, 100);
const RETRY_IDLE: Backoff = Backoff::millis(50, 1500);

/// A connection that ends sooner than this counts as an attempt that failed.
const SHORT_LIVED: Duration = Duration::from_secs(1);

/// The pause after a server turned out to be slow and not cut off, before a second connection is
/// tried again.
const SLOW_SERVER_PAUSE: Duration = Duration::from_secs(5);

enum Event {
    Jobs,
    Closed,
    Connection(Finding),
    Opening(Progress<Box<Ready>>),
    TimeToConnect,
    TimeToLookAfter,
    NameMoved(bool),
}

/// Why a connection is being opened while there is one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Replacing {
    /// It may have been cut without a word, while the server is well.
    Silent,
    Moved,
}

pub(super) struct Task {
    context: Arc<Context>,
    route: Route,
    health: Arc<Health>,
    jobs: mpsc::UnboundedReceiver<Job>,
    /// Jobs that have not been sent.
    waiting: Vec<Job>,
    connection: Option<Connection>,
    opening: Option<(Opening<Box<Ready>>, Option<Replacing>)>,
    /// The server was silent or unreachable just now, and has sent nothing since.
    in_outage: bool,
    failing: Arc<AtomicBool>,
    has_warned_of_polling: bool,
    /// The server turned a second connection down, so it is there.
    has_refused_second: bool,
    failures: u32,
    last_attempt: Instant,
    retry: Pin<Box<Sleep>>,
    /// Until then, only silence that is overdue starts a second connection.
    thought_slow_until: Instant,
    patience: Patience,
    upkeep: Interval,
    lookup: Option<BoxFuture<'static, bool>>,
}

impl Task {
    pub fn start(
        context: Arc<Context>,
        route: Route,
        health: Arc<Health>,
        failing: Arc<AtomicBool>,
        jobs: mpsc::UnboundedReceiver<Job>,
    ) -> Self {
        let now = Instant::now();
        let mut upkeep = tokio::time::interval_at(now + LOOKUP_INTERVAL, LOOKUP_INTERVAL);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut task = Self {
            patience: Patience::new(context.connector.timeouts.silence),
            context,
            route,
            health,
            jobs,
            waiting: Vec::new(),
            connection: None,
            opening: None,
            in_outage: false,
            failing,
            has_warned_of_polling: false,
            has_refused_second: false,
            failures: 0,
            last_attempt: now,
            retry: Box::pin(tokio::time::sleep_until(now)),
            thought_slow_until: now,
            upkeep,
            lookup: None,
        };
        task.open(None);
        task
    }

    /// Its connection, unless that is being replaced.
    pub fn settled_connection(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut().filter(|_| self.opening.is_none())
    }

    pub fn poll(&mut self, cx: &mut task::Context) -> Poll<()> {
        loop {
            match ready!(self.next_event(cx)) {
                Event::Closed => break,
                Event::Jobs => self.on_jobs(),
                Event::Connection(finding) => self.on_finding(finding),
                Event::Opening(Progress::Done(Ok(ready))) => self.on_connected(*ready),
                Event::Opening(Progress::Done(Err(fault))) => self.on_failed_attempt(fault),
                Event::Opening(Progress::Tick(tick)) => self.on_opening_tick(tick),
                Event::Opening(Progress::Heard) => self.on_sign_of_life(),
                Event::TimeToConnect => self.open(None),
                Event::TimeToLookAfter => self.look_after(),
                Event::NameMoved(moved) => self.on_lookup(moved),
            }
        }
        let retired = self.passing("is no longer a primary");
        self.close_connection(&retired);
        self.waiting.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
        self.fail_waiting(&retired);
        Poll::Ready(())
    }

    fn next_event(&mut self, cx: &mut task::Context) -> Poll<Event> {
        // First, because its health may be another link's by now.
        if self.jobs.is_closed() {
            return Poll::Ready(Event::Closed);
        }
        let had_jobs = !self.waiting.is_empty();
        while let Poll::Ready(1..) = self.jobs.poll_recv_many(cx, &mut self.waiting, usize::MAX) {}
        if !self.waiting.is_empty() && (!had_jobs || self.connection.is_some()) {
            return Poll::Ready(Event::Jobs);
        }
        // Before the connection, which may always have something to read.
        if self.upkeep.poll_tick(cx).is_ready() {
            return Poll::Ready(Event::TimeToLookAfter);
        }
        if let Some(Poll::Ready(moved)) = self.lookup.as_mut().map(|lookup| lookup.poll_unpin(cx)) {
            return Poll::Ready(Event::NameMoved(moved));
        }
        if let Some(Poll::Ready(progress)) = self.opening.as_mut().map(|(it, _)| it.poll(cx)) {
            return Poll::Ready(Event::Opening(progress));
        }
        match (&mut self.connection, &self.opening) {
            (Some(connection), _) => connection.poll(cx).map(Event::Connection),
            (None, Some(_)) => Poll::Pending,
            (None, None) => {
                ready!(self.retry.poll_unpin(cx));
                Poll::Ready(Event::TimeToConnect)
            }
        }
    }

    fn on_jobs(&mut self) {
        match &mut self.connection {
            Some(connection) => connection.send(self.waiting.drain(..)),
            None => self.plan_retry(),
        }
    }

    fn on_finding(&mut self, finding: Finding) {
        let Some(connection) = &mut self.connection else { return };
        let (lagging, limit) =
            (connection.replicas_are_lagging(), self.context.connector.timeouts.silence);
        match finding {
            Finding::Heard => {
                let results = std::mem::take(&mut connection.results);
                self.has_refused_second = false;
                if matches!(self.opening, Some((_, Some(Replacing::Silent)))) {
                    self.opening = None;
                    self.thought_slow_until = Instant::now() + SLOW_SERVER_PAUSE;
                }
                self.health.tell(if lagging { Contact::Down } else { Contact::Answering });
                self.context.outlet.deliver(results);
            }
            Finding::Tick(Tick::Late) => {}
            Finding::Tick(Tick::Silent(length)) => {
                let is_odd = length >= limit / 2 && !connection.is_in_wait();
                self.health.tell(if lagging { Contact::Down } else { Contact::Silent(length) });
                if is_odd && self.opening.is_none() && Instant::now() >= self.thought_slow_until {
                    self.open(Some(Replacing::Silent));
                }
            }
            Finding::Tick(Tick::Overdue) => {
                let (length, opening) = (connection.silence(), self.opening.as_ref());
                let is_overtaken =
                    self.has_refused_second || opening.is_some_and(|(next, _)| next.has_heard());
                if !is_overtaken && self.patience.keeps(length, Instant::now()) {
                    self.health.tell(if lagging { Contact::Down } else { Contact::Silent(length) });
                    return self.doubt_kept_connection();
                }
                let next = self.opening.as_ref().map(|(opening, _)| opening.silence());
                let is_lively = |silence: Option<_>| silence.is_none_or(|it| it < limit / 3);
                if next.is_some_and(is_lively) || self.has_refused_second {
                    self.lose_connection(self.passing("went silent, but answers a new connection"));
                } else {
                    self.lose_connection(fault::silence(&self.route.node));
                }
            }
            Finding::Broken(fault) => self.lose_connection(fault),
        }
    }

    /// The server may not be slow after all: it may have been replaced, or the connection be dead.
    fn doubt_kept_connection(&mut self) {
        self.context.doubt.notify_one();
        let pause = self.context.connector.timeouts.silence;
        if self.opening.is_none() && self.last_attempt.elapsed() >= pause {
            self.open(Some(Replacing::Silent));
        }
    }

    fn lose_connection(&mut self, fault: Fault) {
        // A connection that merely closed says nothing yet about the server.
        if fault.kind == FaultKind::Outage {
            self.note_failure(&fault);
        } else {
            self.health.tell(Contact::Answering);
        }
        self.close_connection(&fault);
        let was_short = self.last_attempt.elapsed() < SHORT_LIVED;
        self.failures = if was_short { self.failures.saturating_add(1) } else { 0 };
        self.plan_retry();
    }

    fn close_connection(&mut self, fault: &Fault) {
        (self.lookup, self.has_refused_second) = (None, false);
        if let Some(connection) = self.connection.take() {
            self.context.outlet.deliver(connection.close(fault));
        }
    }

    fn plan_retry(&mut self) {
        let backoff = if self.waiting.is_empty() { RETRY_IDLE } else { RETRY_EAGER };
        self.retry.as_mut().reset(self.last_attempt + backoff.after(self.failures));
    }

    fn open(&mut self, replacing: Option<Replacing>) {
        let (context, timeouts) = (self.context.clone(), self.context.connector.timeouts);
        // After a pause or a freeze, the last failure says nothing of the present.
        self.in_outage &= self.health.contact() == Contact::Down;
        let is_suspect =
            self.failing.load(Ordering::Relaxed) || replacing == Some(Replacing::Silent);
        let route = self.route.clone();
        let start =
            move |activity| handshake(context.clone(), route.clone(), activity).map_ok(Box::new);
        self.opening =
            Some((Opening::new(self.route.node.clone(), timeouts, is_suspect, start), replacing));
        self.last_attempt = Instant::now();
    }

    fn on_sign_of_life(&mut self) {
        if self.connection.is_none() {
            self.in_outage = false;
            self.health.tell(Contact::Answering);
        }
    }

    fn on_opening_tick(&mut self, tick: Tick) {
        let (None, Some((opening, _))) = (&self.connection, &self.opening) else { return };
        match (tick, opening.silence(), self.in_outage) {
            (Tick::Late, ..) => self.in_outage = false,
            (_, None, _) => self.health.tell(Contact::Answering),
            (Tick::Silent(length), _, false) => self.health.tell(Contact::Silent(length)),
            // The server may be on its way back, so the jobs wait a little for it.
            (Tick::Silent(length), _, true) if length < RETRY_EAGER.longest => {
                self.health.tell(Contact::Down)
            }
            (Tick::Silent(_), _, true) | (Tick::Overdue, ..) => {
                let fault = fault::silence(&self.route.node);
                self.note_failure(&fault);
                self.fail_waiting(&fault);
            }
        }
    }

    fn on_connected(&mut self, ready: Ready) {
        (self.opening, self.in_outage) = (None, false);
        self.health.tell(Contact::Answering);
        self.close_connection(&self.passing("has a new connection"));
        self.patience.on_connected(Instant::now());
        self.context.findings.on_connected();
        self.context.findings.set_hides_servers(ready.manner.hides_servers());
        let (outlet, server) = (&self.context.outlet, self.route.node.to_string());
        if let Some(cause) = ready.manner.why_polling().filter(|_| !self.has_warned_of_polling) {
            let (server, cause) = (server.clone(), cause.reason);
            outlet.log(
                move || tracing::warn!(%server, ?cause, "cannot subscribe, so waiters will poll"),
            );
            self.has_warned_of_polling = true;
        }
        if self.failing.swap(false, Ordering::Relaxed) {
            outlet.log(move || tracing::info!(%server, "connected to Redis again"));
        }
        self.connection = Some(Connection::new(self.context.clone(), ready));
    }

    fn on_failed_attempt(&mut self, fault: Fault) {
        let replacing = self.opening.take().and_then(|(_, replacing)| replacing);
        // Others may be locking where the name now leads, so the old server must be left.
        if replacing == Some(Replacing::Moved) && fault.is_refusal() {
            self.close_connection(&fault);
        }
        if self.connection.is_some() {
            self.has_refused_second = fault.kind != FaultKind::Outage;
            self.thought_slow_until = Instant::now() + SLOW_SERVER_PAUSE;
            return;
        }
        self.note_failure(&fault);
        self.fail_waiting(&fault);
        self.failures = self.failures.saturating_add(1);
        self.plan_retry();
    }

    fn note_failure(&mut self, fault: &Fault) {
        self.in_outage = fault.kind == FaultKind::Outage;
        self.health.tell(if self.in_outage { Contact::Down } else { Contact::Answering });
        self.context.doubt.notify_one();
        if !self.failing.swap(true, Ordering::Relaxed) {
            let error = fault.to_error();
            self.context.outlet.log(move || tracing::warn!(%error, "cannot use Redis"));
        }
    }

    fn fail_waiting(&mut self, fault: &Fault) {
        let (jobs, fault) = (std::mem::take(&mut self.waiting), fault.clone().unsent());
        self.context.outlet.deliver(fail_all(jobs, &fault).collect());
    }

    fn look_after(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        connection.look_after();
        self.context.findings.set_hides_servers(connection.manner.hides_servers());
        let (address, peer) = (connection.wire.address.clone(), connection.wire.peer);
        let connector = self.context.connector.clone();
        self.lookup.get_or_insert_with(|| {
            async move { connector.has_moved(&address, peer).await }.boxed()
        });
    }

    /// The old connection serves until the new one is ready, since both may lead to one server.
    fn on_lookup(&mut self, moved: bool) {
        self.lookup = None;
        if moved && self.opening.is_none() {
            self.open(Some(Replacing::Moved));
        }
    }

    fn passing(&self, what: &str) -> Fault {
        Fault::new(FaultKind::Passing, format!("{} {what}", self.route.node))
    }
}
