//! Drives the real core and the memory store through seeded histories on a fake clock.
//!
//! `SIM_SEEDS=100000` runs more seeds, and `SIM_SEED=n` only the one that a failure printed, and
//! tells its story.
//!
//! `world` has the state, which is made of `call`, `connection` and `ledger`. The files that move it
//! on or check it import `world`, and not each other. `flood`, `late_holders`, `polling`, `rush`, `tries` and
//! `unpolled` drive cores by hand, at sizes that the histories do not reach.

mod call;
mod call_kind;
mod callers;
mod checks;
mod connection;
mod flood;
mod forgetting;
mod invariants;
mod late_holders;
mod ledger;
mod network;
mod order;
mod parts;
mod polling;
mod queries;
mod reservations;
mod rush;
mod timing;
mod tries;
mod unpolled;
mod values;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use world::{Rarity, Weather, World};

/// Runs the seeds that have this weather, and expects each of `expected` to come up.
fn run_seeds(weather: Weather, expected: &[Rarity]) {
    let setting =
        |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a number"));
    let seeds =
        setting("SIM_SEED").map_or(0..setting("SIM_SEEDS").unwrap_or(1500), |seed| seed..seed + 1);
    let (mut histories, mut started, mut seen) = (0, 0, BTreeMap::<Rarity, u64>::new());
    let mut failures = 0;
    for seed in seeds.filter(|seed| Weather::of(*seed) == weather) {
        let Ok(tally) = catch_unwind(|| World::new(seed).run()) else {
            println!("{weather:?} failed with SIM_SEED={seed}");
            failures += 1;
            assert!(failures < 20, "too many histories fail");
            continue;
        };
        (histories, started) = (histories + 1, started + tally.started);
        tally.seen.into_iter().for_each(|rarity| *seen.entry(rarity).or_default() += 1);
    }
    println!("{weather:?}: {histories} histories, {started} bodies; histories with {seen:?}");
    assert_eq!(failures, 0, "some histories failed");
    if histories >= 100 {
        assert!(started > 10 * histories, "only {started} bodies ran, so little was checked");
        assert!(expected.iter().all(|rarity| seen.contains_key(rarity)), "only {seen:?}");
    }
}

#[test]
fn a_sound_network_serves_callers_in_order() {
    use Rarity::*;
    run_seeds(
        Weather::Calm,
        &[
            NoSnapshot,
            PassedOn,
            SecondGuard,
            ShutDown,
            Replayed,
            Forgotten,
            Resumed,
            Dismissed,
            Verified,
            Discarded,
            Redeemed,
            SeveralSeats,
            Stayed,
            CutShort,
        ],
    );
}

#[test]
fn a_hidden_queue_is_not_jumped() {
    run_seeds(Weather::Migrating, &[Rarity::Later, Rarity::PassedOn]);
}

#[test]
fn faults_never_break_exclusion() {
    use Rarity::*;
    run_seeds(
        Weather::Stormy,
        &[
            Denied,
            Evicted,
            LatePoll,
            DegradedStart,
            DegradedHolder,
            StoredAfterFault,
            LateResume,
            Reclaimed,
        ],
    );
}

#[test]
fn overload_costs_no_lease_and_is_no_outage() {
    use Rarity::*;
    run_seeds(Weather::Overloaded, &[Shed, Replayed, ShutDown]);
}

#[test]
fn histories_that_come_up_once_in_a_hundred_thousand() {
    // Two fills that meet a forget before their reclaim, a grant that waits out a grace, a copy
    // of a resume that comes after one, and a reclaim whose reply nobody waits for.
    for seed in [71_223, 272_588, 709_271, 166_335, 883_833] {
        World::new(seed).run();
    }
}

#[test]
fn a_store_that_forgets_costs_no_holder_its_key_and_no_waiter_its_place() {
    use Rarity::*;
    run_seeds(Weather::Forgetful, &[ForgotAll, WentBack, Reclaimed, Resumed, Replayed]);
}
