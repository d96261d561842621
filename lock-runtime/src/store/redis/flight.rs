//! Carries a batch of jobs over one connection, until each has a result or another destination.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, RedisError, Value};
use tokio::sync::mpsc;

use super::call::{Encoder, QuickReply, QuickStep, Reach, Script, read_settle_reply};
use super::connector::Connector;
use super::fault;
use super::job::Job;
use super::url::Address;
use crate::store::{Answer, Fault, FaultKind, Host, Reply, Step};

/// How often waiters ask when they cannot be woken.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What all the links of a store share.
pub(super) struct Context {
    pub connector: Connector,
    pub encoder: Encoder,
    pub replica_acks: u32,
    pub host: Host,
    pub detours: mpsc::UnboundedSender<Detour>,
    /// Rung when there is reason to doubt the map of servers.
    pub doubt: tokio::sync::Notify,
}

impl Context {
    pub fn finish(&self, results: impl IntoIterator<Item = (Job, Result<Reply, Fault>)>) {
        self.host.deliver(results.into_iter().map(|(job, result)| job.finish(result)).collect());
    }
}

/// A job to send again: to this server, or else wherever its key belongs.
pub(super) struct Detour(pub Job, pub Option<Address>);

/// Remembers that a server took connections but left a lock unanswered or unreplicated.
#[derive(Default)]
pub(super) struct Stall(Mutex<Option<(Fault, Instant)>>);

impl Stall {
    fn set(&self, state: Option<(Fault, Instant)>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = state;
    }

    /// Once it has lapsed, requests go through and show whether the server has recovered.
    pub fn fault(&self) -> Option<Fault> {
        let state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state
            .as_ref()
            .filter(|(_, lapses)| Instant::now() < *lapses)
            .map(|(fault, _)| fault.clone())
    }
}

/// One connection, and what is known about it.
pub(super) struct Session {
    pub context: Arc<Context>,
    pub address: Address,
    pub connection: MultiplexedConnection,
    pub subscribed: bool,
    pub stall: Arc<Stall>,
    /// For each script, whether the server is thought to have it.
    pub cached: [AtomicBool; Script::COUNT],
    /// Tells the link that this connection is of no more use.
    pub broken: mpsc::UnboundedSender<Fault>,
}

struct Call {
    script: Script,
    jobs: Vec<Job>,
}

/// The fruit of one round trip.
struct Round {
    results: Vec<(Job, Result<Reply, Fault>)>,
    again: Vec<Call>,
}

impl Round {
    fn settle(&mut self, job: Job) {
        self.again.push(Call { script: Script::of(&job.request), jobs: vec![job] });
    }

    fn fail(&mut self, jobs: Vec<Job>, fault: &Fault) {
        self.results.extend(jobs.into_iter().map(|job| (job, Err(fault.clone()))));
    }
}

impl Session {
    pub async fn fly(&self, jobs: Vec<Job>) {
        let mut calls = self.plan(jobs);
        while !calls.is_empty() {
            let results = Vec::with_capacity(calls.iter().map(|call| call.jobs.len()).sum());
            let mut round = Round { results, again: Vec::new() };
            match self.exchange(&calls).await {
                Ok(values) => {
                    if self.context.replica_acks == 0 {
                        self.stall.set(None);
                    }
                    for (call, value) in calls.into_iter().zip(values) {
                        self.interpret(call, value, &mut round);
                    }
                }
                Err(fault) => {
                    self.note_stall(&fault);
                    calls.into_iter().for_each(|call| round.fail(call.jobs, &fault));
                }
            }
            if self.context.replica_acks > 0 {
                self.await_replicas(&mut round).await;
            }
            self.context.finish(round.results);
            calls = round.again;
        }
    }

    fn note_stall(&self, fault: &Fault) {
        if fault.kind == FaultKind::Outage {
            self.stall.set(Some((
                fault.clone().unsent(),
                Instant::now() + self.context.connector.timeout * 2,
            )));
        }
    }

    pub async fn ping(&self) {
        let mut ping = redis::pipe();
        ping.cmd("PING");
        // Any reply shows that the socket lives, and `send` reports the lack of one.
        let _ = self.send(&ping).await;
    }

    fn plan(&self, mut jobs: Vec<Job>) -> Vec<Call> {
        let quick_step =
            |job: &Job| QuickStep::of(&job.request).filter(|_| job.reach == Reach::Whole);
        let alone = |job: Job| {
            let script =
                if quick_step(&job).is_some() { Script::Quick } else { Script::of(&job.request) };
            Call { script, jobs: vec![job] }
        };
        if !self.context.encoder.layout.spans_slots() {
            return jobs.into_iter().map(alone).collect();
        }
        let mut calls: Vec<_> =
            jobs.extract_if(.., |job| quick_step(job).is_none()).map(alone).collect();
        if !jobs.is_empty() {
            jobs.sort_by_cached_key(|job| (quick_step(job), job.request.steps[0].ticket()));
            calls.push(Call { script: Script::Quick, jobs });
        }
        calls
    }

