//! A short fault run on each deployment, and the evidence that a run can fail.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use lock_harness::{Cluster, Flow, Proxy, Sentinels, Server, eventually};
use lock_runtime::{LockError, LockService, LockType, MutexElement};

/// Two runs at once can leave Redis so little of a small machine that round trips take most of the
/// workers' short leases.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Whether it passed, and what it printed.
fn fault_run(arguments: &str) -> (bool, String) {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(env!("CARGO_BIN_EXE_fault-run"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), printed)
}

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let (passed, printed) =
        fault_run("--faults 11 --acquisitions 1000 --spread-callers 1 --fleet 1 --surge 200");
    assert!(passed, "{printed}");
    let kinds = "worker-killed worker-frozen worker-cut-off server-cut-off server-frozen \
                 server-killed server-wiped replica-killed sentinel-killed primary-killed \
                 primary-frozen failover-forced slot-migrated overload";
    for kind in kinds.split(' ') {
        assert!(printed.contains(kind), "no {kind} in\n{printed}");
    }
    for count in ["during another fault", "reigns", "reservations resumed", "values replayed"] {
        let total = printed.lines().rfind(|line| line.contains(count)).unwrap();
        assert!(!total.ends_with(" 0"), "{printed}");
    }
}

#[test]
fn the_promises_hold_for_a_fleet() {
    let (passed, printed) =
        fault_run("--deployments standalone --faults 8 --spread-callers 1 --surge 1000");
    assert!(passed, "{printed}");
}

#[test]
fn they_hold_for_failovers_with_replica_acks_too() {
    let (passed, printed) = fault_run(
        "--replica-acks --deployments sentinel,cluster --only failover-forced --faults 2 --spread-callers 1 --fleet 0 --surge 200",
    );
    assert!(passed, "{printed}");
}

#[test]
fn the_run_fails_without_the_lock() {
    let (passed, printed) = fault_run(
        "--without-lock --deployments standalone --faults 1 --spread-callers 0 --fleet 0 --surge 0 --acquisitions 5000 --seed 7",
    );
    assert!(!passed, "{printed}");
    for finding in ["LostUpdate", "Overlap", "TooManyPermits", "FAILED with seed 7"] {
        assert!(printed.contains(finding), "no {finding} in\n{printed}");
    }
}

#[test]
fn a_wipe_gives_overlaps_without_the_grace() {
    let (passed, printed) = fault_run(
        "--without-grace --deployments standalone --only server-wiped --faults 8 --spread-callers 1 --fleet 0 --surge 0",
    );
    assert!(!passed && printed.contains("Overlap"), "{printed}");
}

#[test]
fn the_fence_keeps_the_banks_books_under_every_kind_of_fault() {
    let (passed, printed) = fault_run("bank --faults 10 --seed 7");
    assert!(passed, "{printed}");
    let kinds = "in-the-read between-transactions before-the-fence between-the-writes during-commit \
                 flushed restarted-empty evicted beside-the-primary to-a-stale-replica refused";
    for kind in kinds.split(' ') {
        assert!(printed.contains(kind), "no {kind} in\n{printed}");
    }
}

#[test]
fn the_bank_loses_money_without_the_fence() {
    let (passed, printed) = fault_run("bank --faults 100 --without-fence --seed 7");
    assert!(!passed && printed.contains("FAILED with seed 7"), "{printed}");
    for finding in ["balances that have lost a transfer", "change in the total"] {
        let line = printed.lines().find(|line| line.starts_with(finding)).unwrap();
        assert!(!line.ends_with(" 0"), "{printed}");
    }
}

/// The client starts from the last server, and has to be told of the others.
fn assert_discovered_servers_can_be_cut_off(servers: &[&Server], url: impl Fn(u16) -> String) {
    let ports: Vec<_> = servers.iter().map(|server| server.port()).collect();
    let proxies = Proxy::to_all(&ports);
    let (seed, discovered) = proxies.split_last().unwrap();
    let locks = LockService::builder(url(seed.port())).build().unwrap();
    // In a Cluster, this key belongs to the first node.
    let mutex = MutexElement::new(LockType::new("T").prefix(""), "b");
    let lock = || locks.lock_blocking(&mutex, std::time::Duration::ZERO);

    eventually("a lock is granted", || lock().is_ok());
    discovered.iter().for_each(|proxy| proxy.set(Flow::Cut));
    assert!(matches!(lock(), Err(LockError::Unavailable { .. })));
}

#[test]
fn a_cluster_client_cannot_get_round_its_proxies() {
    let cluster = Cluster::start();
    assert_discovered_servers_can_be_cut_off(&Vec::from_iter(&cluster.servers), |port| {
        format!("redis+cluster://127.0.0.1:{port}")
    });
}

#[test]
fn a_sentinel_client_cannot_get_round_its_proxies() {
    let Sentinels { servers, sentinels } = &Sentinels::start(0);
    assert_discovered_servers_can_be_cut_off(&[&servers[0], &sentinels[0]], |port| {
        format!("redis+sentinel://127.0.0.1:{port}/main")
    });
}
