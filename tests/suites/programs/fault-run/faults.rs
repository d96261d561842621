//! Carries out a round of faults, and repairs them.

use std::ops::Range;
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

use lock_harness::{Cluster, Flow, Process, Server, eventually};

use crate::crew::Crew;
use crate::deployment::Deployment;
use crate::history::{Fault, Moment};
use crate::schedule::{Blow, FaultKind, Round};

pub fn inflict(round: &Round, deployment: &mut Deployment, crew: &mut Crew) -> Vec<Fault> {
    // A busy machine can start a failover by itself, and a second fault then could lose keys.
    deployment.settle();
    let crew = &Mutex::new(crew);
    let mut faults = scope(|scope| {
        let start = |&(delay, blow): &(Duration, Blow)| {
            let primary = deployment.primary_of(blow.key);
            scope.spawn(move || {
                sleep(delay);
                strike_workers(blow, primary, crew)
            })
        };
        let others: Vec<_> = round.others.iter().map(start).collect();
        let first = if round.first.kind.spares_servers() {
            strike_workers(round.first, deployment.primary_of(round.first.key), crew)
        } else {
            strike_servers(round.first, deployment)
        };
        let others = others.into_iter().map(|other| other.join().unwrap());
        Vec::from_iter([first].into_iter().chain(others))
    });
    deployment.settle();

    let spans: Vec<_> = faults.iter().map(|fault| fault.began..fault.ended).collect();
    let whole_again = Moment::now();
    for (index, fault) in faults.iter_mut().enumerate() {
        let meets = |(other, span): (usize, &Range<Moment>)| {
            other != index && span.start < fault.ended && fault.began < span.end
        };
        fault.overlapped = spans.iter().enumerate().any(meets);
        fault.ended = whole_again;
    }
    faults
}

/// `primary` is the server that has the blow's key.
fn strike_workers(blow: Blow, primary: usize, crew: &Mutex<&mut Crew>) -> Fault {
    let (Blow { kind, worker, length, .. }, began) = (blow, Moment::now());
    let set = |is_on: bool| {
        let mut crew = crew.lock().unwrap();
        let flow = if is_on { blow.flow } else { Flow::Open };
        match kind {
            FaultKind::WorkerFrozen if is_on => crew.members[worker].life.process.freeze(),
            FaultKind::WorkerFrozen => crew.members[worker].life.process.thaw(),
            FaultKind::WorkerCutOff => {
                crew.members[worker].proxies.iter().for_each(|proxy| proxy.set(flow));
            }
            FaultKind::ServerCutOff => {
                crew.members.iter().for_each(|member| member.proxies[primary].set(flow));
            }
            FaultKind::Overload => crew.tell_all(if is_on { "surge" } else { "ebb" }),
            _ => unreachable!("{kind:?} strikes a server"),
        }
    };
    if kind == FaultKind::WorkerKilled {
        crew.lock().unwrap().replace(worker);
    } else {
        set(true);
        sleep(length);
        set(false);
    }
    Fault { kind, began, ended: Moment::now(), overlapped: false, amnesia: None }
}

fn strike_servers(blow: Blow, deployment: &mut Deployment) -> Fault {
    let (Blow { kind, worker, key, length, .. }, began) = (blow, Moment::now());
    let mut amnesia = None;
    match (kind, deployment) {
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
    Fault { kind, began, ended: Moment::now(), overlapped: false, amnesia }
}

fn freeze(process: &mut Process, length: Duration) {
    process.freeze();
    sleep(length);
    process.thaw();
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
