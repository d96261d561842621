//! Jobs as script calls, and their replies as results.

use std::sync::Arc;

use redis::{Cmd, Value};

use super::call::{
    Encoder, EpochArgs, QuickReply, QuickStep, Script, ScriptKeys, read_settle_reply,
    read_stay_replies,
};
use super::job::RoutedJob;
use crate::store::{Answer, Message, Reply, Request, Step};

/// The most jobs in one call. Their keys stay far below what Lua can `unpack`.
const MOST_JOBS: usize = 256;

pub(super) struct ScriptCall {
    pub script: Script,
    /// Never empty. Only `quick.lua` and `stay.lua` take more than one.
    pub jobs: Vec<RoutedJob>,
    /// How often the server has not had the script.
    pub misses: u8,
    /// What was known when it was last sent.
    pub epoch: EpochArgs,
}

/// Fails, and names the commands, if the ACL lacks any that the scripts need.
pub(super) fn check_command(encoder: &Encoder, probe_key: Arc<str>) -> Cmd {
    let request = Request::single(probe_key, Step::Check);
    let mut cmd = redis::cmd("EVAL");
    encoder.general(
        &request,
        ScriptKeys::Whole,
        &EpochArgs::default(),
        cmd.arg(Script::of(&request).source()),
    );
    cmd
}

/// What a call did for one of its jobs.
pub(super) enum Outcome {
    Answered(RoutedJob, Reply),
    Again(ScriptCall),
}

impl ScriptCall {
    /// The call that can do whatever the job needs.
    pub fn general(job: RoutedJob) -> Self {
        Self::new(Script::of(&job.request), job)
    }

    fn new(script: Script, job: RoutedJob) -> Self {
        Self { script, jobs: vec![job], misses: 0, epoch: EpochArgs::default() }
    }

    /// Keeps the order of `jobs`, except that one may join an earlier call that has room.
    pub fn plan(jobs: impl IntoIterator<Item = RoutedJob>, batched: bool) -> Vec<Self> {
        let (mut calls, mut open) = (Vec::<Self>::new(), [None::<usize>; Script::COUNT]);
        for job in jobs {
            let script = match QuickStep::of(&job.request)
                .filter(|_| job.script_keys == ScriptKeys::Whole)
            {
                Some(_) => Script::Quick,
                None => Script::of(&job.request),
            };
            let open = &mut open[script as usize];
            if let Some(index) = open.filter(|&index| calls[index].jobs.len() < MOST_JOBS) {
                calls[index].jobs.push(job);
            } else {
                let takes_more = batched && matches!(script, Script::Quick | Script::Stay);
                *open = takes_more.then_some(calls.len());
                calls.push(Self::new(script, job));
            }
        }
        for Self { script, jobs, .. } in calls.iter_mut().filter(|it| it.script == Script::Quick) {
            match &mut jobs[..] {
                // If it meets a rival there, it needs no second round trip.
                [job] if QuickStep::of(&job.request).and_then(QuickStep::short_way).is_some() => {
                    *script = Script::Settle
                }
                jobs => jobs.sort_by_cached_key(|job| {
                    (QuickStep::of(&job.request), job.request.steps[0].ticket())
                }),
            }
        }
        calls
    }

    /// For a call that is about to be sent.
    pub fn set_epoch(&mut self, epoch: EpochArgs) {
        if self.jobs[0].script_keys.reclaims_first(&self.jobs[0].request, &epoch) {
            self.script = Script::Settle;
        }
        self.epoch = epoch;
    }

    /// Whether it only puts back the hold that its job's value needs.
    fn only_reclaims(&self) -> bool {
        self.script == Script::Settle && Script::of(&self.jobs[0].request) == Script::Value
    }

    pub fn command(&self, encoder: &Encoder, is_loaded: bool) -> Cmd {
        let Self { script, jobs, epoch, .. } = self;
        let mut cmd = Cmd::with_capacity(12 + 4 * jobs.len(), 256 + 192 * jobs.len());
        // EVAL also loads the script, so no SCRIPT LOAD has to be permitted.
        if is_loaded {
            cmd.arg("EVALSHA").arg(script.sha());
        } else {
            cmd.arg("EVAL").arg(script.source());
        }
        match script {
            Script::Quick => encoder.quick(jobs.iter().map(|job| &job.request), epoch, &mut cmd),
            Script::Stay => encoder.stay(jobs.iter().map(|job| &job.request), &mut cmd),
            Script::Settle if self.only_reclaims() => {
                encoder.settle(&jobs[0].request, &[], jobs[0].script_keys, epoch, &mut cmd)
            }
            Script::Settle | Script::Check | Script::Value => {
                encoder.general(&jobs[0].request, jobs[0].script_keys, epoch, &mut cmd)
            }
        }
        cmd
    }

    /// Gives the call back if `value` is no reply of its script.
    pub fn read(mut self, value: &Value, mut each: impl FnMut(Outcome)) -> Result<(), Self> {
        if self.script == Script::Stay {
            let Some(replies) = read_stay_replies(value, self.jobs.iter().map(|job| &job.request))
            else {
                return Err(self);
            };
            self.jobs
                .into_iter()
                .zip(replies)
                .for_each(|(job, reply)| each(Outcome::Answered(job, reply)));
            return Ok(());
        }
        if self.only_reclaims() {
            let mut job = self.jobs.remove(0);
            job.request.holds.clear();
            each(Outcome::Again(Self::general(job)));
            return Ok(());
        }
        if self.script != Script::Quick {
            let Some(reply) = read_settle_reply(value, &self.jobs[0].request) else {
                return Err(self);
            };
            each(Outcome::Answered(self.jobs.remove(0), reply));
            return Ok(());
        }
        let Some(quick) = QuickReply::read(value) else { return Err(self) };
        for (index, job) in self.jobs.into_iter().enumerate() {
            each(match quick.reply(index, &job.request) {
                Some(reply) => Outcome::Answered(job, reply),
                None => Outcome::Again(Self::general(job)),
            });
        }
        Ok(())
    }

    /// The answers of a `stay.lua` that Redis would not run. Each waiter then asks in full, and so
    /// follows a migrating slot, or hears of its own error.
    pub fn give_up_staying(self) -> impl Iterator<Item = Message> {
        self.jobs.into_iter().map(|job| job.finish(Ok(Answer::Gone.into())))
    }

    /// After an error, the calls that may still do its jobs: one forbidden key must not fail the
    /// others in its batch, nor full memory hide a holder. Gives the jobs back if there are none.
    pub fn fall_back(self) -> Result<impl Iterator<Item = Self>, Vec<RoutedJob>> {
        if self.script == Script::Quick {
            Ok(self.jobs.into_iter().map(Self::general))
        } else {
            Err(self.jobs)
        }
    }
}
