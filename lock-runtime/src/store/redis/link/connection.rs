//! Runs jobs on one connection: sends their calls, and matches each reply to what is owed.

mod epoch_checks;
mod error_replies;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use redis::{Cmd, Value};

use super::context::{Context, Redirect};
use super::epoch::Epoch;
use super::handshake::{Capabilities, Ready};
use super::keyspace::{Keyspace, Trial};
use super::replicas::Replicas;
use super::upstream::Upstream;
use crate::store::redis::call::{Script, is_stale};
use crate::store::redis::format::read_push;
use crate::store::redis::job::{RoutedJob, fail_all};
use crate::store::redis::net::{Incoming, Silence, Tick, Wire, fault};
use crate::store::redis::script_call::{Outcome, ScriptCall};
use crate::store::{Fault, FaultKind, Message, Reply};

/// How often waiters ask when they cannot be woken. It trades 25 ms on an average hand-over against
/// 20 scripts a second for each key.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Results are delivered once there are this many, even if more can be read. It is two full
/// batches, so a flood of replies does not keep a renewal from the core.
const MOST_RESULTS: usize = 512;

pub(super) enum Observation {
    Heard,
    Tick(Tick),
    /// The connection must be closed.
    Broken(Fault),
}

/// What a reply will be the reply to.
enum Owed {
    Call(ScriptCall),
    Wait,
    Subscribe,
    Trial(Trial),
    Epoch,
    /// `ASKING` or `PING`.
    Nothing,
}

pub(super) struct Connection {
    context: Arc<Context>,
    pub wire: Wire,
    subscription: Option<Wire>,
    pub capabilities: Capabilities,
    owed: VecDeque<Owed>,
    silence: Silence,
    /// The scripts that the server is thought to have.
    loaded: Vec<Script>,
    replicas: Replicas,
    upstream: Upstream,
    has_logged_unknown_error: bool,
    epoch: Option<Epoch>,
    is_checking_epoch: bool,
    /// Calls that found another epoch than they named, and wait for that check.
    stopped: Vec<ScriptCall>,
    /// Whether it has sent a job since the last checkup.
    has_sent: bool,
    /// Calls to send once all that has come has been read.
    again: Vec<ScriptCall>,
    /// For the link to deliver.
    pub results: Vec<Message>,
}

impl Connection {
    pub fn new(context: Arc<Context>, ready: Ready) -> Self {
        let Ready { wire, subscription, capabilities, epoch } = ready;
        let limit = context.connector.timeouts.silence;
        context.findings.on_connected();
        context.findings.set_hides_servers(capabilities.hides_servers());
        Self {
            replicas: Replicas::new(context.replica_acks, limit / 2),
            silence: Silence::new(limit),
            upstream: Upstream::default(),
            has_logged_unknown_error: false,
            owed: VecDeque::new(),
            loaded: Vec::new(),
            again: Vec::new(),
            results: Vec::from_iter(epoch.as_ref().and_then(|it| it.news(&context, &wire))),
            epoch,
            is_checking_epoch: false,
            stopped: Vec::new(),
            has_sent: false,
            context,
            wire,
            subscription,
            capabilities,
        }
    }

