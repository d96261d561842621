//! One deployment's run, from start to verdict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_harness::Server;

use crate::check::{Verdict, check, time_to_progress};
use crate::crew::Crew;
use crate::deployment::{Deployment, Topology};
use crate::faults::inflict;
use crate::history::Moment;
use crate::schedule::{FaultKind, schedule};
use crate::worker::Workload;
use crate::{ledger, name};

/// Far longer than a lease or a place in a queue lasts, even on a busy machine.
const RECOVERY_LIMIT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const ROUNDS_PER_PROGRESS_LINE: usize = 20;

#[derive(clap::Args)]
pub struct Plan {
    /// The least number of faults on each deployment, besides those that come on top of them
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// The least number of acquisitions on each deployment; faults go on until it is reached
    #[arg(long, default_value_t = 1000)]
    acquisitions: usize,
    /// Decides the faults and each worker's calls, but not their timing
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    pub seed: u64,
    /// Makes the replica acknowledge each lease, on Sentinel and Cluster
    #[arg(long)]
    replica_acks: bool,
    /// Starts every round with this fault, which each deployment must have
    #[arg(long)]
    only: Option<FaultKind>,
    #[command(flatten)]
    workload: Workload,
}

pub fn run(topology: Topology, plan: &Plan) -> Verdict {
    let mut rng = Rng::with_seed(plan.seed.wrapping_add(topology as u64));
    let ledger = Server::start();
    let mut deployment = Deployment::start(topology);
    let replica_acks = u32::from(plan.replica_acks && topology != Topology::Standalone);
    let mut crew = Crew::start(&deployment, replica_acks, &ledger.url(), plan.workload, &mut rng);
    assert!(progresses(&mut crew, Moment::now()), "the workers get no locks before any fault");

    // This ends, because each turn either adds acquisitions or is the last.
    for (rounds, round) in schedule(topology, plan.only, rng).enumerate() {
        let (faults, acquisitions) = (crew.history.faults.len(), crew.history.holds.len());
        if rounds > 0 && rounds % ROUNDS_PER_PROGRESS_LINE == 0 {
            println!("{}: {faults} faults, {acquisitions} acquisitions", name(&topology));
        }
        if rounds >= plan.faults && acquisitions >= plan.acquisitions {
            break;
        }
        sleep(round.calm);
        let faults = inflict(&round, &mut deployment, &mut crew);
        let recovered = progresses(&mut crew, faults[0].ended);
        crew.history.faults.extend(faults);
        if !recovered {
            break;
        }
    }

    crew.rest();
    let mut keys_left = Vec::new();
    within_limit(|| {
        keys_left = deployment.lock_keys();
        keys_left.is_empty()
    });
    check(&crew.dismiss(), &ledger::balances(&ledger), &keys_left)
}

fn progresses(crew: &mut Crew, since: Moment) -> bool {
    let known = crew.history.holds.len();
    within_limit(|| {
        crew.catch_up();
        time_to_progress(&crew.history.holds[known..], since).is_some()
    })
}

fn within_limit(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while began.elapsed() < RECOVERY_LIMIT {
        if condition() {
            return true;
        }
        sleep(POLL_INTERVAL);
    }
    false
}
