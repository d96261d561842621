use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lock_harness::{Cluster, Server};
use lock_runtime::{Credentials, LockService};
use lock_tests::*;

use crate::exercise;

/// The rule that the manual gives.
fn documented_acl() -> Vec<&'static str> {
    let manual = include_str!("../../../docs/deployment.md");
    manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().split(' ').collect()
}

async fn app(url: &str) -> LockService {
    LockService::builder(url.replace("://", "://app:secret@"))
        .namespace("shop:")
        .connect()
        .await
        .unwrap()
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let (server, cluster) = (Server::start(), Cluster::start());
    for (url, servers) in
        [(server.url() + "/3", std::slice::from_ref(&server)), (cluster.url(), &cluster.servers)]
    {
        servers.iter().for_each(|server| server.run(&documented_acl()));
        let (ours, theirs) = (app(&url).await, app(&url).await);
        exercise(&ours, &theirs).await;
        // With `+getrange`, a script would look at the start of a key that lasts so long.
        let _guard = ours.lock(&key("long").ttl(ms(600_000)), NOW).await.unwrap();
        assert_error!(theirs.lock(&key("long"), NOW).await, Busy);
        for server in servers {
            let must_try = !server.scripts_can_check_acl();
            let mut refusals = server.call::<Vec<HashMap<String, String>>>(&["ACL", "LOG"]);
            refusals.retain(|refusal| !(must_try && refusal["object"] == "info"));
            assert_eq!(refusals, []);
        }
    }
    let outsider = LockService::connect(server.url().replace("://", "://app:secret@"));
    assert_error!(outsider.await, Denied);
}

#[tokio::test]
async fn without_channels_waiters_poll() {
    let server = Server::start();
    for restriction in [&["resetchannels"][..], &["-subscribe", "-publish"]] {
        server.run(&[&documented_acl(), restriction].concat());
        let (ours, theirs) = (app(&server.url()).await, app(&server.url()).await);
        exercise(&ours, &theirs).await;

        // A poll makes 20 calls a second, and a waiter that counts on a message makes 2. Load can
        // only lower the rate.
        let guard = ours.lock(&key("a"), NOW).await.unwrap();
        let waiter = enqueue(&theirs, &key("a")).await;
        until("the waiter polls", async || {
            let rate = scripts_per_second(&server, ms(1000)).await;
            assert!(rate < 30.0, "{rate} calls a second");
            rate > 12.0
        })
        .await;
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_forbidden_key_fails_alone() {
    let server = Server::start();
    server.run(&[&documented_acl(), &["resetkeys", "~shop:~bl*", "~shop:T:1*"][..]].concat());
    let (locks, mutexes) = (app(&server.url()).await, (0..40).map(key).collect::<Vec<_>>());
    let results =
        futures_util::future::join_all(mutexes.iter().map(|mutex| locks.lock(mutex, NOW))).await;
    for (name, result) in results.into_iter().enumerate() {
        if name.to_string().starts_with('1') {
            drop(result.unwrap())
        } else {
            assert_error!(result, Denied)
        }
    }
}

#[tokio::test]
async fn rotated_credentials_are_fetched_on_reconnect() {
    let (server, vault) = (Server::start(), Arc::new(Mutex::new(Ok("secret"))));
    server.run(&documented_acl());
    let source = vault.clone();
    let provider = move || {
        std::future::ready(source.lock().unwrap().map(|password| Credentials::new("app", password)))
    };
    let locks = LockService::builder(server.url())
        .namespace("shop:")
        .credentials(provider)
        .connect()
        .await
        .unwrap();
    let guard = locks.lock(&key("a"), NOW).await.unwrap();

    server.run(&["ACL", "SETUSER", "app", "resetpass", ">rotated"]);
    *vault.lock().unwrap() = Err("the vault is sealed");
    server.run(&["CLIENT", "KILL", "USER", "app"]);
    assert_error!(locks.ping().await, Denied, "the vault is sealed");
    *vault.lock().unwrap() = Ok("rotated");
    guard.verify().await.unwrap();
}
