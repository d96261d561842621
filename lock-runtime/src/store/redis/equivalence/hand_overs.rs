//! Clients that take turns at one key, which is what `settle/hand_over.lua` serves.

use std::time::Duration;

use fastrand::Rng;
use lock_harness::Server;

use super::rig::{Rig, release, request, wait};
use super::{CROWD, Mix, Pair, Tally};
use crate::model::{Mode, Owner, TicketNumber};
use crate::store::redis::call::ScriptKeys::Whole;
use crate::store::{Answer, Step};

#[test]
fn a_hand_over_is_the_same_by_the_short_way() {
    const MODES: &[Mode] = &[Mode::Exclusive, Mode::Exclusive, Mode::Exclusive, Mode::Shared];
    let (server, mut tally, mut hand_overs) = (Server::start(), Tally::default(), 0);
    for seed in 0..40 {
        let pauses: &[u64] = if seed % 2 == 0 { &[1, 1, 50] } else { &[1, 300, 300, 700] };
        let mix = Mix { clients: 3 + seed % 20, modes: MODES, pauses, ..CROWD };
        let (mut pair, mut rng) = (Pair::fresh(&server, seed), Rng::with_seed(seed));
        for ticket in 1..80 {
            pair.redis.millis += rng.choice(mix.pauses).unwrap();
            let mut steps = std::iter::repeat_with(|| pair.random_step(&mut rng, ticket, &mix));
            let join = steps.find(|step| matches!(step, Step::Acquire { .. }));
            let other = rng.u64(1..=mix.clients);
            let (client, steps) = match pair.seen.last().map(|holder| &holder.0.owner) {
                Some(&Owner::Ticket { client, ticket }) if rng.u32(..3) == 0 => (
                    if rng.u32(..8) == 0 { other } else { client },
                    request([release(ticket)].into_iter().chain(join.filter(|_| rng.bool()))),
                ),
                // Only a renewed lease outlasts the entries behind it.
                Some(&Owner::Ticket { client, ticket }) if rng.u32(..3) == 0 => (
                    client,
                    request([Step::Renew { ticket, lease: Duration::from_secs(9), desc: None }]),
                ),
                _ => (other, request(join)),
            };
            let grants = tally.grants;
            let reply = pair.compare(client, &steps, Whole, &mut tally);
            hand_overs += usize::from(reply.answers[0] == Answer::Done && tally.grants > grants);
            pair.redis.millis += 1;
            pair.compare(client, &request([Step::Look(None)]), Whole, &mut tally);
        }
    }
    assert!(hand_overs > 150, "{hand_overs}");
}

#[test]
fn a_dead_waiter_behind_the_next_holder_is_not_counted() {
    let (server, one) = (Server::start(), TicketNumber(1));
    let (mut rig, join) = (Rig::fresh(&server), request([wait(one, Mode::Exclusive)]));
    for (client, pause) in [(1, 1), (2, 1), (3, 1500), (2, 1000)] {
        rig.ask(client, &join);
        rig.millis += pause;
    }
    assert_eq!(rig.snapshot(1, release(one)).waiters, 0);
}
