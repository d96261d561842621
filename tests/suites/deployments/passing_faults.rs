//! Faults that pass, and that do not show the primary to be away. None ends a waiter or a leader,
//! and none opens a `fail_open` lock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use lock_harness::{Action, PATIENCE, Relay, Server};
use lock_runtime::{Credentials, LockError, LockService};
use lock_tests::*;

use crate::connect;

/// A standby waits on `server` while `set_fault` is on. Returns the error of a call meanwhile.
pub async fn outlast(
    server: &Server,
    locks: &LockService,
    set_fault: impl Fn(bool),
) -> Result<(), LockError> {
    let (rival, mutex) = (connect(&server.url()).await, key("a"));
    let leader = rival.lock(&mutex, NOW).await.unwrap();
    let (led, meanwhile) = tokio::join!(locks.lead(&mutex, async |lease| lease.is_held()), async {
        await_waiters(&rival, &mutex, 1).await;
        set_fault(true);
        // Long enough for the standby's heartbeat to meet the fault, however soon the call ends.
        let (other, span) = (key("b").fail_open(true), ms(1500));
        let (meanwhile, ()) = tokio::join!(locks.lock(&other, span), tokio::time::sleep(span));
        set_fault(false);
        drop(leader);
        meanwhile.map(drop)
    });
    assert!(led.unwrap());
    meanwhile
}

/// While the fault is on, each script gets `reply`.
async fn outlast_reply(reply: &'static str) -> Result<(), LockError> {
    let (server, is_on) = (Server::start(), Arc::new(AtomicBool::new(false)));
    let fails = is_on.clone();
    let relay = Relay::to(server.port(), move |words| {
        match fails.load(SeqCst) && words[0].starts_with("EVAL") {
            true => Action::Answer(format!("{reply}\r\n")),
            false => Action::Pass,
        }
    });
    outlast(&server, &connect(&relay.url()).await, |on| is_on.store(on, SeqCst)).await
}

#[tokio::test]
async fn a_proxy_that_does_not_follow_a_slots_migration() {
    let replies = ["-MOVED 3999 127.0.0.1:1", "-ASK 3999 127.0.0.1:1"];
    for meanwhile in join_all(replies.map(outlast_reply)).await {
        assert_error!(meanwhile, Unavailable, "enable_redirection");
    }
}

#[tokio::test]
async fn replies_of_a_replica_or_of_a_server_with_too_many_clients() {
    let replies = [
        "-READONLY You can't write against a read only replica.",
        "-MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
        "-ERR max concurrent connections exceeded",
    ];
    for meanwhile in join_all(replies.map(outlast_reply)).await {
        assert_error!(meanwhile, Unavailable);
    }
}

#[tokio::test]
async fn replies_that_nobody_foresaw() {
    let replies = ["-ERR the shard is being upgraded", "-THROTTLED slow down", "HTTP/1.1 503 Busy"];
    for meanwhile in join_all(replies.map(outlast_reply)).await {
        assert_error!(meanwhile, Config);
    }
}

#[tokio::test]
async fn a_server_with_no_room_for_another_client() {
    let server = Server::start();
    let operator = Mutex::new(server.connection().unwrap());
    let run =
        |words: &[&str]| redis::Cmd::new().arg(words).exec(&mut operator.lock().unwrap()).unwrap();
    let locks = connect(&server.url()).await;
    let meanwhile = outlast(&server, &locks, |on| {
        run(&["CONFIG", "SET", "maxclients", if on { "1" } else { "100" }]);
        run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    });
    assert_error!(meanwhile.await, Unavailable, "max number of clients");
}

#[tokio::test]
async fn a_provider_whose_password_is_out_of_date() {
    let (server, password) = (Server::start(), Arc::new(Mutex::new("new")));
    server.run(&["ACL", "SETUSER", "app", "on", ">new", "~*", "+@all"]);
    let current = password.clone();
    let provider = move || {
        std::future::ready(Ok::<_, String>(Credentials::new("app", *current.lock().unwrap())))
    };
    let locks = LockService::builder(server.url()).credentials(provider).connect().await.unwrap();
    let meanwhile = outlast(&server, &locks, |on| {
        *password.lock().unwrap() = if on { "old" } else { "new" };
        server.run(&["CLIENT", "KILL", "USER", "app"]);
    });
    assert_error!(meanwhile.await, Denied, "WRONGPASS");
}

#[tokio::test]
async fn a_proxy_that_loses_a_connection_is_no_outage_unless_that_lasts() {
    let (server, failures) = (Server::start(), Arc::new(Mutex::new(0_u32)));
    let left = failures.clone();
    let relay = Relay::to(server.port(), move |words| match &mut *left.lock().unwrap() {
        left @ 1.. if words[0].starts_with("EVAL") => {
            *left -= 1;
            Action::error("upstream failure")
        }
        _ => Action::Pass,
    });
    let _holder = connect(&server.url()).await.lock(&key("a"), NOW).await.unwrap();
    let locks = connect(&relay.url()).await;
    for _ in 0..3 {
        *failures.lock().unwrap() = 1;
        assert_error!(locks.lock(&key("a").shared().fail_open(true), NOW).await, Busy);
        tokio::time::sleep(ms(200)).await;
    }
    *failures.lock().unwrap() = u32::MAX;
    assert!(locks.lock(&key("b").fail_open(true), PATIENCE).await.unwrap().is_degraded());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_process_that_is_out_of_file_descriptors() {
    use std::process::Command;

    let starve = async |host| {
        let server = Server::start();
        let mut command = Command::new(env!("CARGO_BIN_EXE_puppet"));
        let mut puppet =
            lock_harness::Process::spawn(command.arg(server.url().replace("127.0.0.1", host)));
        assert_eq!(puppet.line(), "ready");
        let id = puppet.id().to_string();
        let limit = |files| {
            let status = Command::new("prlimit").args(["--pid", &id, files]).status();
            assert!(status.unwrap().success());
        };
        limit("--nofile=3:");
        server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
        puppet.say("lock a --fail-open --timeout 50000");
        tokio::time::sleep(ms(1000)).await;
        assert_eq!(puppet.lines_so_far(), [""; 0], "{host}");
        limit("--nofile=256:");
        assert_eq!(puppet.line(), "held");
    };
    join_all(["127.0.0.1", "localhost"].map(starve)).await;
}
