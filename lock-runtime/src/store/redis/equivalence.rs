//! Holds the memory store and the Lua scripts to the same answers on random requests, so that
//! what the simulation shows of one is true of the other.

mod graces;
mod kvrocks;
mod limits;
mod mixed;
mod rig;
mod timing;
mod values_and_reservations;

use std::mem::discriminant;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::Server;

use self::rig::{KEY, Rig, encoder, identity};
use super::call::{QuickReply, QuickStep, Script, ScriptKeys};
use crate::model::{Holder, Mode, Stamp, Text, TicketNumber};
use crate::store::memory::Table;
use crate::store::{Answer, News, Push, Reply, Request, Step};

struct Pair {
    redis: Rig,
    memory: Table,
    seed: u64,
    /// Holders that replies have shown, to evict one of.
    seen: Vec<Holder>,
    /// Stamps that replies have shown, the latest last.
    stamps: Vec<Stamp>,
}

/// What the requests of a run are made from.
struct Mix {
    clients: u64,
    tickets: u64,
    steps: &'static [u64],
    pauses: &'static [u64],
    modes: &'static [Mode],
}

/// What a run came across, to show that it compared what it was meant to.
#[derive(Debug, Default)]
struct Tally {
    grants: usize,
    later: usize,
    stays: usize,
    foreign: usize,
    large_groups: usize,
    long_queues: usize,
}

impl Pair {
    fn fresh(server: &Server, seed: u64) -> Self {
        Self {
            redis: Rig::fresh(server),
            memory: Table::default(),
            seed,
            seen: Vec::new(),
            stamps: vec![Stamp::default()],
        }
    }

    fn compare(
        &mut self,
        client: u64,
        request: &Request,
        script_keys: ScriptKeys,
        tally: &mut Tally,
    ) -> Reply {
        let apply = if script_keys == ScriptKeys::Whole {
            Table::apply
        } else {
            Table::apply_without_queue
        };
        let (now, mut pushes) = (self.redis.now(), Vec::new());
        let mut expected = apply(&mut self.memory, now, &identity(client), request, &mut pushes);
        let mut reply = self.redis.ask_with(Script::Settle.source(), client, request, script_keys);
        let (mut published, [large_group, long_queue]) =
            (self.redis.pushes(), self.redis.rosters());
        // In memory all the waiters are one service's, which needs no telling.
        published.retain(|(_, push)| push.news != News::Remembered);
        if long_queue {
            allow_for_a_bounded_look(&mut expected, &mut pushes, &reply, &published);
        }
        if self.redis.epoch.grace_ends.is_some() {
            [&mut reply, &mut expected].into_iter().for_each(disregard_the_order_of_holders);
        }
        if reply.snapshot.is_none() {
            let waiters = expected.snapshot.take().map_or(0, |snapshot| snapshot.waiters);
            assert_eq!(waiters, 0, "seed {}: {request:?} missed the queue", self.seed);
        }
        for answer in &reply.answers {
            match answer {
                Answer::Page(page) => self.seen.extend(page.holders.first().cloned()),
                Answer::Stamp(stamp) | Answer::NoValue(stamp) => self.stamps.push(*stamp),
                _ => {}
            }
        }
        assert_eq!((&reply, &published), (&expected, &pushes), "seed {}: {request:?}", self.seed);

        let answered = |wanted: fn(&&Answer) -> bool| reply.answers.iter().filter(wanted).count();
        tally.grants += pushes.len() + answered(|answer| matches!(answer, Answer::Granted(_)));
        tally.later += answered(|answer| **answer == Answer::Later);
        tally.foreign += usize::from(self.seen.last().is_some_and(Holder::is_foreign));
        tally.large_groups += usize::from(large_group);
        tally.long_queues += usize::from(long_queue);
        reply
    }

    /// Returns how many requests `quick.lua` did in its one call.
    fn compare_batch(&mut self, client: u64, batch: &[Request]) -> usize {
        let encode = |cmd: &mut _| encoder(client).quick(batch.iter(), &Default::default(), cmd);
        let value = self.redis.eval(Script::Quick.source(), encode);
        let (quick, mut done) = (QuickReply::read(&value).unwrap(), 0);
        for (index, request) in batch.iter().enumerate() {
            let reply = quick.reply(index, request).inspect(|_| done += 1);
            let reply = reply.unwrap_or_else(|| self.redis.ask(client, request));
            let now = self.redis.now();
            let expected = self.memory.apply(now, &identity(client), request, &mut Vec::new());
            // The takes of a batch share a token, so the tokens differ.
            let kind = |reply: &Reply| discriminant(&reply.answers[0]);
            assert_eq!(kind(&reply), kind(&expected), "seed {}: {request:?}", self.seed);
        }
        done
    }

    fn write_foreign(&mut self) {
        let (now, value) = (self.redis.now(), "a Java program");
        self.memory.write_foreign(now, &KEY.into(), value, now + Duration::from_millis(700));
        self.redis.eval("redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', '700')", |cmd| {
            cmd.arg(1).arg(KEY).arg(value);
        });
    }

    fn random_step(&mut self, rng: &mut Rng, ticket: u64, mix: &Mix) -> Step {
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
                mode: *rng.choice(mix.modes).unwrap(),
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
            _ => self.seen.pop().map_or(Step::Look(None), Step::Evict),
        }
    }
}

