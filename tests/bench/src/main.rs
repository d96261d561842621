//! Measures this lock beside its peers: `cargo run --release -p lock-bench`.
//!
//! `tests/scripts/released` also builds this program against the last release, so it keeps to that API.

mod arrivals;
mod contender;
mod meter;
mod once;
mod program;
mod report;
mod scale;
mod stress;
mod turn;
mod worker;
mod workload;

use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use contender::Contender;
use stress::STRESSES;
use workload::WORKLOADS;

/// A hundred services behind a proxy take about ten each, and the usual limit is 1,024.
const OPEN_FILES: u64 = 4096;

#[derive(Parser)]
struct Arguments {
    /// Run only these. `peers` is those from zipf to cluster, and `stress` those from queue to
    /// dead-primary.
    #[arg(value_parser = PossibleValuesParser::new(part_names()))]
    parts: Vec<String>,
    /// How many turns each contender gets at each workload.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// The length of a turn.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    millis: u64,
    /// Measure only these contenders.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    #[arg(long, hide = true)]
    worker: Option<String>,
    #[arg(long, hide = true)]
    scale_worker: Option<String>,
    #[arg(long, hide = true)]
    stress_worker: Option<String>,
}

fn part_names() -> impl Iterator<Item = &'static str> {
    let workloads = WORKLOADS.map(|workload| workload.name).into_iter();
    let stresses = STRESSES.map(|stress| stress.name);
    workloads.chain(stresses).chain(["scale", "once", "peers", "stress"])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { parts, turns, millis, only, worker, scale_worker, stress_worker } =
        Arguments::parse();
    if let Some(orders) = worker {
        worker::work(serde_json::from_str(&orders)?);
        return Ok(());
    }
    if let Some(orders) = scale_worker {
        scale::work(serde_json::from_str(&orders)?);
        return Ok(());
    }
    if let Some(orders) = stress_worker {
        stress::work(serde_json::from_str(&orders)?);
    }
    let (files, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files.max(OPEN_FILES).min(most_files), most_files)?;

    let wanted = |name: &str, group: &str| {
        parts.is_empty() || parts.iter().any(|part| part == name || part == group)
    };
    let contenders = if only.is_empty() { Contender::ALL.to_vec() } else { only };
    let plan = turn::Plan { contenders, turns, length: Duration::from_millis(millis) };

    for workload in WORKLOADS.iter().filter(|workload| wanted(workload.name, "peers")) {
        report::print(workload, &plan.measure(workload));
    }
    if wanted("scale", "scale") {
        scale::run();
    }
    if wanted("once", "once") {
        once::run();
    }
    for stress in STRESSES.iter().filter(|stress| wanted(stress.name, "stress")) {
        stress.report(&plan.contenders);
    }
    Ok(())
}
