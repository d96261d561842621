//! The same comparison while the store forgets, and holders reclaim.

use std::time::Duration;

use fastrand::Rng;
use lock_harness::Server;

use super::rig::{KEY, request};
use super::values_and_reservations::random_step;
use super::{EVERY_MODE, MANY, Mix, Pair, Tally};
use crate::model::{Mode, Proof, Text, TicketNumber};
use crate::store::memory::Table;
use crate::store::redis::call::ScriptKeys::{LockOnly, Whole};
use crate::store::{Answer, Hold, Request, Step, Token};

impl Pair {
    fn begin_grace(&mut self, memory: Table, millis: u64) {
        self.memory.go_back_to(memory, self.redis.now() + Duration::from_millis(millis));
        self.redis.epoch.is_copy = true;
        self.redis.epoch.grace_ends = Some(self.redis.millis + millis);
    }

    /// One that was granted, and last confirmed, at any time in the last two seconds.
    fn random_hold(&self, rng: &mut Rng, ticket: TicketNumber, modes: &[Mode]) -> Hold {
        let (token, mode) = (self.redis.millis - rng.u64(1..2000), *rng.choice(modes).unwrap());
        let span = |rng: &mut Rng| Duration::from_millis(rng.choice([50, 700, 3000]).unwrap());
        Hold {
            ticket,
            token: Token(token as i64 * 1000),
            confirmed: Token(rng.u64(token + 1..=self.redis.millis) as i64 * 1000),
            mode,
            lease_left: span(rng),
            desc: Text::Static("put\nback %1"),
            reservation: (mode == Mode::Exclusive && rng.bool())
                .then(|| (Proof([0; 20]), span(rng))),
        }
    }
}

/// Returns how many renewals in a grace found no holder and were done all the same, and how many were not.
fn compare_runs(mix: &Mix, has_values: bool, tally: &mut Tally) -> [usize; 2] {
    let (server, mut outcomes) = (Server::start(), [0; 2]);
    for seed in 0..12 {
        let (mut pair, mut rng) = (Pair::fresh(&server, seed), Rng::with_seed(seed));
        for _ in 0..150 {
            pair.redis.millis += rng.choice(mix.pauses).unwrap();
            match rng.u32(..60) {
                0 | 1 => {
                    server.run(&["FLUSHALL"]);
                    pair.begin_grace(Table::default(), 900);
                }
                // To a store, an earlier state is like any other.
                2 | 3 => pair.begin_grace(pair.memory.clone(), 900),
                4 => pair.write_foreign(),
                _ => {}
            }
            let (client, first) = (rng.u64(1..=mix.clients), rng.u64(1..=mix.tickets));
            let tickets = first..first + rng.choice(mix.steps).unwrap();
            let mut request = match has_values {
                true => request([random_step(&mut pair, &mut rng).1]),
                false => request(tickets.map(|ticket| pair.random_step(&mut rng, ticket, mix))),
            };
            // The core sends an eviction alone.
            if request.steps.len() > 1 {
                request.steps.retain(|step| !matches!(step, Step::Evict(_)));
                request.steps.push(Step::Look(None));
            }
            let holding = request.steps.iter().filter(|it| !matches!(it, Step::Acquire { .. }));
            let holds = holding
                .filter_map(Step::ticket)
                .map(|it| pair.random_hold(&mut rng, it, mix.modes));
            request = Request { holds: holds.collect(), contended: rng.bool(), ..request };

            let owner = |ticket| crate::model::Owner::Ticket { client, ticket };
            let now = pair.redis.now();
            let is_missing = |step: &Step| matches!(*step, Step::Renew { ticket, .. } if !pair.memory.is_held_by(KEY, &owner(ticket), now));
            let missing = Vec::from_iter(request.steps.iter().map(is_missing));
            let script_keys = if rng.u32(..12) == 0 { LockOnly } else { Whole };
            let reply = pair.compare(client, &request, script_keys, tally);
            for (answer, _) in reply.answers.iter().zip(missing).filter(|(_, missing)| *missing) {
                outcomes[usize::from(*answer == Answer::Gone)] += 1;
            }
            pair.redis.millis += 1;
            pair.compare(client, &super::rig::request([Step::Look(None)]), Whole, tally);
        }
    }
    outcomes
}

const BRIEF: Mix = Mix { pauses: &[1, 1, 1, 20, 50, 99], ..MANY };

#[test]
fn the_memory_store_puts_holds_back_as_the_scripts_do() {
    let mix = Mix { clients: 2, tickets: 3, steps: &[1, 1, 2, 3], modes: EVERY_MODE, ..BRIEF };
    for has_values in [false, true] {
        let [put_back, refused] = compare_runs(&mix, has_values, &mut Tally::default());
        assert!(has_values || put_back > 30 && refused > 30, "{put_back} and {refused}");
    }
}

#[test]
fn so_it_does_in_a_large_group() {
    const MOSTLY_READERS: [Mode; 30] = {
        let mut modes = [Mode::Shared; 30];
        modes[0] = Mode::Exclusive;
        modes
    };
    let mut tally = Tally::default();
    let [put_back, _] = compare_runs(&Mix { modes: &MOSTLY_READERS, ..BRIEF }, false, &mut tally);
    assert!(put_back > 100 && tally.large_groups > 100, "{put_back} {tally:?}");
}
