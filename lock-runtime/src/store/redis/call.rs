//! Requests as script calls, and the scripts' replies as [`Reply`]s.

mod script;
mod stay;
mod value;

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};
use smallvec::SmallVec;

pub(crate) use self::script::{SCRIPT_COMMANDS, Script};
pub(super) use self::stay::read_stay_replies;
use super::format::{self, Signature, millis};
use super::layout::Layout;
use crate::model::{Identity, Mode, Stamp, TicketNumber};
use crate::store::{Answer, Page, Reply, Request, Snapshot, Step, Token};

/// What `quick.lua` can do for a request, in the order that it takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QuickStep {
    Take,
    Release,
    Renew,
}

impl QuickStep {
    pub fn of(request: &Request) -> Option<Self> {
        match request.steps[..] {
            _ if request.contended => None,
            [Step::Acquire { mode: Mode::Exclusive, .. }] => Some(Self::Take),
            [Step::Release { min_hold_left: Duration::ZERO, .. }] => Some(Self::Release),
            [Step::Renew { desc: None, .. }] => Some(Self::Renew),
            _ => None,
        }
    }

    /// How the settle script may do the same for one lock, before it looks at everything.
    pub fn short_way(self) -> Option<&'static str> {
        match self {
            Self::Take => Some("take"),
            Self::Release => Some("release"),
            Self::Renew => None,
        }
    }
}

/// Which of a lock's keys a script is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScriptKeys {
    Whole,
    /// A migrating slot refuses a script with several keys, but not one with a single key.
    LockOnly,
    /// The second part of a value's step, after `LockOnly`.
    ValueOnly,
    /// The value under its [other](Layout::other) name. It has the stamp that was found before.
    OtherName(Stamp),
}

/// What a call is told of its server's epoch. The default is that of a service with no grace.
#[derive(Clone, Default)]
pub(super) struct EpochArgs {
    pub guard: Option<EpochGuard>,
    /// In milliseconds on the server's clock. `None` once the grace is certain to be over.
    pub grace_ends: Option<u64>,
    /// Whether the server has an earlier state of the one that confirmed the holds. Any other may
    /// have run beside that one, so a renewal there says nothing of what was granted here.
    pub is_copy: bool,
}

/// Stops a script that could grant, if the server is in another epoch by then.
#[derive(Clone)]
pub(super) struct EpochGuard {
    pub key: Arc<str>,
    pub began: u64,
    /// Whether the key may be among a script's keys, whatever the others are.
    pub is_declared: bool,
}

impl EpochArgs {
    fn declared_key(&self) -> Option<&str> {
        self.guard.as_ref().filter(|guard| guard.is_declared).map(|guard| &*guard.key)
    }

    /// The arguments of `epoch_guard.lua`.
    fn write_guard(&self, cmd: &mut Cmd) {
        match &self.guard {
            Some(guard) => cmd.arg(&*guard.key).arg(guard.began),
            None => cmd.arg("").arg(""),
        };
    }
}

/// Whether `epoch_guard.lua` has stopped a script.
pub(super) fn is_stale(value: &Value) -> bool {
    bytes(value) == Some(b"stale")
}

type SideKey = fn(&Layout, &str, &mut Vec<u8>);

/// Writes one client's script calls.
pub(super) struct Encoder {
    pub layout: Layout,
    signature: Signature,
    channel_prefix: String,
}

/// Builds a command's arguments in one reused buffer.
struct Args<'a> {
    cmd: &'a mut Cmd,
    buffer: Vec<u8>,
}

impl Args<'_> {
    fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.buffer.clear();
        write(&mut self.buffer);
        self.cmd.arg(&self.buffer[..]);
    }
}

impl Encoder {
    pub fn new(layout: Layout, identity: &Identity) -> Self {
        Self {
            channel_prefix: layout.channel_prefix(),
            layout,
            signature: Signature::new(identity),
        }
    }

    pub fn channel(&self) -> String {
        format!("{}{}", self.channel_prefix, self.signature.client)
    }

    /// Appends the keys and arguments of the script that [`Script::of`] gives for `request`.
    pub fn general(
        &self,
        request: &Request,
        script_keys: ScriptKeys,
        epoch: &EpochArgs,
        cmd: &mut Cmd,
    ) {
        match &request.steps[..] {
            [Step::Check] => _ = cmd.arg(1).arg(&*request.key).arg(&SCRIPT_COMMANDS),
            [Step::Value(step)] => self.value(&request.key, step, script_keys, epoch, cmd),
            [Step::Stay(_)] => self.stay([request].into_iter(), cmd),
            steps => self.settle(request, steps, script_keys, epoch, cmd),
        }
    }

