//! What a connection does about an error reply: ask again, follow it, start afresh or fail the jobs.

use std::time::Instant;

use redis::ServerError;

use super::{Connection, Owed};
use crate::store::redis::call::{Script, ScriptKeys};
use crate::store::redis::job::{RoutedJob, fail_all};
use crate::store::redis::link::context::Redirect;
use crate::store::redis::link::keyspace::Keyspace;
use crate::store::redis::net::Address;
use crate::store::redis::net::fault::{self, Meaning};
use crate::store::redis::script_call::ScriptCall;
use crate::store::{Fault, FaultKind};

/// A migrating slot takes up to four: `MOVED`, `ASK`, `TRYAGAIN`, and `ASK` again for the lock alone.
const MOST_REDIRECTIONS: u8 = 5;

impl Connection {
    pub(super) fn on_error(
        &mut self,
        mut call: ScriptCall,
        error: &ServerError,
    ) -> Result<(), Fault> {
        let (meaning, server) = (Meaning::of(error), &self.wire.address);
        let fault = match meaning {
            Meaning::NoScript if call.misses < 2 => {
                self.loaded.retain(|script| *script != call.script);
                call.misses += 1;
                self.again.push(call);
                return Ok(());
            }
            _ if call.script == Script::Stay => {
                self.results.extend(call.give_up_staying());
                return Ok(());
            }
            Meaning::Moved | Meaning::Ask | Meaning::TryAgain if self.context.is_cluster() => {
                call.jobs.into_iter().for_each(|job| self.redirect(job, meaning, error));
                return Ok(());
            }
            // A proxy in front of a Cluster passes this on while a slot migrates.
            Meaning::TryAgain if call.jobs[0].script_keys == ScriptKeys::Whole => {
                let lock_only = |job| {
                    ScriptCall::general(RoutedJob { script_keys: ScriptKeys::LockOnly, ..job })
                };
                self.again.extend(call.jobs.into_iter().map(lock_only));
                return Ok(());
            }
            Meaning::Moved | Meaning::Ask => {
                const FIX: &str = "a proxy must follow that, as Envoy does with enable_redirection, \
                                   and a Cluster node needs redis+cluster://";
                let fault = fault::of_reply(error, server);
                Fault::new(fault.kind, format!("{}; {FIX}", fault.reason))
            }
            // The name or the sentinels may lead to the new primary by now. A single server that
            // has served this connection, and loads now, has probably been made a replica too.
            Meaning::Replica => return Err(self.start_again(call, error)),
            Meaning::Loading if self.capabilities.is_batched() => {
                return Err(self.start_again(call, error));
            }
            Meaning::CutOff => Fault {
                kind: self.upstream.on_cut_off(call.jobs[0].request.key.clone(), Instant::now()),
                ..fault::of_reply(error, server)
            },
            // It may have been given more shards since the trial.
            Meaning::CrossSlot
                if !self.capabilities.is_by_slot() && self.context.findings.begin_retrial() =>
            {
                return Err(self.start_again(call, error));
            }
            // The next checkup repeats the trial.
            Meaning::CrossSlot if self.capabilities.keyspace == Keyspace::Unknown => {
                Fault { kind: FaultKind::Hindered, ..fault::of_reply(error, server) }
            }
            Meaning::CrossSlot => fault::mistake(
                server,
                "it finds a key's slot in its own way; keep braces out of keys and prefixes, and \
                 make the namespace a hash tag, as in `{shop}:`",
            ),
            _ => fault::of_reply(error, server),
        };
        match call.fall_back() {
            Ok(calls) => self.again.extend(calls),
            Err(jobs) => {
                self.results.extend(fail_all(jobs, &fault));
                if fault.kind == FaultKind::Outage {
                    self.context.recheck.notify_one();
                }
                // A waiter with no deadline would never show it.
                if meaning == Meaning::Unknown
                    && !std::mem::replace(&mut self.has_logged_unknown_error, true)
                {
                    let error = fault.to_error();
                    self.context.outlet.log(move || tracing::warn!(%error, "cannot use Redis"));
                }
            }
        }
        Ok(())
    }

    /// The fault that ends this connection, and `call` with it.
    fn start_again(&mut self, call: ScriptCall, error: &ServerError) -> Fault {
        self.owed.push_front(Owed::Call(call));
        self.context.recheck.notify_one();
        fault::of_reply(error, &self.wire.address)
    }

    fn redirect(&mut self, mut job: RoutedJob, meaning: Meaning, error: &ServerError) {
        job.redirections += 1;
        job.asking = meaning == Meaning::Ask;
        match meaning {
            Meaning::Moved => self.context.recheck.notify_one(),
            // Only the slot's owner knows whether the lock itself has moved, so start there again.
            Meaning::TryAgain => job.script_keys = ScriptKeys::LockOnly,
            _ => {}
        }
        if job.redirections > MOST_REDIRECTIONS {
            let reason = format!("{}: too many redirections", self.wire.address);
            return self.results.push(job.finish(Err(Fault::new(FaultKind::Transient, reason))));
        }
        let to = redirect_target(error).filter(|_| meaning != Meaning::TryAgain);
        // The receiver goes only with the runtime, and then nobody waits for the job.
        drop(self.context.redirects.send(Redirect { job, to }));
    }
}

/// From `3999 10.0.0.7:6379`. The host may be empty, or `?`.
fn redirect_target(error: &ServerError) -> Option<Address> {
    let (_, target) = error.details()?.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']).to_owned();
    Some(Address::Tcp { host, port: port.parse().ok()? })
}
