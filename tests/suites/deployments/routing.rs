//! Endpoints on which one key may not always reach one server and one database.

use lock_harness::{Action, Balance, Multiplexer, PATIENCE, Proxy, Relay, Server};
use lock_runtime::{LockError, LockService, LockServiceBuilder};
use lock_tests::*;

use crate::{assert_never_opens, connect, exercise};

fn patient(url: impl AsRef<str>) -> LockServiceBuilder {
    LockService::builder(url.as_ref()).io_timeout(ms(20_000))
}

#[tokio::test]
async fn an_endpoint_that_sends_one_key_to_several_servers_is_refused() {
    let servers = [(); 3].map(|()| Server::start());
    for proxy in [
        Multiplexer::over(&servers[..2], Balance::RoundRobin),
        Multiplexer::with_resp3(&servers, Balance::RoundRobin),
        Multiplexer::over(&servers, Balance::Random),
    ] {
        assert_error!(assert_never_opens(patient(proxy.url())).await, Config, "RING_HASH");
    }
    let balancer = Multiplexer::over(&servers[..2], Balance::ByConnection);
    assert_error!(patient(balancer.url()).connect().await, Config, "several servers");

    for proxy in [
        Multiplexer::over(&servers, Balance::ByFirstKey),
        Multiplexer::over(&servers[..1], Balance::RoundRobin),
    ] {
        exercise(&connect(&proxy.url()).await, &connect(&proxy.url()).await).await;
    }
}

#[tokio::test]
async fn a_server_that_is_down_does_not_hide_that_keys_are_scattered() {
    let mut servers = [Server::start(), Server::start()];
    let proxy = Multiplexer::over(&servers, Balance::RoundRobin);
    servers[1].process.kill();
    for _ in 0..4 {
        assert_error!(patient(proxy.url()).connect().await, Unavailable, "upstream failure");
    }
}

#[tokio::test]
async fn servers_that_take_no_writes_at_first_are_tried_again() {
    // Replicas, since Redis 6.2.6 lets a script write in spite of min-replicas-to-write.
    let primary = Server::start();
    let config = format!("replicaof 127.0.0.1 {}", primary.port());
    let servers = [(); 2].map(|()| Server::with_config(&config));
    let proxy = Multiplexer::over(&servers, Balance::RoundRobin);
    let locks = patient(proxy.url()).connect().await.unwrap();
    servers.iter().for_each(|it| it.run(&["REPLICAOF", "NO", "ONE"]));
    until("it is refused", async || matches!(locks.ping().await, Err(LockError::Config { .. })))
        .await;
}

#[tokio::test]
async fn a_database_is_not_selected_on_a_connection_that_others_share() {
    let servers = [Server::start()];
    for start in [Multiplexer::over, Multiplexer::with_resp3] {
        let proxy = start(&servers, Balance::ByFirstKey);
        let neighbour = connect(&proxy.url()).await;
        let guard = neighbour.lock(&key("a"), PATIENCE).await.unwrap();

        let refusal = assert_never_opens(patient(proxy.url() + "/2")).await;
        assert_error!(refusal, Config, "use database 0");
        guard.verify().await.unwrap();
        proxy.reconnect();
        guard.verify().await.unwrap();
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_database_is_selected_on_a_connection_of_ones_own() {
    let server = Server::start();
    for lacking in [&["HELLO"], &["SUBSCRIBE"]] {
        let relay = Relay::without(server.port(), lacking);
        exercise(&connect(&(relay.url() + "/2")).await, &connect(&(server.url() + "/2")).await)
            .await;
    }
}

#[tokio::test]
async fn a_scan_that_may_see_one_server_of_several_is_refused() {
    let servers = [Server::start(), Server::start()];
    let proxy = Multiplexer::over(&servers, Balance::ByFirstKey);
    let locks = connect(&proxy.url()).await;
    let _guard = locks.lock(&keys(0..20), PATIENCE).await.unwrap();
    assert_error!(locks.list(None).await, Config, "cannot SCAN");

    let (over_one, by_slot) =
        (Multiplexer::over(&servers[..1], Balance::ByFirstKey), Relay::by_slot(servers[1].port()));
    let count = async |url: String| connect(&url).await.list(None).await.unwrap().len();
    assert_eq!(count(over_one.url()).await + count(by_slot.url()).await, 20);
}

/// Redis Cloud's standard policy takes the last pair of braces, where a Cluster takes the first.
fn unless_last_tags_differ(words: &[String]) -> Action {
    let from_last_brace = |word: &String| word[word.rfind('{').unwrap_or(0)..].to_owned();
    Action::unless_cross_slot(&words.iter().map(from_last_brace).collect::<Vec<_>>())
}

#[tokio::test]
async fn a_key_that_the_endpoint_hashes_in_its_own_way_is_refused_without_a_storm() {
    let server = Server::start();
    let relay = Relay::to(server.port(), unless_last_tags_differ);
    let proxy = Proxy::to(relay.port());
    let locks = patient(proxy.url()).namespace("{shop}:").connect().await.unwrap();
    let (guard, before) = (locks.lock(&key("plain"), NOW).await.unwrap(), proxy.connections());
    for _ in 0..5 {
        assert_error!(locks.lock(&key("{9f1c}").fail_open(true), ms(3000)).await, Config, "braces");
    }
    guard.verify().await.unwrap();
    assert!(proxy.connections() <= before + 1, "{}", proxy.connections() - before);

    let untagged = connect(&relay.url()).await;
    drop(untagged.lock(&key("{9f1c}"), NOW).await.unwrap());
}
