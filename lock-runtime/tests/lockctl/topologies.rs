//! Every command on Cluster and Sentinel.

use std::collections::HashSet;

use lock_harness::{Cluster, Sentinels};

use crate::support::*;

const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn every_command_works(url: &str, primaries: usize) {
    let locks = service(url);
    let _guards = KEYS.map(|key| hold(&locks, &job(key)));
    assert_eq!(listed_keys(url, ""), KEYS);
    assert_eq!(listed_keys(url, "--prefix=").len(), KEYS.len());
    assert_eq!(all_keys(url, ""), KEYS.map(|key| format!("JOB:{key}")));
    assert_eq!(shown(url)["holders"][0]["description"], "nightly report");
    run_script(url, "", "true").exits(75);
    lockctl(url, "release JOB a --yes").exits(0);
    run_script(url, "", "exit 7").exits(7);
    assert_eq!(
        lockctl(url, "doctor").exits(0).out.matches("released a probe lock").count(),
        primaries
    );
}

#[test]
fn cluster() {
    let cluster = Cluster::start();
    let owners: HashSet<_> = KEYS.iter().map(|key| cluster.owner(&format!("JOB:{key}"))).collect();
    assert!(owners.len() > 1);
    every_command_works(&cluster.url(), 3);

    let tagged = lockctl(&cluster.url(), "doctor --namespace {shop}:").exits(0).out;
    assert_eq!(tagged.matches("released a probe lock").count(), 1);

    cluster.servers[1].run(&["ACL", "SETUSER", "default", "-set"]);
    let report = lockctl(&cluster.url(), "doctor --json").exits(1).json();
    let failed =
        report["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == "fail");
    let servers: Vec<_> = failed.map(|check| check["server"].as_str().unwrap()).collect();
    assert_eq!(servers, [cluster.servers[1].address()]);
}

#[test]
fn sentinel() {
    every_command_works(&Sentinels::start(1).url(), 1);
}
