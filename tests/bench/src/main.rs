//! Measures this lock beside its peers: `cargo run --release -p lock-bench`.

mod contender;
mod plot;
mod report;
mod scale;
mod turn;
mod worker;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use contender::Contender;
use workload::WORKLOADS;

#[derive(Parser)]
struct Arguments {
    /// Run only these: contended, local, body, refusals, keys, lone, distant, cluster, scale, plot.
    #[arg(value_parser = known_part)]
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
    /// Where the plot of wait against contenders goes.
    #[arg(long, default_value = "target/wait.svg")]
    plot: PathBuf,
    #[arg(long, hide = true)]
    worker: Option<String>,
    #[arg(long, hide = true)]
    scale_worker: Option<String>,
}

fn known_part(name: &str) -> Result<String, &'static str> {
    let known =
        WORKLOADS.iter().any(|workload| workload.name == name) || ["scale", "plot"].contains(&name);
    known.then(|| name.to_owned()).ok_or("see --help for the names")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { parts, turns, millis, only, plot, worker, scale_worker } = Arguments::parse();
    if let Some(orders) = worker {
        worker::work(serde_json::from_str(&orders)?);
        return Ok(());
    }
    if let Some(orders) = scale_worker {
        scale::work(serde_json::from_str(&orders)?);
        return Ok(());
    }
    let wanted = |name: &str| parts.is_empty() || parts.iter().any(|part| part == name);
    let contenders = if only.is_empty() { Contender::ALL.to_vec() } else { only };
    let plan = turn::Plan { contenders, turns, length: Duration::from_millis(millis) };

    for workload in WORKLOADS.iter().filter(|workload| wanted(workload.name)) {
        report::print(workload, &plan.measure(workload));
    }
    if wanted("scale") {
        scale::run();
    }
    if wanted("plot") {
        std::fs::write(&plot, plot::draw(&plan))?;
        println!("\nThe plot is in {}", plot.display());
    }
    Ok(())
}
