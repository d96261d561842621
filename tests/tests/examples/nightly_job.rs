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

#[test]
fn each_tick_runs_once_even_when_a_replica_wakes_late() {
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

    assert_eq!(repeated_runs(&deployment), 0);
    assert_eq!(deployment.number("SELECT count(DISTINCT pid) FROM runs"), 2);
    for (tick,) in deployment.rows::<(String,)>("SELECT tick FROM runs") {
        let seconds_left: i64 = deployment.redis().call(&["TTL", &format!("INTEREST:{tick}")]);
        assert!((60..=600).contains(&seconds_left), "{tick} is held for {seconds_left} s more");
    }
}

#[test]
fn replicas_that_share_no_lock_repeat_a_tick() {
    let deployment = Deployment::in_memory("nightly_job");
    let _replicas = start_replicas(&deployment);
    eventually("a tick runs twice", || repeated_runs(&deployment) > 0);
}
