//! Carries out one fault, and repairs it.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use lock_harness::{Cluster, Flow, Process, Proxy, Server, eventually};

use crate::crew::Crew;
use crate::deployment::Deployment;
use crate::history::{Fault, Moment};
use crate::schedule::{Blow, FaultKind};

pub fn inflict(blow: Blow, deployment: &mut Deployment, crew: &mut Crew) -> Fault {
    let Blow { kind, worker, key, length, .. } = blow;
    // A busy machine can start a failover by itself, and a second fault then could lose keys.
    deployment.settle();
    let began = Moment::now();
    let mut amnesia = None;
    match (kind, &mut *deployment) {
        (FaultKind::WorkerKilled, _) => crew.replace(worker),
        (FaultKind::WorkerFrozen, _) => freeze(&mut crew.members[worker].life.process, length),
        (FaultKind::WorkerCutOff, _) => cut(crew.members[worker].proxies.iter(), blow),
        (FaultKind::ServerCutOff, deployment) => {
            let primary = deployment.primary_of(key);
            cut(crew.members.iter().map(|member| &member.proxies[primary]), blow);
        }
        (FaultKind::ServerFrozen, deployment) => {
            freeze(&mut deployment.server_mut(deployment.primary_of(key)).process, length);
        }
        (FaultKind::ServerKilled, Deployment::Standalone(server)) => bounce(server, length / 2),
        (FaultKind::ServerWiped, Deployment::Standalone(server)) => amnesia = Some(wipe(server)),
        (FaultKind::ReplicaKilled, deployment) => {
            let (_, replica) = deployment.pair_of(key);
            bounce(deployment.server_mut(replica), length / 2);
        }
        (FaultKind::SentinelKilled, Deployment::Sentinel(deployment)) => {
            let index = worker % deployment.sentinels.len();
            bounce(&mut deployment.sentinels[index], length);
        }
        (FaultKind::PrimaryKilled, deployment) => {
            let (primary, replica) = deployment.pair_of(key);
            deployment.server_mut(primary).process.kill();
            await_promotion(deployment, replica);
            deployment.server_mut(primary).restart();
        }
        (FaultKind::PrimaryFrozen, deployment) => {
            let (primary, replica) = deployment.pair_of(key);
            deployment.server_mut(primary).process.freeze();
            await_promotion(deployment, replica);
            deployment.server_mut(primary).process.thaw();
        }
        (FaultKind::FailoverForced, Deployment::Sentinel(sentinels)) => {
            sentinels.force_failover();
            // Meanwhile both servers take writes.
            sleep(length);
        }
        (FaultKind::FailoverForced, deployment) => {
            let (_, replica) = deployment.pair_of(key);
            take_over(&deployment.servers()[replica]);
        }
        (FaultKind::SlotMigrated, Deployment::Cluster(cluster)) => migrate(cluster, blow),
        _ => unreachable!("{kind:?} is not scheduled for this deployment"),
    }
    deployment.settle();
    Fault { kind, began, ended: Moment::now(), amnesia }
}

fn freeze(process: &mut Process, length: Duration) {
    process.freeze();
    sleep(length);
    process.thaw();
}

fn cut<'a>(proxies: impl Iterator<Item = &'a Proxy> + Clone, blow: Blow) {
    proxies.clone().for_each(|proxy| proxy.set(blow.flow));
    sleep(blow.length);
    proxies.for_each(|proxy| proxy.set(Flow::Open));
}

fn bounce(server: &mut Server, downtime: Duration) {
    server.process.kill();
    sleep(downtime);
    server.restart();
}

/// Returns when the keys were lost. It restarts at once, while the old leases still run.
fn wipe(server: &mut Server) -> Range<Moment> {
    let before = Moment::now();
    server.process.kill();
    let amnesia = before..Moment::now();
    // One file up to Redis 6.2, and a directory since.
    std::fs::remove_file(server.path("appendonly.aof"))
        .or_else(|_| std::fs::remove_dir_all(server.path("appendonlydir")))
        .unwrap();
    server.restart();
    amnesia
}

fn await_promotion(deployment: &Deployment, replica: usize) {
    eventually("the replica takes over", || match deployment {
        // Until the sentinels have seen the promotion, they may still go back on it.
        Deployment::Sentinel(sentinels) => sentinels.primary() == replica,
        _ => deployment.servers()[replica].is_primary(),
    });
}

/// Promotes a Cluster replica without its primary's consent.
fn take_over(replica: &Server) {
    eventually("the replica takes over", || {
        // It refuses once it is the primary.
        let _ = replica.try_call::<()>(&["CLUSTER", "FAILOVER", "FORCE"]);
        sleep(Duration::from_millis(200));
        replica.is_primary()
    });
}

/// Lingers with none of the slot's keys moved, and then with only the lock moved.
fn migrate(cluster: &Cluster, Blow { key, length, .. }: Blow) {
    let migration = cluster.begin_migration(&key.in_redis());
    sleep(length / 2);
    migration.move_key(&key.in_redis());
    sleep(length / 2);
    migration.finish();
}
