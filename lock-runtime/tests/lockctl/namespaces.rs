//! Commands that are not given the service's namespace.

use lock_harness::{Cluster, PATIENCE, Server, eventually};
use lock_runtime::LockService;

use crate::support::*;

const HINT: &str = r#"--namespace "shop:""#;

fn shop(url: &str) -> LockService {
    LockService::builder(url).namespace("shop:").io_timeout(PATIENCE).build().unwrap()
}

#[test]
fn each_answer_is_true_or_names_the_namespace() {
    let (server, cluster) = (Server::start(), Cluster::start());
    for url in [server.url(), cluster.url()] {
        let (guard, rival) = (hold(&shop(&url), &job("a")), shop(&url));
        // It leaves a token counter in the namespace that is wrongly asked about.
        lockctl(&url, "doctor").exits(0);
        let say = |words: &str| {
            let Printed { out, err } = lockctl(&url, words).exits(0);
            out + &err
        };
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| rival.lock_blocking(&job("a"), PATIENCE).map(drop).unwrap());
            }
            eventually("all wait", || say("top --namespace shop:").contains("16 waiting"));
            for mistake in ["", "--namespace shop"] {
                assert_has(&say(&format!("top {mistake}")), "1 held, 16 waiting");
                for words in ["top JOB", "list JOB", "show JOB a", "release JOB a", "forget JOB a"]
                {
                    assert_has(&say(&format!("{words} {mistake}")), HINT);
                }
            }
            assert_eq!(lockctl(&url, "list --json").exits(0).json()[0]["waiters"], 16);
            assert_eq!(shown(&url)["other_namespaces"][0], "shop:");
            drop(guard);
        });
        for words in ["top", "list", "show JOB b"] {
            assert!(!say(&format!("{words} --namespace shop:")).contains("namespace"));
        }
    }
}

#[test]
fn show_warns_only_if_there_may_be_another() {
    let server = Server::start();
    drop(hold(&service(&server.url()), &job("a")));
    let show = || lockctl(&server.url(), "show JOB a").exits(0).out;
    assert_eq!(show(), "JOB:a is free, with 0 waiting\n");
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    assert_has(&show(), "If the service has a namespace");
}