    /// Appends the keys and arguments of the settle script, for the holds of `request` and for `steps`.
    pub fn settle(
        &self,
        request: &Request,
        steps: &[Step],
        script_keys: ScriptKeys,
        epoch: &EpochArgs,
        cmd: &mut Cmd,
    ) {
        const INFALLIBLE: &str = "writing to a Vec cannot fail";
        let (lock, is_whole) = (&*request.key, script_keys == ScriptKeys::Whole);
        let mut args = Args { cmd, buffer: Vec::with_capacity(128) };
        // The lock comes first, since a proxy may route a script by its first key.
        if is_whole {
            let side_keys: [SideKey; 4] =
                [Layout::queue, Layout::counter, Layout::back, Layout::absent];
            args.cmd.arg(1 + side_keys.len() + epoch.declared_key().iter().len()).arg(lock);
            for name_of in side_keys {
                args.add(|name| name_of(&self.layout, lock, name));
            }
            epoch.write_guard(args.cmd.arg(epoch.declared_key()));
        } else {
            EpochArgs::default().write_guard(args.cmd.arg(1).arg(lock));
        }
        args.cmd.arg(&self.channel_prefix).arg(&self.signature.client).arg(&self.signature.process);
        let quick_step = QuickStep::of(request).filter(|_| is_whole && epoch.grace_ends.is_none());
        args.cmd.arg(quick_step.and_then(QuickStep::short_way).unwrap_or_default());
        args.cmd.arg(epoch.grace_ends.unwrap_or(0));
        let mut holds = request.holds.iter().filter(|_| epoch.grace_ends.is_some());
        args.add(|out| {
            holds
                .try_for_each(|hold| format::write_hold(hold, epoch.is_copy, out))
                .expect(INFALLIBLE)
        });
        for step in steps {
            args.add(|out| format::write_step(step, out).expect(INFALLIBLE));
        }
    }

    /// Appends the keys and arguments of `quick.lua` for requests that are sorted by [`QuickStep`].
    pub fn quick<'a>(
        &self,
        requests: impl Iterator<Item = &'a Request> + Clone,
        epoch: &EpochArgs,
        cmd: &mut Cmd,
    ) {
        let count = |quick_step| {
            requests.clone().filter(|request| QuickStep::of(request) == Some(quick_step)).count()
        };
        let [takes, releases, renewals] =
            [QuickStep::Take, QuickStep::Release, QuickStep::Renew].map(count);
        let epoch_key = epoch.declared_key().filter(|_| takes > 0);
        cmd.arg(2 * takes + releases + renewals + takes.min(1) + epoch_key.iter().len());
        let mut args = Args { cmd, buffer: Vec::with_capacity(128) };
        for request in requests.clone() {
            args.cmd.arg(&*request.key);
        }
        for request in requests.clone().take(takes) {
            args.add(|name| self.layout.queue(&request.key, name));
        }
        for request in requests.clone().take(takes.min(1)) {
            args.add(|name| self.layout.counter(&request.key, name));
        }
        epoch.write_guard(args.cmd.arg(epoch_key));
        args.cmd.arg(takes).arg(releases).arg(renewals);
        let runs =
            (1_usize..).zip(requests.filter_map(|request| CommonTerms::of(&request.steps[0])));
        self.write_runs(runs.clone().skip(takes), &mut args);
        self.write_runs(runs.take(takes), &mut args);
    }

    fn write_line(&self, common: &CommonTerms<'_>, out: &mut Vec<u8>) {
        format::write_mark(&self.signature.client, common.ticket, out);
        if let Some(desc) = common.desc {
            out.extend_from_slice(self.signature.process.as_bytes());
            format::write_desc(desc, out);
        }
    }

    fn write_runs<'a>(
        &self,
        locks: impl Iterator<Item = (usize, CommonTerms<'a>)>,
        args: &mut Args<'_>,
    ) {
        let mut locks = locks.peekable();
        while let Some((position, common)) = locks.next() {
            if locks.peek().is_some_and(|(_, next)| *next == common) {
                continue;
            }
            args.cmd.arg(position);
            args.add(|out| self.write_line(&common, out));
            args.cmd.arg(millis(common.lease));
        }
    }
}

/// What neighbours in a call of `quick.lua` must share to be described once.
#[derive(PartialEq)]
struct CommonTerms<'a> {
    ticket: TicketNumber,
    lease: Duration,
    desc: Option<&'a str>,
}

impl<'a> CommonTerms<'a> {
    fn of(step: &'a Step) -> Option<Self> {
        let (lease, desc) = match step {
            Step::Acquire { lease, desc, .. } => (*lease, Some(&**desc)),
            Step::Renew { lease, .. } => (*lease, None),
            _ => (Duration::ZERO, None),
        };
        Some(Self { ticket: step.ticket()?, lease, desc })
    }
}

