//! What a connection knows of its primary's *epoch*: the time since that last forgot.
//!
//! `epoch.lua` decides whether the server has forgotten, and begins the grace. It runs in the
//! handshake, every second while the service holds a lease, and whenever `epoch_guard.lua` stops a
//! script because the epoch is no longer the one that is known here.
//!
//! A snapshot or a promoted replica has the epoch's key, so that names the process that wrote it
//! twice: by its `run_id`, and for a user without `INFO` by a *mark*. A mark is a random script
//! that has been run once. The script cache is neither saved nor replicated, and no flush of keys empties it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use boot_time::Instant;
use redis::{Cmd, ServerError, Value};

use super::context::Context;
use super::findings::KnownEpoch;
use super::keyspace::Keyspace;
use crate::store::redis::call::{EpochArgs, EpochGuard};
use crate::store::redis::format::millis;
use crate::store::redis::net::fault::{self, Meaning};
use crate::store::redis::net::{Node, Wire};
use crate::store::{Fault, Message};

const SOURCE: &str = concat!(include_str!("../info.lua"), include_str!("../epoch.lua"));
static SHA: LazyLock<String> = LazyLock::new(|| sha1(SOURCE));

const READ_MARK: &str =
    "return string.match(redis.call('MGET', KEYS[1])[1] or '', '^%d+ %d+ %a+ (%x+) ') or ''";

/// Where a primary keeps its epoch.
#[derive(Clone)]
pub(in crate::store::redis) struct EpochPlace {
    pub key: Arc<str>,
    /// On a Cluster, its address and then those of the other primaries.
    addresses: Vec<String>,
}

impl EpochPlace {
    pub fn new(
        key: &str,
        node: &Node,
        primaries: &[(RangeInclusive<u16>, Node)],
        context: &Context,
    ) -> Self {
        let others: BTreeSet<_> = primaries
            .iter()
            .map(|(_, it)| it.address())
            .filter(|it| *it != node.address())
            .collect();
        let all = [node.address()].into_iter().chain(others).filter(|_| context.is_cluster());
        Self { key: key.into(), addresses: all.map(ToString::to_string).collect() }
    }
}

pub(super) struct Epoch {
    place: EpochPlace,
    /// The last one that this service has seen, here or on an earlier connection.
    last: Option<KnownEpoch>,
    state: EpochState,
    /// Whether the lock's scripts can read the key.
    is_seen_by_scripts: bool,
    /// Its end on the server's clock, and a moment on ours by which that has passed.
    grace: Option<(u64, Instant)>,
    is_copy: bool,
    mark: String,
    /// The mark in the key, if the server lacks it and no check has seen to that.
    lacked_mark: String,
    run_id: String,
}

#[derive(Clone, Copy, PartialEq)]
enum EpochState {
    /// The server took no writes during the handshake. Every script is stopped until a check works.
    Unchecked,
    Known,
    /// The key's slot is moving, or has moved.
    OutOfReach,
}

impl Epoch {
    /// The handshake's part.
    pub async fn meet(
        context: &Context,
        place: EpochPlace,
        wire: &mut Wire,
    ) -> Result<Self, Fault> {
        let mut epoch = Self {
            last: context.findings.epoch(&place.key),
            place,
            state: EpochState::Unchecked,
            is_seen_by_scripts: true,
            grace: None,
            is_copy: false,
            mark: format!("{:016x}", fastrand::u64(..)),
            lacked_mark: String::new(),
            run_id: String::new(),
        };
        match epoch.first_check(context, wire).await? {
            Err(error) if !epoch.on_redirection(context, &error) => {
                Err(fault::of_reply(&error, &wire.address))
            }
            _ => Ok(epoch),
        }
    }

    async fn first_check(
        &mut self,
        context: &Context,
        wire: &mut Wire,
    ) -> Result<Result<(), ServerError>, Fault> {
        let key = self.place.key.clone();
        let run = |verb, script: &str| redis::cmd(verb).arg(script).arg(1).arg(&*key).take();
        let mut found = match wire.ask(&run("EVAL", READ_MARK)).await? {
            Value::ServerError(error) => return Ok(Err(error)),
            value => redis::from_redis_value::<String>(value).unwrap_or_default(),
        };
        let script_of = |mark: &str| format!("return 1 -- {mark}");
        if !found.is_empty() {
            match wire.ask(&run("EVALSHA", &sha1(&script_of(&found)))).await? {
                Value::ServerError(error) if Meaning::of(&error) == Meaning::NoScript => {}
                Value::ServerError(error) => return Ok(Err(error)),
                _ => self.mark = std::mem::take(&mut found),
            }
        }
        // The server has the mark before any key names it.
        wire.queue(&run("EVAL", &script_of(&self.mark)));
        self.lacked_mark = found;
        wire.queue(&self.check(context, false));
        wire.reply().await?;
        match wire.reply().await? {
            Value::ServerError(error)
                if matches!(Meaning::of(&error), Meaning::Unavailable | Meaning::Replica) =>
            {
                Ok(Ok(()))
            }
            Value::ServerError(error) => Ok(Err(error)),
            value => self.read(&value).map(Ok).ok_or_else(|| fault::unreadable(&wire.address)),
        }
    }

