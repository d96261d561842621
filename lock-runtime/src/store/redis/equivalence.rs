//! Holds the memory store and the Lua scripts to the same answers on random requests, so that
//! what the simulation shows of one is true of the other.

use std::mem::discriminant;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::Server;
use redis::Value;

use super::call::{Encoder, QuickReply, QuickStep, Reach, Script, read_settle_reply};
use super::format::read_push;
use super::layout::Layout;
use crate::model::{Holder, Identity, Mode, Text, TicketNumber, Time};
use crate::store::memory::Table;
use crate::store::{Answer, Push, Reply, Request, Step};

/// Runs before each script, to give it the test's clock and to collect what it publishes.
const FAKE_CLOCK: &str = r#"
local real = redis
local clock = tonumber(real.call('GET', 'clock'))
local ends = real.call('HGETALL', 'ends')
for i = 1, #ends, 2 do
  if tonumber(ends[i + 1]) <= clock then real.call('DEL', ends[i]); real.call('HDEL', 'ends', ends[i]) end
end
local function call(command, ...)
  local args = { ... }
  local function expire(span) real.call('HSET', 'ends', args[1], string.format('%.0f', clock + span)) end
  if command == 'TIME' then return { tostring(math.floor(clock / 1000)), tostring(clock % 1000 * 1000) } end
  if command == 'PUBLISH' then return real.call('RPUSH', 'published', args[1], args[2]) end
  if command == 'PEXPIRE' then return expire(args[2]) end
  if command == 'PTTL' then
    return real.call('EXISTS', args[1]) == 0 and -2 or real.call('HGET', 'ends', args[1]) - clock
  end
  if command == 'SET' and args[#args - 1] == 'PX' then
    local done = real.call('SET', unpack(args, 1, #args - 2))
    if done then expire(args[#args]) end
    return done
  end
  return real.call(command, ...)
end
local redis = { call = call, pcall = call }
"#;

struct Pair {
    connection: redis::Connection,
    memory: Table,
    millis: u64,
    /// Holders that replies have shown, to evict one of.
    seen: Vec<Holder>,
}

impl Pair {
    fn fresh(server: &Server) -> Self {
        server.run(&["FLUSHALL"]);
        let (connection, memory) = (server.connection().unwrap(), Table::default());
        Self { connection, memory, millis: 1_700_000_000_000, seen: Vec::new() }
    }

    fn now(&self) -> Time {
        Time::ZERO + Duration::from_millis(self.millis)
    }

    fn eval(&mut self, script: Script, encode: impl FnOnce(&mut redis::Cmd)) -> Value {
        redis::cmd("SET").arg("clock").arg(self.millis).exec(&mut self.connection).unwrap();
        let mut cmd = redis::cmd("EVAL");
        encode(cmd.arg([FAKE_CLOCK, script.source()].concat()));
        cmd.query(&mut self.connection).unwrap()
    }

    fn ask_redis(&mut self, encoder: &Encoder, request: &Request) -> (Reply, Vec<(u64, Push)>) {
        let quick = QuickStep::of(request).and_then(|_| {
            let value = self.eval(Script::Quick, |cmd| encoder.quick([request].into_iter(), cmd));
            QuickReply::read(&value).unwrap().reply(0, request)
        });
        let reply = quick.unwrap_or_else(|| {
            let value = self.eval(Script::Settle, |cmd| encoder.settle(request, Reach::Whole, cmd));
            read_settle_reply(&value, request).unwrap()
        });
        let mut take = redis::pipe();
        take.lrange("published", 0, -1).del("published").ignore();
        let (published,): (Vec<(String, Vec<u8>)>,) = take.query(&mut self.connection).unwrap();
        let read = |(channel, message): (String, Vec<u8>)| {
            (
                u64::from_str_radix(channel.strip_prefix("~bl:wake:").unwrap(), 16).unwrap(),
                read_push(&message).unwrap(),
            )
        };
        (reply, published.into_iter().map(read).collect())
    }

    /// Returns how many grants there were.
    fn compare(&mut self, identity: &Identity, request: &Request, seed: u64) -> usize {
        let encoder = Encoder::new(Layout::new("", false).unwrap(), identity);
        let mut pushes = Vec::new();
        let mut expected = self.memory.apply(self.now(), identity, request, &mut pushes);
        let (reply, published) = self.ask_redis(&encoder, request);
        match &reply.snapshot {
            Some(snapshot) => self.seen.extend(snapshot.holders.iter().cloned()),
            None => expected.snapshot = None,
        }
        assert_eq!((&reply, &published), (&expected, &pushes), "seed {seed}: {request:?}");
        pushes.len()
            + reply.answers.iter().filter(|answer| matches!(answer, Answer::Granted(_))).count()
    }

    /// Returns how many requests `quick.lua` did in its one call.
    fn compare_batch(&mut self, identity: &Identity, batch: &[Request], seed: u64) -> usize {
        let encoder = Encoder::new(Layout::new("", false).unwrap(), identity);
        let value = self.eval(Script::Quick, |cmd| encoder.quick(batch.iter(), cmd));
        let (quick, mut done) = (QuickReply::read(&value).unwrap(), 0);
        for (index, request) in batch.iter().enumerate() {
            let reply = quick.reply(index, request).inspect(|_| done += 1);
            let reply = reply.unwrap_or_else(|| self.ask_redis(&encoder, request).0);
            let expected = self.memory.apply(self.now(), identity, request, &mut Vec::new());
            // The takes of a batch share a token, so the tokens differ.
            let kind = |reply: &Reply| discriminant(&reply.answers[0]);
            assert_eq!(kind(&reply), kind(&expected), "seed {seed}: {request:?}");
        }
        done
    }

    fn random_step(&mut self, rng: &mut Rng, ticket: u64) -> Step {
        let ticket = TicketNumber(ticket);
        let span = |rng: &mut Rng| {
            Duration::from_millis(rng.choice([1, 100, 700, 3000, 100_000_000]).unwrap())
        };
        let desc = Text::Static(
            rng.choice(["", "plain", "two\nlines \\n 锁 %s", "bl1 1 0 x 1.1 1 h d"]).unwrap(),
        );
        match rng.u32(..12) {
            0..=5 => Step::Acquire {
                ticket,
                mode: rng
                    .choice([
                        Mode::Exclusive,
                        Mode::Exclusive,
                        Mode::Shared,
                        Mode::Permits(1),
                        Mode::Permits(3),
                    ])
                    .unwrap(),
                lease: span(rng),
                age: Duration::from_micros(rng.choice([0, 0, 1500, 900_000]).unwrap()),
                waiters: rng.usize(..3),
                desc,
            },
            6 | 7 => Step::Renew { ticket, lease: span(rng), desc: rng.bool().then_some(desc) },
            8..=10 => Step::Release {
                ticket,
                min_hold_left: Duration::from_millis(rng.choice([0, 0, 0, 400]).unwrap()),
            },
            _ => self.seen.pop().map_or(Step::Look, Step::Evict),
        }
    }
}

#[test]
fn the_memory_store_answers_as_the_scripts_do() {
    let server = Server::start();
    let mut grants = 0;
    for seed in 0..40 {
        let (mut pair, mut rng) = (Pair::fresh(&server), Rng::with_seed(seed));
        for _ in 0..100 {
            pair.millis += rng.choice([1, 1, 1, 50, 99, 600, 2000]).unwrap();
            let identity = Identity { client: rng.u64(1..=3), host: "host".into(), pid: 7 };
            // A request has at most one step for each ticket.
            let first = rng.u64(1..=2);
            let tickets = first..=first + rng.choice([0, 0, 1, 2]).unwrap();
            let steps = tickets.map(|ticket| pair.random_step(&mut rng, ticket)).collect();
            let request = Request { key: "T:a key".into(), steps, contended: rng.bool() };
            grants += pair.compare(&identity, &request, seed);
            pair.millis += 1;
            pair.compare(&identity, &Request::single(request.key, Step::Look), seed);
        }
    }
    assert!(grants > 500, "only {grants} grants were compared");
}

#[test]
fn each_lock_of_a_batch_keeps_its_own_ticket_lease_and_description() {
    let server = Server::start();
    let mut batched = 0;
    for seed in 0..5 {
        let (mut pair, mut rng) = (Pair::fresh(&server), Rng::with_seed(seed));
        for _ in 0..20 {
            let identity = Identity { client: rng.u64(1..=2), host: "host".into(), pid: 7 };
            let request = |key| {
                // One number is the start of the other.
                let ticket = TicketNumber(rng.choice([1, 1, 12]).unwrap());
                let lease = Duration::from_millis(rng.choice([100, 700, 700]).unwrap());
                let desc = Text::Static(rng.choice(["", "", "other"]).unwrap());
                let (mode, age) = (Mode::Exclusive, Duration::ZERO);
                let step = match rng.u32(..3) {
                    0 => Step::Acquire { ticket, mode, lease, age, waiters: 0, desc },
                    1 => Step::Renew { ticket, lease, desc: None },
                    _ => Step::Release { ticket, min_hold_left: Duration::ZERO },
                };
                Request { contended: false, ..Request::single(format!("T:{key}").into(), step) }
            };
            let mut batch: Vec<_> = (0..24).map(request).collect();
            batch.sort_by_key(QuickStep::of);
            pair.millis += rng.choice([1, 1, 50, 99]).unwrap();
            batched += pair.compare_batch(&identity, &batch, seed);
            pair.millis += 1;
            for Request { key, .. } in batch {
                pair.compare(&identity, &Request::single(key, Step::Look), seed);
            }
        }
    }
    assert!(batched > 500, "only {batched} requests were done in batches");
}
