use lock_harness::{Cluster, Port, Relay, Server, Twemproxy, eventually};
use serde_json::Value;

use crate::support::*;

/// What the manual says that a service needs.
const LEAST_RIGHTS: &str = "+hello +ping +select +subscribe +eval +evalsha +time +mget +set +pttl \
                            +pexpire +del +unlink +zadd +zrem +zrank +zrange +zscore +zcount \
                            +publish ~shop:* &shop:~bl:wake:*";

#[track_caller]
fn check(url: &str, status: i32, name: &str) -> Value {
    let report = lockctl(url, "doctor --json --namespace shop:").exits(status).json();
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["check"] == name)
        .unwrap()
        .clone()
}

fn set_user(server: &Server, rules: &str) {
    let command = format!("ACL SETUSER app {rules}");
    server.run(&command.split_whitespace().collect::<Vec<_>>());
}

/// The URL of a user with the least rights, changed by `rules`.
fn user(server: &Server, rules: &str) -> String {
    set_user(server, &format!("reset resetchannels on >secret {LEAST_RIGHTS} {rules}"));
    format!("redis://app:secret@{}", server.address())
}

#[test]
fn a_plain_server_passes_and_keeps_no_probe() {
    let server = Server::start();
    for name in
        ["connection", "version", "acl", "batching", "pubsub", "eviction", "tokens", "recovery"]
    {
        assert_eq!(check(&server.url(), 0, name)["verdict"], "ok", "{name}");
    }
    assert_has(
        &lockctl(&server.url(), "doctor").exits(0).out,
        "fix: if that matters, add a replica",
    );
    assert!(server.lock_keys().is_empty());
}

#[test]
fn a_closed_port_and_a_missing_password_have_different_fixes() {
    let (closed, server) = (Port::reserve(), Server::with_config("requirepass secret"));
    let fix = |url: &str| check(url, 1, "connection")["fix"].to_string();
    assert_has(&fix(&format!("redis://127.0.0.1:{}", closed.number)), "host and port");
    assert_has(&fix(&server.url()), "password");
}

#[test]
fn the_least_rights_pass_without_info_or_config() {
    let server = Server::start();
    let url = user(&server, "");
    for (name, verdict) in [
        ("version", "ok"),
        ("acl", "ok"),
        ("pubsub", "ok"),
        ("eviction", "unknown"),
        ("replicas", "unknown"),
        ("recovery", "warn"),
        ("persistence", "unknown"),
    ] {
        assert_eq!(check(&url, 0, name)["verdict"], verdict, "{name}");
    }
    assert_eq!(check(&user(&server, "+config"), 0, "eviction")["verdict"], "ok");
}

#[test]
fn each_missing_right_is_found_and_the_printed_fix_works() {
    let for_locks = [
        "-eval",
        "-evalsha",
        "-time",
        "-mget",
        "-set",
        "-pttl",
        "-pexpire",
        "-del",
        "-zadd",
        "resetkeys",
    ];
    let for_waking = ["-subscribe", "-publish", "resetchannels"];
    for (rules, name, status) in [(&for_locks[..], "acl", 1), (&for_waking, "pubsub", 0)] {
        for rule in rules {
            let server = Server::start();
            let url = user(&server, rule);
            let fix = check(&url, status, name)["fix"].clone();
            set_user(
                &server,
                fix.as_str().expect(rule).strip_prefix("ACL SETUSER <user>").expect(rule),
            );
            assert_eq!(check(&url, 0, name)["verdict"], "ok", "{rule}");
        }
    }
}

#[test]
fn an_evicting_policy_fails_once_there_is_a_limit() {
    let server = Server::with_config("maxmemory-policy volatile-lru");
    assert_eq!(check(&server.url(), 0, "eviction")["verdict"], "warn");
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    assert_has(&check(&server.url(), 1, "eviction")["fix"].to_string(), "noeviction");
    assert_has(&check(&server.url(), 1, "eviction")["fix"].to_string(), "evicted_keys");
}

#[test]
fn it_says_what_info_would_gain_and_the_printed_fix_works() {
    let server = Server::start();
    let url = user(&server, "");
    let finding = check(&url, 0, "recovery");
    assert_has(finding["detail"].as_str().unwrap(), "a failover, may go unseen");
    set_user(&server, finding["fix"].as_str().unwrap().strip_prefix("ACL SETUSER <user>").unwrap());
    assert_eq!(check(&url, 0, "recovery")["verdict"], "ok");
}