    /// Its reply is for [`read`](Self::read).
    pub fn check(&self, context: &Context, is_loaded: bool) -> Cmd {
        let (verb, script) = if is_loaded { ("EVALSHA", &**SHA) } else { ("EVAL", SOURCE) };
        let mut cmd = redis::cmd(verb);
        let began = self.began().map(|it| it.to_string()).unwrap_or_default();
        cmd.arg(script).arg(1).arg(&*self.place.key).arg(millis(context.recovery_grace)).arg(began);
        cmd.arg(self.last.map_or(0, |it| it.seen_millis));
        cmd.arg(&self.mark).arg(&self.lacked_mark).arg(&self.run_id).arg(self.channel(context));
        match &self.place.addresses[..] {
            [] => cmd.arg("").take(),
            addresses => cmd.arg(addresses).take(),
        }
    }

    /// Nothing is said on it. That someone listens tells a new process that a missing key was lost.
    pub fn channel(&self, context: &Context) -> String {
        let (prefix, database) =
            (context.encoder.layout.channel_prefix(), context.connector.endpoint.database);
        format!("{prefix}{database}:{}", self.place.key)
    }

    /// `None` if `value` is no reply of the script.
    pub fn read(&mut self, value: &Value) -> Option<()> {
        let (began_micros, ends, left, origin, mark, run_id, seen_millis): (
            _,
            _,
            _,
            String,
            _,
            _,
            _,
        ) = redis::from_redis_value_ref(value).ok()?;
        let over_by = Instant::now().checked_add(Duration::from_millis(left))?;
        (self.last, self.state) =
            (Some(KnownEpoch { began_micros, seen_millis }), EpochState::Known);
        self.lacked_mark.clear();
        self.is_copy = origin == "copy";
        (self.grace, self.mark, self.run_id) =
            ((left > 0).then_some((ends, over_by)), mark, run_id);
        Some(())
    }

    /// Whether `error` says that the key is elsewhere. The next map of a Cluster gives another.
    pub fn on_redirection(&mut self, context: &Context, error: &ServerError) -> bool {
        let is_elsewhere =
            matches!(Meaning::of(error), Meaning::Moved | Meaning::Ask | Meaning::TryAgain);
        if is_elsewhere {
            self.state = EpochState::OutOfReach;
            context.recheck.notify_one();
        }
        is_elsewhere
    }

    /// After a check, for a call that was stopped. If the epoch is still the one that the call
    /// named, then scripts cannot read the key, as behind some proxies.
    pub fn on_stopped(&mut self, sent: &EpochArgs) {
        if self.is_known() && sent.guard.as_ref().map(|guard| guard.began) == self.began() {
            self.is_seen_by_scripts = false;
        }
    }

    fn began(&self) -> Option<u64> {
        self.last.map(|it| it.began_micros)
    }

    pub fn is_known(&self) -> bool {
        self.state == EpochState::Known
    }

    /// What the core is to be told, if this epoch is news to the service.
    pub fn news(&self, context: &Context, wire: &Wire) -> Option<Message> {
        let earlier =
            context.findings.note_epoch(&self.place.key, self.last.filter(|_| self.is_known())?);
        let earlier = earlier.map(|it| it.began_micros);
        let grace_left = self.grace.map(|(_, it)| it.saturating_duration_since(Instant::now()));
        let is_news = earlier != self.began() && (earlier.is_some() || grace_left.is_some());
        is_news.then(|| Message::Forgot {
            server: wire.address.to_string().into(),
            grace_left: grace_left.unwrap_or_default(),
        })
    }

    pub fn args(&self, keyspace: Keyspace) -> EpochArgs {
        let can_read = self.is_seen_by_scripts && keyspace != Keyspace::ByFirstKey;
        let expected = match self.state {
            // No epoch's time starts with a zero.
            EpochState::Unchecked => Some(0),
            EpochState::Known => self.began().filter(|_| can_read),
            EpochState::OutOfReach => None,
        };
        let guard = expected.map(|began| EpochGuard {
            key: self.place.key.clone(),
            began,
            is_declared: keyspace == Keyspace::One,
        });
        let grace = self.grace.filter(|(_, over_by)| Instant::now() < *over_by);
        EpochArgs { guard, grace_ends: grace.map(|(ends, _)| ends), is_copy: self.is_copy }
    }
}

fn sha1(script: &str) -> String {
    sha1_smol::Sha1::from(script).digest().to_string()
}
