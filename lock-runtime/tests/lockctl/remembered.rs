//! `show` and `forget` on a remembered value.

use lock_harness::{Cluster, Server, Twemproxy};

use crate::support::*;

fn remember(server: &Server, name: &str) {
    server.run(&["SET", name, "json 17", "EX", "3600"]);
}

#[test]
fn show_tells_of_a_value_and_a_script_forgets_it_unasked() {
    let server = Server::start();
    remember(&server, "~bl:memo:JOB:a");
    let say = |words| lockctl(&server.url(), words).exits(0).out;
    assert_has(&say("show JOB a"), "a remembered value, of 7 bytes, which runs out in 59m");
    assert_has(&say("forget JOB a"), "forgot the value of JOB:a");
    assert_has(&say("forget JOB a"), "JOB:a has no remembered value");
    assert!(!say("show JOB a").contains("remembered") && server.lock_keys().is_empty());
}

#[test]
fn its_end_is_found_on_a_cluster_and_behind_a_proxy() {
    let (cluster, servers) = (Cluster::start(), [Server::start(), Server::start()]);
    // The name that the stored format gives it on a Cluster.
    remember(&cluster.servers[cluster.owner("n:T:a")], "n:~bl{12984}:memo:n:T:a");
    let proxy = Twemproxy::over(&servers);
    servers.iter().for_each(|server| remember(server, "n:~bl:memo:n:T:a"));
    for url in [cluster.url(), proxy.url()] {
        let shown = lockctl(&url, "show T a --namespace n: --json").exits(0).json();
        let left = shown["remembered_left_ms"].as_u64().unwrap();
        assert!((3_000_000..=3_600_000).contains(&left), "{url}: {left}");
    }
}

#[test]
fn on_a_terminal_only_a_yes_forgets() {
    let server = Server::start();
    for (words, answer, status) in [
        ("forget JOB a", "n\n", 1),
        ("forget JOB a", "\u{4}", 1),
        ("forget JOB a", "y\n", 0),
        ("forget JOB a --yes", "", 0),
    ] {
        remember(&server, "~bl:memo:JOB:a");
        let (code, said) = answered(&server, words, answer, || {});
        assert_eq!(said.contains("runs out in"), !answer.is_empty(), "{said}");
        assert_eq!(
            (code, &shown(&server.url())["remembered"]),
            (Some(status), &(status == 1).into())
        );
    }
}
