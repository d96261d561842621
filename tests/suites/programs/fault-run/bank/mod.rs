//! A bank on PostgreSQL, whose tellers are frozen and whose Redis loses their locks. The lock alone
//! cannot keep its books right, and the fence must.

mod books;
pub mod cost;
mod faults;
mod staff;
pub mod teller;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Instant;

use fastrand::Rng;
use lock_harness::Sentinels;

use crate::name;
use books::Books;
use faults::Round;
use staff::Staff;

const ROUNDS_PER_PROGRESS_LINE: usize = 100;

#[derive(clap::Args)]
pub struct Plan {
    /// The least number of faults. The run ends sooner if the total changes
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// The number of processes that make transfers
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=40))]
    tellers: u8,
    /// Decides the faults and each teller's transfers, but not their timing
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    seed: u64,
    /// Keeps the lock and leaves out the fence, to show that the checks can fail
    #[arg(long)]
    without_fence: bool,
}

pub fn run(plan: &Plan) -> ExitCode {
    println!("seed {}", plan.seed);
    let (began, mut rng) = (Instant::now(), Rng::with_seed(plan.seed));
    let (books, mut redis) = (Books::open(), Sentinels::start(1));
    redis.await_quorum();
    let mut staff = Staff::hire(plan, &redis.url(), &books.url(), &mut rng);

    let (mut counts, mut faults) = (BTreeMap::<String, usize>::new(), 0);
    let mut drift = 0;
    for (index, round) in Round::schedule(rng).enumerate() {
        staff.await_payment();
        drift = books.drift();
        if faults >= plan.faults || drift != 0 {
            break;
        }
        if index > 0 && index % ROUNDS_PER_PROGRESS_LINE == 0 {
            println!("{faults} faults, {} transfers", staff.tally().paid.len());
        }
        round.inflict(&mut staff, &mut redis);
        let freeze = round.freeze.map(|point| format!("frozen {}", name(&point)));
        for kind in
            freeze.into_iter().chain(round.loss.map(|loss| format!("redis {}", name(&loss))))
        {
            *counts.entry(kind).or_default() += 1;
            faults += 1;
        }
    }

    let tally = staff.dismiss();
    let mut findings = books.audit(&tally.paid).to_vec();
    findings.push(("change in the total", drift.max(books.drift())));
    let line = |(what, count): (&str, usize)| println!("{what:<48}{count:>8}");
    println!();
    line(("faults", faults));
    counts.iter().for_each(|(kind, count)| line((&format!("  {kind}"), *count)));
    line(("transfers acknowledged", tally.paid.len()));
    tally.failures.iter().for_each(|(failure, count)| line((failure, *count)));
    findings.iter().copied().for_each(line);

    let passed = findings.iter().all(|(_, count)| *count == 0);
    let verdict = if passed { "PASSED" } else { "FAILED" };
    println!("\n{verdict} with seed {}, in {:.0?}", plan.seed, began.elapsed());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