    pub fn send(&mut self, jobs: impl IntoIterator<Item = RoutedJob>) {
        self.has_sent = true;
        for call in ScriptCall::plan(jobs, self.capabilities.is_batched()) {
            self.send_call(call);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.owed.is_empty()
    }

    /// Writes a job from this thread. Its reply is for `task` to read.
    pub fn send_now(&mut self, job: RoutedJob, task: &Waker) {
        self.send([job]);
        let written = self.wire.poll_write(&mut task::Context::from_waker(task));
        // The task must write the rest, and notice if no answer comes.
        if !matches!(written, Poll::Ready(Ok(()))) || !self.silence.will_tick() {
            task.wake_by_ref();
        }
    }

    /// Shows whether an idle connection still lives, and repeats what the handshake could not do.
    pub fn check(&mut self) {
        self.context.findings.set_hides_servers(self.capabilities.hides_servers());
        if self.capabilities.may_subscribe_later() {
            let channel = self.context.encoder.channel();
            self.queue(redis::cmd("SUBSCRIBE").arg(channel), Owed::Subscribe);
        }
        if self.capabilities.keyspace == Keyspace::Unknown {
            let stem = self.context.encoder.layout.probe();
            let trial = Trial::start(&stem, |command| self.wire.queue(command));
            self.owe(Owed::Trial(trial));
        } else if self.owed.is_empty() {
            self.queue(&redis::cmd("PING"), Owed::Nothing);
        }
        if let Some(subscription) = &mut self.subscription {
            subscription.queue(&redis::cmd("PING"));
        }
    }

    pub fn silence(&self) -> Duration {
        self.silence.length()
    }

    pub fn replicas_are_lagging(&self) -> bool {
        self.replicas.are_lagging()
    }

    /// Whether the server has been told to keep silent for a while.
    pub fn is_in_wait(&self) -> bool {
        matches!(self.owed.front(), Some(Owed::Wait))
    }

    pub fn poll(&mut self, cx: &mut task::Context) -> Poll<Observation> {
        match self.read_all(cx) {
            // It has worked, so whatever broke it, only the next handshake can tell what lasts.
            Err(fault) => {
                Poll::Ready(Observation::Broken(Fault { kind: FaultKind::Transient, ..fault }))
            }
            Ok(true) => Poll::Ready(Observation::Heard),
            Ok(false) if self.owed.is_empty() => Poll::Pending,
            Ok(false) => self
                .silence
                .poll_tick(cx, || self.wire.activity.take_progress())
                .map(Observation::Tick),
        }
    }

    /// Gives every job that is left its fault.
    pub fn close(mut self, fault: &Fault) -> Vec<Message> {
        let sent = self.owed.into_iter().filter_map(|owed| match owed {
            Owed::Call(call) => Some(call),
            _ => None,
        });
        let jobs = sent.chain(self.again).chain(self.stopped).flat_map(|call| call.jobs);
        let fault = Fault { may_have_arrived: true, ..fault.clone() };
        self.results.extend(fail_all(jobs.chain(self.replicas.into_jobs()), &fault));
        self.results
    }

    fn send_call(&mut self, mut call: ScriptCall) {
        call.set_epoch(self.epoch_args());
        // Only the settle script knows what to do in a grace.
        if call.script == Script::Quick && call.epoch.grace_ends.is_some() {
            return call.jobs.into_iter().for_each(|job| self.send_call(ScriptCall::general(job)));
        }
        if call.jobs[0].asking {
            self.queue(&redis::cmd("ASKING"), Owed::Nothing);
        }
        let is_loaded = self.loaded.contains(&call.script);
        if !is_loaded {
            self.loaded.push(call.script);
        }
        let encoder = self.context.encoder_for(self.capabilities.is_by_slot());
        // Behind a proxy, another call may have loaded the script on another server only.
        let command = call.command(encoder, is_loaded && call.misses < 2);
        self.queue(&command, Owed::Call(call));
    }

    fn queue(&mut self, command: &Cmd, owed: Owed) {
        self.wire.queue(command);
        self.owe(owed);
    }

    fn owe(&mut self, owed: Owed) {
        if self.owed.is_empty() {
            self.silence.restart();
        }
        self.owed.push_back(owed);
    }

    /// Whether anything came.
    fn read_all(&mut self, cx: &mut task::Context) -> Result<bool, Fault> {
        let mut heard = false;
        while self.results.len() < MOST_RESULTS {
            let incoming = match (self.wire.poll_next(cx)?, &mut self.subscription) {
                (Poll::Ready(incoming), _) => incoming,
                (Poll::Pending, None) => break,
                (Poll::Pending, Some(subscription)) => match subscription.poll_next(cx)? {
                    Poll::Ready(Incoming::Reply(_)) => continue,
                    Poll::Ready(message) => message,
                    Poll::Pending => break,
                },
            };
            heard = true;
            match incoming {
                Incoming::Reply(value) => self.on_reply(value)?,
                Incoming::Message(text) => self.results.extend(read_push(&text).map(Message::Push)),
            }
        }
        if heard {
            self.on_heard();
        }
        Ok(heard)
    }

    fn on_heard(&mut self) {
        self.wire.activity.take_progress();
        self.silence.restart();
        for call in std::mem::take(&mut self.again) {
            self.send_call(call);
        }
        if let Some(wait) = self.replicas.next_wait() {
            self.queue(&wait, Owed::Wait);
        }
    }

    fn on_reply(&mut self, value: Value) -> Result<(), Fault> {
        match (self.owed.pop_front(), value) {
            (Some(Owed::Call(call)), Value::ServerError(error)) => self.on_error(call, &error)?,
            (Some(Owed::Call(call)), value) if call.epoch.guard.is_some() && is_stale(&value) => {
                self.stopped.push(call);
                self.check_epoch();
            }
            (Some(Owed::Epoch), value) => self.on_epoch(&value)?,
            (Some(Owed::Call(call)), value) => self.on_result(call, &value)?,
            (Some(Owed::Wait), value) => self.on_acknowledgements(value)?,
            (Some(Owed::Subscribe), Value::ServerError(_)) => {}
            (Some(Owed::Subscribe), _) => self.capabilities.unsubscribed = None,
            (Some(Owed::Trial(mut trial)), value) => match trial.read(value, &self.wire.address)? {
                Some(keyspace) => self.capabilities.keyspace = keyspace,
                None => self.owed.push_front(Owed::Trial(trial)),
            },
            (Some(Owed::Nothing), Value::Okay | Value::SimpleString(_) | Value::ServerError(_)) => {
            }
            (Some(Owed::Nothing), Value::Array(pong)) if is_pong(&pong) => {}
            (Some(Owed::Nothing) | None, _) => return Err(self.out_of_step()),
        }
        Ok(())
    }

    /// No later reply can be trusted to be that of its call.
    fn out_of_step(&self) -> Fault {
        Fault::new(FaultKind::Transient, format!("{}: replies are out of step", self.wire.address))
    }

    fn on_result(&mut self, call: ScriptCall, value: &Value) -> Result<(), Fault> {
        let polls = self.capabilities.polls();
        let has_other_name = self.capabilities.is_by_slot() && !self.context.is_cluster();
        let read = call.read(value, |outcome| match outcome {
            Outcome::Again(call) => self.again.push(call),
            Outcome::Answered(job, mut reply) => {
                self.upstream.on_answer(&job.request.key);
                if let Some(script_keys) =
                    job.script_keys.next(&job.request, &mut reply.answers[0], has_other_name)
                {
                    let job = RoutedJob { script_keys, asking: false, redirections: 0, ..job };
                    return drop(self.context.redirects.send(Redirect { job, to: None }));
                }
                if let (true, Reply { snapshot: Some(snapshot), .. }) = (polls, &mut reply) {
                    let next_expiry = snapshot.next_expiry.unwrap_or(POLL_INTERVAL);
                    snapshot.next_expiry = Some(next_expiry.min(POLL_INTERVAL));
                }
                let answered = self.replicas.hold_back(job, reply);
                self.results.extend(answered.map(|(job, reply)| job.finish(Ok(reply))));
            }
        });
        read.map_err(|call| {
            let fault =
                Fault { kind: FaultKind::Unexplained, ..fault::unreadable(&self.wire.address) };
            self.results.extend(fail_all(call.jobs, &fault));
            self.out_of_step()
        })
    }

    fn on_acknowledgements(&mut self, value: Value) -> Result<(), Fault> {
        let (wanted, server) = (self.replicas.wanted, &self.wire.address);
        let (lagging, result) = match value {
            Value::Int(count) if count >= wanted.into() => (false, Ok(())),
            Value::Int(_) => {
                self.context.recheck.notify_one();
                let reason =
                    format!("{server}: fewer than {wanted} replicas acknowledged the lock");
                (true, Err(Fault::new(FaultKind::Outage, reason)))
            }
            Value::ServerError(error) => (false, Err(fault::of_reply(&error, server))),
            _ => return Err(self.out_of_step()),
        };
        let held_back = self.replicas.end_wait(lagging).into_iter();
        self.results
            .extend(held_back.map(|(job, reply)| job.finish(result.clone().map(|()| reply))));
        Ok(())
    }
}

/// As some servers answer `PING` on a subscribed connection.
fn is_pong(parts: &[Value]) -> bool {
    matches!(parts, [Value::BulkString(kind), _] if kind == b"pong")
}
