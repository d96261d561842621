//! Runs the scripts on a real server, on a clock that the test moves.

use std::time::Duration;

use lock_harness::Server;
use redis::Value;

use crate::model::{Identity, Mode, Text, TicketNumber, Time};
use crate::store::redis::call::{
    Encoder, EpochArgs, QuickReply, QuickStep, Script, ScriptKeys, read_settle_reply,
};
use crate::store::redis::format::read_push;
use crate::store::redis::layout::Layout;
use crate::store::{Answer, Page, Push, Reply, Request, Snapshot, Step, Token};

pub const KEY: &str = "T:a key";

/// The settle script of the first release, as it was, after a line that gives it the arguments that
/// it took. `quick.lua` does what it did then.
pub const FORMAT_1: &str = concat!(
    "local ARGV = { ARGV[3], ARGV[4], ARGV[5], unpack(ARGV, 9) }\n",
    include_str!("format_1.lua")
);

pub struct Rig {
    connection: redis::Connection,
    pub millis: u64,
    pub epoch: EpochArgs,
}

pub fn identity(client: u64) -> Identity {
    Identity { client, host: "host".into(), pid: 7 }
}

pub fn encoder(client: u64) -> Encoder {
    Encoder::new(Layout::new("", false).unwrap(), &identity(client))
}

/// The ticket that is stored as `number`, as a client of format 1 writes it.
pub fn old_ticket(number: u64) -> TicketNumber {
    TicketNumber(number.wrapping_sub(10_u64.pow(18)))
}

pub fn request(steps: impl IntoIterator<Item = Step>) -> Request {
    Request {
        key: KEY.into(),
        steps: steps.into_iter().collect(),
        contended: true,
        holds: Vec::new(),
    }
}

pub fn wait(ticket: TicketNumber, mode: Mode) -> Step {
    let (lease, age, desc) = (Duration::from_secs(600), Duration::ZERO, Text::Static("a task"));
    Step::Acquire { ticket, mode, lease, age, waiters: 1, desc }
}

pub fn release(ticket: TicketNumber) -> Step {
    Step::Release { ticket, min_hold_left: Duration::ZERO }
}

impl Rig {
    pub fn fresh(server: &Server) -> Self {
        server.run(&["FLUSHALL"]);
        Self {
            connection: server.connection().unwrap(),
            millis: 1_700_000_000_000,
            epoch: EpochArgs::default(),
        }
    }

    pub fn now(&self) -> Time {
        Time::ZERO + Duration::from_millis(self.millis)
    }

    pub fn eval(&mut self, source: &str, encode: impl FnOnce(&mut redis::Cmd)) -> Value {
        let mut cmd = redis::cmd("EVAL");
        encode(cmd.arg([include_str!("fake_clock.lua"), source].concat()));
        let mut both = redis::pipe();
        both.set("clock", self.millis).ignore().add_command(cmd);
        both.query::<(Value,)>(&mut self.connection).unwrap().0
    }

    /// As the store does it, with `settle` for its settle script.
    pub fn ask_with(
        &mut self,
        settle: &str,
        client: u64,
        request: &Request,
        script_keys: ScriptKeys,
    ) -> Reply {
        let (encoder, epoch) = (encoder(client), self.epoch.clone());
        // Format 1 has no short ways.
        let is_quick = |step: &QuickStep| {
            script_keys == ScriptKeys::Whole
                && epoch.grace_ends.is_none()
                && (step.short_way().is_none() || settle == FORMAT_1)
        };
        let quick = QuickStep::of(request).filter(is_quick).and_then(|_| {
            let encode = |cmd: &mut _| encoder.quick([request].into_iter(), &epoch, cmd);
            QuickReply::read(&self.eval(Script::Quick.source(), encode)).unwrap().reply(0, request)
        });
        quick.unwrap_or_else(|| {
            let script = Script::of(request);
            if script_keys.reclaims_first(request, &epoch) {
                self.eval(settle, |cmd| encoder.settle(request, &[], script_keys, &epoch, cmd));
            }
            let value = self
                .eval(if script == Script::Settle { settle } else { script.source() }, |cmd| {
                    encoder.general(request, script_keys, &epoch, cmd)
                });
            let mut reply = read_settle_reply(&value, request).unwrap();
            match script_keys.next(request, &mut reply.answers[0], false) {
                Some(rest) => self.ask_with(settle, client, request, rest),
                None => reply,
            }
        })
    }

    pub fn ask(&mut self, client: u64, request: &Request) -> Reply {
        self.ask_with(Script::Settle.source(), client, request, ScriptKeys::Whole)
    }

    pub fn snapshot(&mut self, client: u64, step: Step) -> Snapshot {
        *self.ask(client, &request([step])).snapshot.unwrap()
    }

    pub fn page(&mut self, after: Option<Token>) -> Page {
        let answer = self.ask(1, &request([Step::Look(after)])).answers.remove(0);
        let Answer::Page(page) = answer else { panic!("{answer:?}") };
        *page
    }

    /// What was published since the last call, and to whom.
    pub fn pushes(&mut self) -> Vec<(u64, Push)> {
        let mut take = redis::pipe();
        take.lrange("published", 0, -1).del("published").ignore();
        let (published,): (Vec<(String, Vec<u8>)>,) = take.query(&mut self.connection).unwrap();
        let read = |(channel, message): (String, Vec<u8>)| {
            let client = channel.strip_prefix("~bl:wake:").unwrap();
            (u64::from_str_radix(client, 16).unwrap(), read_push(&message).unwrap())
        };
        published.into_iter().map(read).collect()
    }

    /// Whether the lock, and the back of its queue, are sorted sets.
    pub fn rosters(&mut self) -> [bool; 2] {
        [KEY.to_owned(), format!("~bl:back:{KEY}")].map(|key| {
            redis::cmd("TYPE").arg(key).query::<String>(&mut self.connection).unwrap() == "zset"
        })
    }
}
