//! Drives the real core and the memory store through seeded histories on a fake clock.
//!
//! `SIM_SEEDS=100000` runs more seeds, and `SIM_SEED=n` only the one that a failure printed.

mod call;
mod checks;
mod world;

use std::panic::catch_unwind;

use world::{Weather, World};

fn run_seeds(weather: Weather) {
    let setting =
        |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a number"));
    let seeds =
        setting("SIM_SEED").map_or(0..setting("SIM_SEEDS").unwrap_or(2000), |seed| seed..seed + 1);
    let (count, mut started) = (seeds.end - seeds.start, 0);
    for seed in seeds {
        let run = catch_unwind(|| World::new(seed, weather).run());
        started += run.unwrap_or_else(|_| panic!("{weather:?} failed with SIM_SEED={seed}"));
    }
    assert!(
        count < 100 || started > 10 * count,
        "only {started} bodies ran, so little was checked"
    );
}

#[test]
fn a_sound_network_serves_callers_in_order() {
    run_seeds(Weather::Calm);
}

#[test]
fn faults_never_break_exclusion() {
    run_seeds(Weather::Stormy);
}
