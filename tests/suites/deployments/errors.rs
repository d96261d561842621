//! Each error has one class, whether it comes in the handshake or later.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use lock_harness::{Action, Relay, Server};
use lock_runtime::{LockError, LockService};
use lock_tests::*;

use crate::{assert_never_opens, connect};

fn class(error: LockError) -> String {
    format!("{error:?}").split(' ').next().unwrap().to_owned()
}

#[tokio::test]
async fn an_error_reply_has_the_same_class_at_every_stage() {
    let (server, failing) = (Server::start(), Arc::new(Mutex::new(("", ""))));
    let rule = failing.clone();
    let relay = Relay::to(server.port(), move |words| match *rule.lock().unwrap() {
        (command, text) if !command.is_empty() && words[0].starts_with(command) => {
            Action::error(text)
        }
        _ => Action::Pass,
    });
    let url = relay.url() + "/1";
    for (text, expected) in [
        ("no upstream host", "Unavailable"),
        ("upstream failure", "Unavailable"),
        ("ERR Out of memory", "Unavailable"),
        ("LOADING Redis is loading the dataset in memory", "Unavailable"),
        ("ERR max number of clients reached", "Unavailable"),
        ("NOPERM this user has no permissions to access the 'ROOM:BUSY' key", "Denied"),
        ("WRONGPASS invalid username-password pair", "Denied"),
        ("ERR this is new: OOM, READONLY", "Config"),
    ] {
        *failing.lock().unwrap() = ("", "");
        let locks = connect(&url).await;
        *failing.lock().unwrap() = ("EVAL", text);
        assert_eq!(class(locks.lock(&key("a"), NOW).await.unwrap_err()), expected, "{text}");
        // An error for HELLO that is not known means that there is no HELLO.
        for command in
            ["EVAL", "SELECT", "HELLO"].iter().take(2 + usize::from(expected != "Config"))
        {
            *failing.lock().unwrap() = (command, text);
            let error = LockService::connect(&url).await.unwrap_err();
            assert_eq!(class(error), expected, "{command}: {text}");
        }
    }
}

#[tokio::test]
async fn a_user_without_select_is_denied() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "-select"]);
    let builder = LockService::builder(server.url() + "/1");
    assert_error!(assert_never_opens(builder).await, Denied, "select");
}

#[tokio::test]
async fn a_command_that_only_contention_needs_is_missed_at_once() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "-zadd", "-zrank"]);
    let builder = LockService::builder(server.url());
    assert_error!(assert_never_opens(builder).await, Denied, "+zadd +zrank");
}

#[tokio::test]
async fn replica_acks_is_refused_where_wait_is_disabled() {
    let server = Server::with_config("rename-command WAIT \"\"");
    let builder = || LockService::builder(server.url()).replica_acks(1);
    assert_error!(assert_never_opens(builder()).await, Config, "replica_acks needs WAIT");
    connect(&server.url()).await;
}

#[tokio::test]
async fn what_is_not_redis_is_no_outage() {
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", web.local_addr().unwrap());
    std::thread::spawn(move || {
        let answer = |mut client: std::net::TcpStream| {
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").map(|()| client)
        };
        web.incoming().flatten().map(answer).collect::<Vec<_>>()
    });
    assert_error!(assert_never_opens(LockService::builder(url)).await, Config, "is it Redis");

    let server = Server::start();
    let no_scripts = Relay::without(server.port(), &["EVAL", "EVALSHA"]);
    assert_error!(assert_never_opens(LockService::builder(no_scripts.url())).await, Config, "EVAL");
}
