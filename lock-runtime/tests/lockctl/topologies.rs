//! Every command on Cluster and Sentinel, and on a server that may forget.

use std::collections::HashSet;

use lock_harness::{Cluster, Sentinels, Server, eventually};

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

#[test]
fn a_server_that_may_evict_can_be_looked_at_but_run_is_refused() {
    let server = Server::with_config("maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let url = server.url();
    hold_for_years(&server, "JOB:a");
    for words in ["list", "top", "show JOB a", "forget JOB a", "release JOB a --yes"] {
        assert_has(&lockctl(&url, words).exits(0).out, "JOB:a");
    }
    assert_has(&lockctl(&url, "doctor").exits(1).out, "released a probe lock");
    let Printed { out, err } = run_script(&url, "", "echo ran").exits(125);
    assert!(out.is_empty() && err.contains("evict"), "{out}{err}");
    run_script(&format!("{url}?allow_eviction=true"), "", "exit 7").exits(7);
}

#[test]
fn in_a_grace_locks_can_be_looked_at_and_doctor_waits_it_out() {
    let mut server = Server::start();
    let (url, guard) = (server.url(), hold(&service(&server.url()), &job("a")));
    server.restart();
    eventually("the holder is back", || shown(&url)["holders"][0]["pid"] == std::process::id());
    assert_has(&lockctl(&url, "doctor").exits(0).out, "released a probe lock");
    pollster::block_on(guard.verify()).unwrap();
}
