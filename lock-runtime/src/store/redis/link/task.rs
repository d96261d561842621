//! A link's task. It does the I/O: it sends the jobs, tells the [`Reconnector`] what the sockets
//! and timers show, and does what that decides.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use boot_time::Instant;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::checkup::Checkup;
use super::connection::{Connection, Observation};
use super::context::Context;
use super::handshake::{Ready, Route, handshake};
use super::health::Health;
use super::log::LinkLog;
use super::reconnector::{Action, AttemptStatus, ConnectReason, LinkEvent, Reconnector};
use crate::store::redis::job::{RoutedJob, fail_all};
use crate::store::redis::net::{Opening, Progress, Tick, fault};
use crate::store::{Contact, Fault, FaultKind};

pub(super) struct Task {
    context: Arc<Context>,
    route: Route,
    health: Arc<Health>,
    log: LinkLog,
    jobs: mpsc::UnboundedReceiver<RoutedJob>,
    unsent: Vec<RoutedJob>,
    reconnector: Reconnector,
    connection: Option<(Connection, Checkup)>,
    opening: Option<Opening<Box<Ready>>>,
    retry: Pin<Box<Sleep>>,
}

impl Task {
    pub fn start(
        context: Arc<Context>,
        route: Route,
        health: Arc<Health>,
        log: LinkLog,
        jobs: mpsc::UnboundedReceiver<RoutedJob>,
    ) -> Self {
        let silence_timeout = context.connector.timeouts.silence;
        let mut task = Self {
            reconnector: Reconnector::new(route.node.clone(), silence_timeout, Instant::now()),
            context,
            route,
            health,
            log,
            jobs,
            unsent: Vec::new(),
            connection: None,
            opening: None,
            retry: Box::pin(tokio::time::sleep(Duration::ZERO)),
        };
        task.handle(LinkEvent::RetryDue);
        task
    }

    /// Its connection, unless that is being replaced.
    pub fn settled_connection(&mut self) -> Option<&mut Connection> {
        let (connection, _) = self.connection.as_mut().filter(|_| self.opening.is_none())?;
        Some(connection)
    }

    /// Ready when the link has been dropped.
    pub fn poll(&mut self, cx: &mut task::Context) -> Poll<()> {
        // A link that replaces this one shares its `Health`, so stop before writing to that again.
        while !self.jobs.is_closed() {
            self.send_jobs(cx);
            ready!(self.step(cx));
        }
        let reason = format!("{} is no longer a primary", self.route.node);
        let retired = Fault::new(FaultKind::Transient, reason);
        self.unsent.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
        self.act(Action::Close(retired.clone()));
        self.act(Action::FailUnsentJobs(retired));
        Poll::Ready(())
    }

    fn send_jobs(&mut self, cx: &mut task::Context) {
        let had_jobs = !self.unsent.is_empty();
        while let Poll::Ready(1..) = self.jobs.poll_recv_many(cx, &mut self.unsent, usize::MAX) {}
        match &mut self.connection {
            _ if self.unsent.is_empty() => {}
            Some((connection, _)) => connection.send(self.unsent.drain(..)),
            None if !had_jobs => self.plan_retry(),
            None => {}
        }
    }

