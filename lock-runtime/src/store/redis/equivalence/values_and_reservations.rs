//! The same comparison for remembered values and reservations, among the lock's own steps.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::Server;

use super::rig::request;
use super::{MANY, Mix, Pair, Tally};
use crate::model::{Mode, Proof, Text, TicketNumber, Voucher};
use crate::store::ReservationStep::{Cancel, Detach, Extend, GiveBack, Prove, Resume, Revoke};
use crate::store::ValueStep::{Forget, Recall, Remember};
use crate::store::redis::call::ScriptKeys;
use crate::store::{Answer, Step};

const MOSTLY_EXCLUSIVE: Mix =
    Mix { modes: &[Mode::Exclusive, Mode::Exclusive, Mode::Exclusive, Mode::Shared], ..MANY };

/// A step that names the last stamp that was seen, or now and then an earlier one, and its name.
pub fn random_step(pair: &mut Pair, rng: &mut Rng) -> (&'static str, Step) {
    let (number, span) = (
        1 + u64::from(rng.u32(..6) == 0),
        Duration::from_millis(rng.choice([50, 700, 3000]).unwrap()),
    );
    let stamp =
        *if rng.u32(..5) == 0 { rng.choice(&pair.stamps) } else { pair.stamps.last() }.unwrap();
    let (ticket, proof) = (TicketNumber(number), Proof([u8::from(rng.u32(..10) == 0); 20]));
    let (voucher, desc) = (
        Voucher { proof, stamp },
        rng.choice([None, Some(Text::Static("a\tb %1 \u{b}"))]).unwrap(),
    );
    let value = [rng.u8(..), b'\n', 0][..].into();
    match rng.u32(..26) {
        0 | 1 => ("recall", Step::Value(Recall { most_bytes: rng.usize(2..6) })),
        2..5 => ("remember", Step::Value(Remember { ticket, stamp, span, value })),
        5 | 6 => ("forget", Step::Value(Forget(stamp))),
        7..13 => ("detach", Step::Reservation(Detach { ticket, voucher, span, desc })),
        18..21 => ("resume", Step::Reservation(Resume { ticket, voucher, lease: span })),
        13 => ("prove", Step::Reservation(Prove(proof))),
        14 => ("extend", Step::Reservation(Extend { voucher, span })),
        15 => ("cancel", Step::Reservation(Cancel(voucher))),
        16 => ("revoke", Step::Reservation(Revoke { ticket, voucher })),
        17 => (
            "give back",
            Step::Reservation(GiveBack { ticket, voucher: rng.bool().then_some(voucher) }),
        ),
        _ => ("lock", pair.random_step(rng, number, &MOSTLY_EXCLUSIVE)),
    }
}

#[test]
fn the_memory_store_keeps_values_and_reservations_as_the_scripts_do() {
    let (server, mut successes) = (Server::start(), BTreeMap::<_, usize>::new());
    for seed in 0..30 {
        let (mut pair, mut rng) = (Pair::fresh(&server, seed), Rng::with_seed(seed));
        for _ in 0..200 {
            pair.redis.millis += rng.choice([1, 1, 1, 1, 1, 1, 20, 99, 200]).unwrap();
            if rng.u32(..100) == 0 {
                pair.write_foreign();
            }
            let (client, (name, step)) =
                (1 + u64::from(rng.u32(..6) == 0), random_step(&mut pair, &mut rng));
            let script_keys =
                if rng.u32(..10) == 0 { ScriptKeys::LockOnly } else { ScriptKeys::Whole };
            let reply = pair.compare(client, &request([step]), script_keys, &mut Tally::default());
            let worked =
                matches!(reply.answers[0], Answer::Done | Answer::Granted(_) | Answer::Value(_));
            *successes.entry(name).or_default() += usize::from(worked || name == "prove");
            pair.redis.millis += 1;
            pair.compare(
                client,
                &request([Step::Look(None)]),
                ScriptKeys::Whole,
                &mut Tally::default(),
            );
            if rng.bool() {
                let prove = Step::Reservation(Prove(Proof([0; 20])));
                pair.compare(client, &request([prove]), ScriptKeys::Whole, &mut Tally::default());
            }
        }
    }
    assert!(successes.values().all(|count| *count >= 5), "{successes:?}");
}