    /// One value for each call.
    async fn exchange(&self, calls: &[Call]) -> Result<Vec<Value>, Fault> {
        let mut pipeline = redis::Pipeline::with_capacity(calls.len());
        for Call { script, jobs } in calls {
            if jobs[0].asking {
                pipeline.cmd("ASKING");
            }
            let mut cmd = Cmd::with_capacity(10 + 4 * jobs.len(), 128 + 192 * jobs.len());
            // EVAL also loads the script, so no SCRIPT LOAD has to be permitted.
            if self.cached[*script as usize].swap(true, Ordering::Relaxed) {
                cmd.arg("EVALSHA").arg(script.sha());
            } else {
                cmd.arg("EVAL").arg(script.source());
            }
            match script {
                Script::Quick => {
                    self.context.encoder.quick(jobs.iter().map(|job| &job.request), &mut cmd)
                }
                _ => self.context.encoder.settle(&jobs[0].request, jobs[0].reach, &mut cmd),
            }
            pipeline.add_command(cmd);
        }
        let mut values = self.send(&pipeline).await?.into_iter();
        let value_of =
            |call: &Call| values.nth(usize::from(call.jobs[0].asking)).unwrap_or_default();
        Ok(calls.iter().map(value_of).collect())
    }

    async fn send(&self, pipeline: &redis::Pipeline) -> Result<Vec<Value>, Fault> {
        let mut connection = self.connection.clone();
        let exchange = connection.req_packed_commands(pipeline, 0, pipeline.len());
        let result = self.context.connector.bounded(&self.address, exchange).await;
        result.inspect_err(|fault| drop(self.broken.send(fault.clone())))
    }

    fn interpret(&self, mut call: Call, value: Value, round: &mut Round) {
        if let Value::ServerError(error) = value {
            return self.on_error(call, &error.into(), round);
        }
        if call.script == Script::Quick {
            let quick = QuickReply::read(&value);
            for (index, job) in call.jobs.into_iter().enumerate() {
                match quick.as_ref().and_then(|quick| quick.reply(index, &job.request)) {
                    Some(reply) => round.results.push((job, Ok(reply))),
                    None => round.settle(job),
                }
            }
            return;
        }
        let job = call.jobs.remove(0);
        let unreadable = || {
            Fault::new(
                FaultKind::Config,
                format!("{}: unreadable reply from a script", self.address),
            )
        };
        let mut reply = read_settle_reply(&value, &job.request).ok_or_else(unreadable);
        if let (false, Ok(Reply { snapshot: Some(snapshot), .. })) = (self.subscribed, &mut reply) {
            snapshot.next_expiry =
                Some(snapshot.next_expiry.unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL));
        }
        round.results.push((job, reply));
    }

    fn on_error(&self, call: Call, error: &RedisError, round: &mut Round) {
        let code = error.code().unwrap_or_default();
        if code == "NOSCRIPT" {
            self.cached[call.script as usize].store(false, Ordering::Relaxed);
            return round.again.push(call);
        }
        if matches!(code, "MOVED" | "ASK" | "TRYAGAIN") {
            return call.jobs.into_iter().for_each(|job| self.redirect(job, code, error, round));
        }
        // One forbidden key must not fail the others in its batch, nor full memory hide a holder.
        if call.script == Script::Quick {
            return call.jobs.into_iter().for_each(|job| round.settle(job));
        }
        let fault = fault::classify(error, &self.address);
        // The name or the sentinels may lead to the new primary by now.
        if fault.reason.contains("READONLY") {
            let _ = self.broken.send(fault.clone());
        }
        self.context.doubt.notify_one();
        round.fail(call.jobs, &fault);
    }

    fn redirect(&self, mut job: Job, code: &str, error: &RedisError, round: &mut Round) {
        job.redirections += 1;
        if job.redirections > 5 {
            let fault =
                Fault::new(FaultKind::Passing, format!("{}: too many redirections", self.address));
            return round.fail(vec![job], &fault);
        }
        let target = error.redirect_node().and_then(|(node, _)| {
            let (host, port) = node.rsplit_once(':')?;
            Some(self.address.neighbour(host, port.parse().ok()?))
        });
        job.asking = code == "ASK";
        match code {
            "MOVED" => self.context.doubt.notify_one(),
            // Only the slot's owner knows whether the lock itself has moved, so start there again.
            "TRYAGAIN" => job.reach = Reach::LockOnly,
            _ => {}
        }
        // The receiver goes only with the runtime, and then nobody waits for the job.
        let _ = self.context.detours.send(Detour(job, target));
    }

    /// Fails the grants and renewals of a round unless enough replicas have them.
    async fn await_replicas(&self, round: &mut Round) {
        let gives_lease = |(job, result): &(Job, Result<Reply, Fault>)| {
            let answers = result.iter().flat_map(|reply| &reply.answers);
            let mut answered = job.request.steps.iter().zip(answers);
            answered.any(|pair| {
                matches!(pair, (_, Answer::Granted(_)) | (Step::Renew { .. }, Answer::Done))
            })
        };
        let mut leases: Vec<_> =
            round.results.extract_if(.., |result| gives_lease(result)).collect();
        if leases.is_empty() {
            return;
        }
        self.context.finish(std::mem::take(&mut round.results));

        let wanted = self.context.replica_acks;
        let mut wait = redis::pipe();
        wait.cmd("WAIT").arg(wanted).arg(super::format::millis(self.context.connector.timeout / 2));
        let fault = match self.send(&wait).await.map(|mut values| values.pop()) {
            Ok(Some(Value::Int(count))) if count >= wanted.into() => None,
            Ok(Some(Value::ServerError(error))) => {
                Some(fault::classify(&error.into(), &self.address))
            }
            Ok(_) => {
                self.context.doubt.notify_one();
                let reason =
                    format!("{}: fewer than {wanted} replicas acknowledged the lock", self.address);
                Some(Fault::new(FaultKind::Outage, reason))
            }
            Err(fault) => Some(fault),
        };
        self.stall.set(None);
        if let Some(fault) = fault {
            self.note_stall(&fault);
            leases.iter_mut().for_each(|(_, result)| *result = Err(fault.clone()));
        }
        round.results = leases;
    }
}
