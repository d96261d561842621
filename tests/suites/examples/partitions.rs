use lock_harness::{Process, eventually};

use crate::support::{Deployment, terminate};

fn start_replica(deployment: &Deployment) -> Process {
    let [replica] = deployment.spawn(&[]);
    while !replica.line().starts_with("Consuming") {}
    replica
}

/// Waits until every partition has had a further batch, and the latest ones are spread as given.
#[track_caller]
fn await_shares(deployment: &Deployment, replicas: &[Process], expected: &[usize]) {
    let rows = || deployment.rows::<(i64, u32)>("SELECT batches, pid FROM partitions ORDER BY id");
    let before = rows();
    eventually(&format!("the shares are {expected:?}"), || {
        let now = rows();
        let share = |replica: &Process| now.iter().filter(|(_, pid)| *pid == replica.id()).count();
        let mut shares: Vec<_> = replicas.iter().map(share).collect();
        shares.sort_unstable();
        shares == expected && now.iter().zip(&before).all(|(now, before)| now.0 > before.0)
    });
}

#[test]
fn partitions_are_spread_again_when_a_replica_dies_comes_or_stops() {
    let deployment = Deployment::on_redis("partitions");
    let mut replicas: Vec<_> = (0..3).map(|_| start_replica(&deployment)).collect();
    await_shares(&deployment, &replicas, &[10, 11, 11]);

    replicas.remove(0).kill();
    await_shares(&deployment, &replicas, &[16, 16]);

    replicas.push(start_replica(&deployment));
    await_shares(&deployment, &replicas, &[10, 11, 11]);

    terminate(&mut replicas.remove(1));
    await_shares(&deployment, &replicas, &[16, 16]);
    replicas.iter_mut().for_each(terminate);
}