/// A roster has a holder that was put back in the place of its token, and a string has it last.
fn disregard_the_order_of_holders(reply: &mut Reply) {
    reply.snapshot.iter_mut().for_each(|snapshot| snapshot.blocker = None);
    for answer in &mut reply.answers {
        if let Answer::Page(page) = answer {
            page.holders.sort_by_cached_key(|holder| format!("{:?}", holder.0.owner));
        }
    }
}

/// With a long queue the scripts may overstate a rival's wait, and keep the expiry to themselves.
fn allow_for_a_bounded_look(
    expected: &mut Reply,
    pushes: &mut [(u64, Push)],
    reply: &Reply,
    published: &[(u64, Push)],
) {
    if let (Some(expected), Some(seen)) = (&mut expected.snapshot, &reply.snapshot) {
        expected.rival_wait = expected.rival_wait.max(seen.rival_wait);
        if seen.next_expiry.is_none() && reply.answers.contains(&Answer::Blocked) {
            expected.next_expiry = None;
        }
    }
    for ((_, expected), (_, seen)) in pushes.iter_mut().zip(published) {
        if let (News::Offer(expected), News::Offer(seen)) = (&mut expected.news, seen.news) {
            expected.head_start = expected.head_start.min(seen.head_start);
        }
    }
}

fn compare_runs(seeds: u64, mix: &Mix) -> Tally {
    let (server, mut tally) = (Server::start(), Tally::default());
    for seed in 0..seeds {
        let (mut pair, mut rng) = (Pair::fresh(&server, seed), Rng::with_seed(seed));
        for _ in 0..100 {
            pair.redis.millis += rng.choice(mix.pauses).unwrap();
            if rng.u32(..10) == 0 {
                pair.write_foreign();
            }
            // A request has at most one step for each ticket.
            let (client, first) = (rng.u64(1..=mix.clients), rng.u64(1..=mix.tickets));
            let tickets = first..first + rng.choice(mix.steps).unwrap();
            let steps = tickets.map(|ticket| pair.random_step(&mut rng, ticket, mix)).collect();
            let request =
                Request { key: KEY.into(), steps, contended: rng.bool(), holds: Vec::new() };
            let script_keys =
                if rng.u32(..8) == 0 { ScriptKeys::LockOnly } else { ScriptKeys::Whole };
            pair.compare(client, &request, script_keys, &mut tally);
            pair.redis.millis += 1;
            pair.compare(client, &rig::request([Step::Look(None)]), ScriptKeys::Whole, &mut tally);
            // The look has just pruned the dead, which Redis would bring back.
            let stay = rig::request([Step::Stay(TicketNumber(rng.u64(1..=mix.tickets)))]);
            let reply =
                pair.compare(rng.u64(1..=mix.clients), &stay, ScriptKeys::Whole, &mut tally);
            tally.stays += usize::from(reply.answers[0] == Answer::Blocked);
        }
    }
    tally
}

const EVERY_MODE: &[Mode] =
    &[Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Permits(1), Mode::Permits(3)];
const MANY: Mix = Mix {
    clients: 4,
    tickets: 10,
    steps: &[1, 1, 5, 20],
    pauses: &[1, 1, 1, 1, 1, 20, 50, 99, 99, 600],
    modes: EVERY_MODE,
};

#[test]
fn the_memory_store_answers_as_the_scripts_do() {
    let pauses = &[1, 1, 1, 50, 99, 600, 2000];
    let tally =
        compare_runs(30, &Mix { clients: 3, tickets: 2, steps: &[1, 1, 2, 3], pauses, ..MANY });
    assert!(
        tally.grants > 500 && tally.later > 20 && tally.stays > 50 && tally.foreign > 100,
        "{tally:?}"
    );
}

#[test]
fn so_it_does_with_a_long_queue() {
    let tally = compare_runs(10, &MANY);
    assert!(tally.long_queues > 1000 && tally.stays > 50 && tally.grants > 100, "{tally:?}");
}

#[test]
fn so_it_does_with_a_large_group() {
    const MOSTLY_READERS: [Mode; 60] = {
        let mut modes = [Mode::Shared; 60];
        modes[0] = Mode::Exclusive;
        modes
    };
    for modes in [&[Mode::Shared][..], &MOSTLY_READERS, &[Mode::Permits(18), Mode::Permits(22)]] {
        let tally = compare_runs(6, &Mix { modes, ..MANY });
        assert!(tally.large_groups > 100, "{tally:?}");
    }
}

#[test]
fn each_lock_of_a_batch_keeps_its_own_ticket_lease_and_description() {
    let server = Server::start();
    let mut batched = 0;
    for seed in 0..5 {
        let (mut pair, mut rng) = (Pair::fresh(&server, seed), Rng::with_seed(seed));
        for _ in 0..20 {
            let client = rng.u64(1..=2);
            let request = |key| {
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
            pair.redis.millis += rng.choice([1, 1, 50, 99]).unwrap();
            batched += pair.compare_batch(client, &batch);
            pair.redis.millis += 1;
            for Request { key, .. } in batch {
                let look = Request::single(key, Step::Look(None));
                pair.compare(client, &look, ScriptKeys::Whole, &mut Tally::default());
            }
        }
    }
    assert!(batched > 500, "only {batched} requests were done in batches");
}
