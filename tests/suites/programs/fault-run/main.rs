//! Worker processes update counters under locks while they and Redis are killed, frozen, cut off
//! and overloaded. Then their history is checked against the lock's promises.

mod bank;
mod check;
mod crew;
mod deployment;
mod errands;
mod faults;
mod figures;
mod history;
mod ledger;
mod run;
mod schedule;
mod worker;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};

use deployment::Topology;
use figures::Figures;

/// Checks the lock's promises while workers and Redis servers are killed, frozen, cut off and
/// overloaded.
///
/// It starts its own servers on loopback. REDIS_SERVER picks the binary.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// The deployments to run, side by side
    #[arg(long, value_delimiter = ',', default_value = "standalone,sentinel,cluster")]
    deployments: Vec<Topology>,
    #[command(flatten)]
    plan: run::Plan,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Checks the fence instead: a bank on PostgreSQL, with frozen tellers and a Redis that forgets
    Bank(bank::Plan),
    /// Times a PostgreSQL transaction with and without the fence
    FenceCost,
    #[command(hide = true)]
    Teller(bank::teller::Orders),
    #[command(hide = true)]
    Worker(worker::Orders),
}

fn main() -> ExitCode {
    let Arguments { deployments, plan, role } = Arguments::parse();
    match role {
        None => return run_side_by_side(&deployments, &plan),
        Some(Role::Bank(plan)) => return bank::run(&plan),
        Some(Role::FenceCost) => bank::cost::measure(),
        Some(Role::Teller(orders)) => bank::teller::work(orders),
        Some(Role::Worker(orders)) => worker::work(orders),
    }
    ExitCode::SUCCESS
}

fn run_side_by_side(deployments: &[Topology], plan: &run::Plan) -> ExitCode {
    println!("seed {}", plan.seed);
    let began = std::time::Instant::now();
    let verdicts: Vec<_> = std::thread::scope(|scope| {
        let start = |&topology| scope.spawn(move || run::run(topology, plan));
        let runs: Vec<_> = deployments.iter().map(start).collect();
        runs.into_iter().map(|run| run.join()).collect()
    });

    let (mut total, mut passed) = (Figures::default(), true);
    for (topology, verdict) in deployments.iter().zip(verdicts) {
        println!("\n{}", name(topology));
        let Ok(verdict) = verdict else {
            println!("  the run broke off: see the panic above");
            passed = false;
            continue;
        };
        print!("{verdict}");
        passed &= verdict.violations.is_empty();
        total.add(&verdict.figures);
    }
    print!("\ntotal, in {:.0?}\n{total}", began.elapsed());
    println!("\n{} with seed {}", if passed { "PASSED" } else { "FAILED" }, plan.seed);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A value as the command line spells it.
fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}
