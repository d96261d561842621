//! A server whose every reply takes longer than `io_timeout`.

use std::time::{Duration, Instant};

use lock_harness::{Action, Flow, PATIENCE, Proxy, Relay, Server};
use lock_runtime::{LockGuard, LockService};
use lock_tests::*;
use tokio::time::sleep;

/// A service that has given up connections until it waits long enough to get a lock.
async fn slowed(proxy: &Proxy, io_timeout: Duration) -> (LockService, LockGuard) {
    let builder = LockService::builder(proxy.url()).io_timeout(io_timeout);
    let locks = builder.connect_timeout(PATIENCE).connect().await.unwrap();
    proxy.set(Flow::Delayed(io_timeout * 5 / 4));
    let guard = locks.lock(&key("a").ttl(ms(6000)), PATIENCE).await.unwrap();
    (locks, guard)
}

#[tokio::test]
async fn it_serves_waiters_and_renewals_and_gets_few_connections() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (_locks, guard) = slowed(&proxy, ms(250)).await;
    let (before, began) = (proxy.connections(), Instant::now());
    sleep(ms(7000)).await;
    assert!(guard.is_held());
    let made = (proxy.connections() - before) as u64;
    assert!(made <= 2 * began.elapsed().as_secs(), "{made}");
    // The slow answer to SUBSCRIBE was not taken for none, which would leave waiters polling.
    assert_eq!(
        server.call::<Vec<String>>(&["PUBSUB", "CHANNELS", "~bl:wake:????????????????"]).len(),
        1
    );
}

#[tokio::test]
async fn a_connection_that_then_dies_in_silence_is_no_outage() {
    let case = async |refuses| {
        let server = Server::start();
        let proxy = Proxy::to(server.port());
        let (locks, _guard) = slowed(&proxy, ms(1000)).await;
        if refuses {
            server.run(&["CONFIG", "SET", "requirepass", "new"]);
        }
        proxy.set(Flow::BlackHole);
        proxy.open_new_connections();
        match locks.lock(&key("b").fail_open(true), PATIENCE).await {
            refusal if refuses => assert_error!(refusal, Denied),
            grant => assert!(grant.unwrap().is_held()),
        }
    };
    tokio::join!(case(false), case(true));
}

#[tokio::test]
async fn the_wait_for_a_subscription_that_never_comes_is_no_outage() {
    let server = Server::start();
    let relay = Relay::to(server.port(), |words| match &*words[0] {
        "SUBSCRIBE" => Action::Answer(String::new()),
        _ => Action::Pass,
    });
    let proxy = Proxy::to(relay.port());
    proxy.set(Flow::Delayed(ms(500)));
    let builder = LockService::builder(proxy.url()).connect_timeout(PATIENCE).fail_open(true);
    assert!(builder.build().unwrap().lock(&key("a"), PATIENCE).await.unwrap().is_held());
}