fn int(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        _ => None,
    }
}

/// What `quick.lua` did.
pub(super) struct QuickReply {
    token: Option<Token>,
    floor: Token,
    /// Positions of the requests that it left, from 1.
    left: Vec<i64>,
}

impl QuickReply {
    pub fn read(value: &Value) -> Option<Self> {
        let [token, now, left @ ..] = value.as_sequence()? else { return None };
        let mut left = left.iter().map(int).collect::<Option<Vec<_>>>()?;
        left.sort_unstable();
        Some(Self {
            token: format::read_token(int(token)?),
            floor: format::read_token(int(now)?.checked_sub(1)?)?,
            left,
        })
    }

    /// `None` if the request at `index` needs the settle script.
    pub fn reply(&self, index: usize, request: &Request) -> Option<Reply> {
        self.left.binary_search(&(index as i64 + 1)).err()?;
        let answer = match QuickStep::of(request)? {
            QuickStep::Take => Answer::Granted(self.token?),
            QuickStep::Release | QuickStep::Renew => Answer::Done,
        };
        let floor = if request.renews() { self.floor } else { Token::default() };
        Some(Reply { floor, ..answer.into() })
    }
}

fn read_answer(value: &Value) -> Option<Answer> {
    match int(value)? {
        0 => Some(Answer::Done),
        -1 => Some(Answer::Blocked),
        -2 => Some(Answer::Gone),
        -3 => Some(Answer::Later),
        -4 => Some(Answer::Grace),
        stamp @ ..-4 => Some(Answer::Stamp(Stamp(stamp.unsigned_abs()))),
        token => format::read_token(token).map(Answer::Granted),
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

/// Reads the reply of the script that [`Script::of`] gives for `request`.
pub(super) fn read_settle_reply(value: &Value, request: &Request) -> Option<Reply> {
    match Script::of(request) {
        Script::Check => return int(value).map(|_| Answer::Done.into()),
        Script::Value => return value::read_value_answer(value).map(Reply::from),
        Script::Stay => return read_stay_replies(value, [request].into_iter())?.pop(),
        Script::Quick | Script::Settle => {}
    }
    if int(value).is_some() {
        let answer = read_answer(value)?;
        let is_short_way = matches!(
            (QuickStep::of(request)?, &answer),
            (QuickStep::Take, Answer::Granted(_)) | (QuickStep::Release, Answer::Done)
        );
        return is_short_way.then(|| answer.into());
    }
    let [floor, rival_wait, next_expiry, last_expiry, waiters, now, foreign, shown, rest @ ..] =
        value.as_sequence()?
    else {
        return None;
    };
    let (answers, look) = rest.split_at_checked(request.steps.len())?;
    // A negative time is one that never comes.
    let expiry = |value| Some(u64::try_from(int(value)?).ok().map(Duration::from_millis));
    let (now, last_expiry) = (u64::try_from(int(now)?).ok()?, expiry(last_expiry)?);
    let shown = bytes(shown);
    let holders: Vec<_> = if int(foreign)? == 1 {
        vec![format::foreign_holder(&request.key, shown, last_expiry)]
    } else {
        let lines = String::from_utf8_lossy(shown?);
        let read =
            |line| format::read_holder(&request.key, line, now, last_expiry.unwrap_or_default());
        lines.split('\n').filter_map(read).collect()
    };
    let mut answers: SmallVec<_> = answers.iter().map(read_answer).collect::<Option<_>>()?;
    let snapshot = Snapshot {
        floor: Token(int(floor)?),
        rival_wait: u64::try_from(int(rival_wait)?).ok().map(Duration::from_micros),
        next_expiry: expiry(next_expiry)?,
        last_expiry: last_expiry.unwrap_or(Duration::MAX),
        waiters: int(waiters)?.try_into().ok()?,
        blocker: holders.first().filter(|_| answers.contains(&Answer::Blocked)).cloned(),
    };
    let looks =
        request.steps.iter().zip(&mut answers).filter(|(it, _)| matches!(it, Step::Look(_)));
    for (_, answer) in looks {
        let [more_after, queue] = look.first()?.as_sequence()? else { return None };
        *answer = Answer::Page(Box::new(Page {
            holders: holders.clone(),
            more_after: format::read_token(int(more_after)?),
            floor: snapshot.floor,
            waiters: snapshot.waiters,
            queue: format::read_queue(&String::from_utf8_lossy(bytes(queue)?), now),
        }));
    }
    let floor = match request.renews() {
        true => format::read_token(i64::try_from(now).ok()?.checked_mul(1000)? - 1)?,
        false => Token::default(),
    };
    Some(Reply { answers, snapshot: Some(Box::new(snapshot)), floor })
}
