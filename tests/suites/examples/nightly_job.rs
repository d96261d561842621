use lock_harness::{Process, eventually};

use crate::support::{Deployment, interrupt};

fn start_replicas(deployment: &Deployment) -> [Process; 2] {
    let replicas = deployment.spawn(&[("EVERY", "200ms")]);
    for replica in &replicas {
        while !replica.line().starts_with("Ticking") {}
    }
    replicas
}

fn await_more_runs(deployment: &Deployment, more: i64) {
    let runs = || deployment.number("SELECT count(*) FROM runs");
    let before = runs();
    eventually("the job runs", || runs() >= before + more);
}

fn repeated_runs(deployment: &Deployment) -> i64 {
    deployment.number("SELECT count(*) - count(DISTINCT tick) FROM runs")
}

#[track_caller]
fn expect_interest_once_a_tick(deployment: &Deployment) {
    let ticks = deployment.number("SELECT count(DISTINCT tick) FROM runs");
    let cents = (0..ticks).fold(100_000, |cents, _| cents + cents / 10_000);
    assert_eq!(deployment.number("SELECT cents FROM savings"), cents);
}

#[test]
fn each_tick_is_paid_once_even_when_a_replica_wakes_late() {
    let deployment = Deployment::on_redis("nightly_job");
    let [mut punctual, mut late] = start_replicas(&deployment);
    await_more_runs(&deployment, 3);

    // Frozen while the test has the database, so that it cannot be frozen with it.
    let stall = deployment.stall_writes();
    late.freeze();
    drop(stall);
    await_more_runs(&deployment, 3);
    late.thaw();
    await_more_runs(&deployment, 3);

    interrupt(&mut punctual);
    await_more_runs(&deployment, 2);
    interrupt(&mut late);

    // Only the run that was frozen can have lost its lease.
    assert!(repeated_runs(&deployment) <= 1);
    assert_eq!(deployment.number("SELECT count(DISTINCT pid) FROM runs"), 2);
    expect_interest_once_a_tick(&deployment);
}

#[test]
fn another_replica_runs_the_tick_of_one_that_is_killed() {
    let deployment = Deployment::on_redis("nightly_job");
    let mut replicas = start_replicas(&deployment);
    await_more_runs(&deployment, 2);

    let stall = deployment.stall_writes();
    let is_paid = |tick: &str| {
        deployment.number(&format!("SELECT count(*) FROM paid WHERE tick = '{tick}'")) > 0
    };
    let mut stalled = None;
    eventually("a run is stalled", || {
        stalled = replicas.iter().enumerate().find_map(|(index, replica)| {
            let lines = replica.lines_so_far();
            let mut ticks = lines.iter().filter_map(|line| line.strip_suffix(" runs here"));
            Some((index, ticks.find(|tick| !is_paid(tick))?.to_owned()))
        });
        stalled.is_some()
    });
    let (runner, tick) = stalled.unwrap();
    replicas[runner].kill();
    drop(stall);

    eventually("the other runs that tick", || is_paid(&tick));
    interrupt(&mut replicas[1 - runner]);
    expect_interest_once_a_tick(&deployment);
}

#[test]
fn replicas_that_share_no_lock_repeat_a_tick() {
    let deployment = Deployment::in_memory("nightly_job");
    let _replicas = start_replicas(&deployment);
    eventually("a tick runs twice", || repeated_runs(&deployment) > 0);
}