    /// Ready when something has happened, and has been seen to.
    fn step(&mut self, cx: &mut task::Context) -> Poll<()> {
        // The connection comes last, since it may always have something to read.
        if let Some((connection, checkup)) = &mut self.connection
            && checkup.poll_checks(cx, connection, &self.context.connector).is_ready()
        {
            self.handle(LinkEvent::NameMoved);
        } else if let Some(Poll::Ready(progress)) = self.opening.as_mut().map(|it| it.poll(cx)) {
            self.on_progress(progress);
        } else if self.connection.is_some() {
            ready!(self.poll_connection(cx));
        } else if self.opening.is_none() && self.retry.poll_unpin(cx).is_ready() {
            self.handle(LinkEvent::RetryDue);
        } else {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn poll_connection(&mut self, cx: &mut task::Context) -> Poll<()> {
        let second = self.attempt_status();
        let Some((connection, _)) = &mut self.connection else { return Poll::Pending };
        match ready!(connection.poll(cx)) {
            Observation::Heard => {
                let results = std::mem::take(&mut connection.results);
                self.handle(LinkEvent::Heard);
                self.context.outlet.deliver(results);
            }
            Observation::Tick(Tick::ProcessStalled) => {}
            Observation::Tick(Tick::Silent(length)) if connection.is_in_wait() => {
                self.handle(LinkEvent::SilentInWait(length));
            }
            Observation::Tick(Tick::Silent(length)) => self.handle(LinkEvent::Silent(length)),
            Observation::Tick(Tick::Overdue) => {
                let length = connection.silence();
                self.handle(LinkEvent::Overdue(length, second));
            }
            Observation::Broken(fault) => self.handle(LinkEvent::Broke(fault)),
        }
        Poll::Ready(())
    }

    fn on_progress(&mut self, progress: Progress<Box<Ready>>) {
        match progress {
            Progress::Heard => self.handle(LinkEvent::AttemptHeard),
            Progress::Tick(tick) => {
                if let Some(status) = self.attempt_status() {
                    self.handle(LinkEvent::AttemptTick(tick, status));
                }
            }
            Progress::Done(Err(mut fault)) => {
                self.opening = None;
                if self.context.findings.has_connected() {
                    fault = fault::after_success(fault, self.context.connector.has_provider());
                }
                self.handle(LinkEvent::AttemptFailed(fault));
            }
            Progress::Done(Ok(ready)) => {
                self.opening = None;
                self.handle(LinkEvent::AttemptSucceeded);
                self.log.on_connected(&self.route.node, &ready.capabilities);
                let mut connection = Connection::new(self.context.clone(), *ready);
                self.context.outlet.deliver(std::mem::take(&mut connection.results));
                self.connection = Some((connection, Checkup::new()));
            }
        }
    }

    fn attempt_status(&self) -> Option<AttemptStatus> {
        let opening = self.opening.as_ref()?;
        Some(AttemptStatus { has_heard: opening.has_heard(), silence: opening.silence() })
    }

    fn handle(&mut self, event: LinkEvent) {
        let actions = self.reconnector.on(event, Instant::now());
        // A server whose replicas do not acknowledge can grant nothing, however well it answers.
        let is_lagging = self.connection.as_ref().is_some_and(|(it, _)| it.replicas_are_lagging())
            && !actions.iter().any(|action| matches!(action, Action::Close(_)));
        for action in actions {
            match action {
                Action::Tell(_) if is_lagging => self.health.tell(Contact::Down),
                action => self.act(action),
            }
        }
        if self.connection.is_none() {
            self.plan_retry();
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Tell(contact) => self.health.tell(contact),
            Action::Connect(reason) => self.connect(reason),
            Action::CancelAttempt => self.opening = None,
            Action::Close(fault) => {
                if let Some((connection, _)) = self.connection.take() {
                    self.context.outlet.deliver(connection.close(&fault));
                }
            }
            Action::FailUnsentJobs(fault) => {
                let jobs = std::mem::take(&mut self.unsent);
                self.context.outlet.deliver(fail_all(jobs, &fault.unsent()).collect());
            }
            Action::LogFailure(fault) => self.log.on_failure(&fault),
            Action::RecheckPrimaries => self.context.recheck.notify_one(),
        }
    }

    fn connect(&mut self, reason: ConnectReason) {
        let (context, route) = (self.context.clone(), self.route.clone());
        let (node, timeouts) = (route.node.clone(), context.connector.timeouts);
        let is_suspect = self.log.is_failing() || reason == ConnectReason::Silence;
        let start =
            move |activity| handshake(context.clone(), route.clone(), activity).map_ok(Box::new);
        self.opening = Some(Opening::new(node, timeouts, is_suspect, start));
    }

    fn plan_retry(&mut self) {
        if self.opening.is_some() {
            return;
        }
        // A holder must be back within the grace of a server that has forgotten.
        let is_needed = !self.unsent.is_empty() || self.context.outlet.holds_a_lease();
        if let Some(pause) = self.reconnector.retry_in(is_needed, Instant::now()) {
            self.retry.as_mut().reset(tokio::time::Instant::now() + pause);
        }
    }
}