#[test]
fn what_it_says_of_a_restart_comes_true() {
    for (config, words, survives) in [
        ("", "loses all", false),
        ("save 3600 1", "since the last snapshot", false),
        ("appendonly yes", "survive a restart, but for the last second", true),
        ("appendonly yes\nappendfsync always", "survive a restart\"", true),
    ] {
        let mut server = Server::with_config(config);
        server.run(&["SET", "~bl:memo:JOB:a", "json 17", "EX", "3600"]);
        assert_has(&check(&server.url(), 0, "persistence")["detail"].to_string(), words);
        for right in ["+info", "+config"] {
            let verdict = &check(&user(&server, right), 0, "persistence")["verdict"];
            assert_eq!(verdict, if survives { "ok" } else { "warn" }, "{config} with {right}");
        }
        server.restart();
        assert_eq!(shown(&server.url())["remembered"], survives, "{config}");
    }
}

#[test]
fn replicas_must_acknowledge() {
    let primary = Server::start();
    let mut replica = Server::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()));
    eventually("the replica follows", || primary.is_replicated(1));
    assert_eq!(check(&primary.url(), 0, "replicas")["verdict"], "ok");
    assert_has(&check(&user(&primary, "+info"), 0, "replicas")["fix"].to_string(), "+wait");
    assert_has(&check(&replica.url(), 1, "connection")["detail"].to_string(), "replica");
    replica.process.freeze();
    assert_has(&check(&primary.url(), 0, "replicas")["detail"].to_string(), "0 of 1");
}

/// The field of each primary's finding.
fn findings(url: &str, status: i32, name: &str, field: &str) -> Vec<String> {
    let report = lockctl(url, "doctor --json").exits(status).json();
    let checks = report["checks"].as_array().unwrap().iter();
    checks.filter(|check| check["check"] == name).map(|check| check[field].to_string()).collect()
}

#[test]
fn it_says_which_way_a_service_will_work() {
    let (servers, sharded) = ([Server::start(), Server::start()], Server::start());
    let (twemproxy, by_slot) = (Twemproxy::over(&servers), Relay::by_slot(sharded.port()));
    let old = Relay::rewriting(servers[0].port(), |reply| {
        let text = String::from_utf8_lossy(&reply);
        let Some((before, version)) = text.split_once("version\r\n") else { return reply };
        format!("{before}version\r\n$6\r\n6.0.14\r\n{}", version.splitn(3, "\r\n").last().unwrap())
            .into()
    });
    for (url, batching, waking) in [
        (old.url(), "\"batched", "woken"),
        (twemproxy.url(), "not batched", "poll"),
        (by_slot.url(), "one slot", "woken"),
    ] {
        assert_has(&findings(&url, 0, "batching", "detail")[0], batching);
        assert_has(&findings(&url, 0, "pubsub", "detail")[0], waking);
    }
    assert_has(&findings(&old.url(), 0, "version", "detail")[0], "6.0.14");
}

#[test]
fn a_token_counter_that_is_ahead_of_the_clock_is_flagged() {
    const FUTURE: &str = "4000000000000000";
    let (servers, cluster) = ([Server::start(), Server::start()], Cluster::start());
    let twemproxy = Twemproxy::over(&servers);
    servers[1].run(&["SET", "~bl:fence", FUTURE]);
    cluster.servers[cluster.owner("77")].run(&["SET", "~bl{77}:fence", FUTURE]);
    for url in [servers[1].url(), twemproxy.url(), cluster.url()] {
        let details = findings(&url, 0, "tokens", "detail");
        assert_eq!(details.iter().filter(|it| it.contains(":fence is ")).count(), 1, "{details:?}");
    }
}

#[test]
fn each_primary_of_a_cluster_is_judged_by_itself() {
    let mut cluster = Cluster::with_replicas();
    for server in &cluster.servers {
        server.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"]);
    }
    cluster.servers[4].process.freeze();
    let url = format!("redis+cluster://{}", cluster.servers[0].address());
    let replicas = findings(&url, 0, "replicas", "detail");
    let count = |text| replicas.iter().filter(|detail| detail.contains(text)).count();
    assert_eq!((count("0 of 1 in step"), count("\"1 in step")), (1, 2), "{replicas:?}");

    cluster.servers[1].process.kill();
    let report = lockctl(&url, "doctor").exits(1).out;
    assert_has(&report, &format!("{}: Connection refused", cluster.servers[1].address()));
    assert_has(&report, "map_address");
    assert_eq!(report.matches("released a probe lock").count(), 2);
}
