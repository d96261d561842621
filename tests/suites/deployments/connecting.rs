//! Connections that are slow to open, or that go silent.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_harness::{Action, Cluster, Flow, PATIENCE, Process, Proxy, Relay, Server};
use lock_runtime::{Credentials, LockService};
use lock_tests::*;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;

use crate::connect;

#[tokio::test]
async fn connect_waits_for_connect_timeout_and_no_longer() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    proxy.set(Flow::BlackHole);
    let builder = |scheme| {
        let url = proxy.url().replace("redis", scheme)
            + if scheme.ends_with("sentinel") { "/main" } else { "" };
        LockService::builder(url).io_timeout(ms(100))
    };
    let began = Instant::now();
    let hasty = ["redis", "redis+cluster", "redis+sentinel"]
        .map(|scheme| builder(scheme).connect_timeout(ms(700)).connect());
    let (patient, ()) = tokio::join!(builder("redis").connect(), async {
        for result in join_all(hasty).await {
            assert_error!(result, Unavailable, "connect_timeout");
        }
        assert!((ms(700)..ms(5000)).contains(&began.elapsed()));
        proxy.set(Flow::Open);
    });
    patient.unwrap();
    assert_error!(builder("redis").connect_timeout(NOW).build(), Config, "connect_timeout");
}

#[tokio::test]
async fn a_slow_token_service_connects_and_opens_nothing() {
    let server = Server::with_config("requirepass secret");
    let builder = LockService::builder(server.url()).fail_open(true).credentials(|| async {
        sleep(ms(1200)).await;
        Ok::<_, String>(Credentials::new("default", "secret"))
    });
    let (lazy, mutex) = (builder.clone().build().unwrap(), key("a"));
    let (connected, hasty, late) = tokio::join!(
        builder.clone().connect(),
        lazy.lock(&mutex, NOW),
        builder.connect_timeout(ms(300)).connect()
    );
    assert!(connected.unwrap().lock(&key("b"), NOW).await.unwrap().is_held());
    assert!(!hasty.is_ok_and(|guard| guard.is_degraded()));
    assert_error!(late, Denied, "connect_timeout");
}

#[tokio::test]
async fn a_waiter_outlasts_a_token_service_that_fails() {
    let (server, sealed) = (Server::start(), Arc::new(AtomicBool::new(false)));
    let is_sealed = sealed.clone();
    let provider = move || {
        let credentials = Credentials::new("default", "any");
        std::future::ready(if is_sealed.load(SeqCst) { Err("sealed") } else { Ok(credentials) })
    };
    let builder = LockService::builder(server.url()).fail_open(true).credentials(provider);
    let locks = builder.connect().await.unwrap();
    server.run(&["SET", "T:a", "another client"]);
    let waiter = enqueue(&locks, &key("a")).await;

    sealed.store(true, SeqCst);
    server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    sleep(ms(1000)).await;
    assert_error!(locks.lock(&key("b"), NOW).await, Denied, "sealed");
    sealed.store(false, SeqCst);
    server.run(&["DEL", "T:a"]);
    assert!(waiter.await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_provider_is_dropped_off_the_services_thread() {
    struct Witness(std::sync::mpsc::Sender<Option<String>>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(std::thread::current().name().map(String::from)).unwrap();
        }
    }
    let (server, (sender, dropped_on)) = (Server::start(), std::sync::mpsc::channel());
    let witness = Witness(sender);
    let builder = LockService::builder(server.url()).credentials(move || {
        let _kept = &witness;
        async { Ok::<_, String>(Credentials::default()) }
    });
    drop(builder.connect().await.unwrap());
    assert_eq!(dropped_on.recv_timeout(PATIENCE).unwrap().unwrap(), "business-lock-callback");
}

#[tokio::test]
async fn a_connection_that_died_in_silence_decides_no_call() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let _holder = connect(&server.url()).await.lock(&key("a"), NOW).await.unwrap();
    let mut puppet = Process::spawn(Command::new(env!("CARGO_BIN_EXE_puppet")).arg(proxy.url()));
    assert_eq!(puppet.line(), "ready");
    for (frozen, order, answer) in [(6000, "lock a --fail-open", "Busy"), (0, "lock b", "held")] {
        puppet.freeze();
        proxy.set(Flow::BlackHole);
        proxy.open_new_connections();
        sleep(ms(frozen)).await;
        puppet.thaw();
        puppet.say(order);
        let given = puppet.line();
        assert!(given.starts_with(answer), "{given}");
    }
}

#[tokio::test]
async fn a_refusal_on_a_second_connection_shows_that_silence_is_no_outage() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let locks = LockService::builder(proxy.url()).fail_open(true).connect().await.unwrap();
    server.run(&["CONFIG", "SET", "requirepass", "new"]);
    proxy.set(Flow::BlackHole);
    proxy.open_new_connections();
    assert_error!(locks.lock(&key("a"), ms(3000)).await, Denied);
}

#[tokio::test]
async fn an_outage_ends_with_the_first_word_of_a_slow_handshake() {
    let server = Server::start();
    let _holder = connect(&server.url()).await.lock(&key("a"), NOW).await.unwrap();
    let (stalls, (greeted, mut has_greeted)) =
        (Arc::new(AtomicBool::new(false)), unbounded_channel());
    let is_slow = stalls.clone();
    let relay = Relay::to(server.port(), move |words| {
        if words[0] == "SUBSCRIBE" && is_slow.load(SeqCst) {
            let _ = greeted.send(());
            std::thread::sleep(ms(600));
        }
        Action::Pass
    });
    let proxy = Proxy::to(relay.port());
    let builder = LockService::builder(proxy.url()).io_timeout(ms(5000)).fail_open(true);
    let locks = builder.connect().await.unwrap();
    proxy.set(Flow::Cut);
    assert!(locks.lock(&key("b"), NOW).await.unwrap().is_degraded());
    stalls.store(true, SeqCst);
    proxy.set(Flow::Open);
    has_greeted.recv().await;
    sleep(ms(100)).await;
    assert_error!(locks.lock(&key("a"), NOW).await, Busy);
}

#[tokio::test]
async fn connecting_costs_the_commands_that_the_manual_says() {
    let (server, commands) = (Server::start(), Arc::new(AtomicUsize::new(0)));
    let count = commands.clone();
    let relay = Relay::to(server.port(), move |_| {
        count.fetch_add(1, SeqCst);
        Action::Pass
    });
    let _locks = connect(&relay.url()).await;
    assert!(include_str!("../../../docs/deployment.md").contains("about 140 commands"));
    let sent = commands.load(SeqCst);
    assert!((130..150).contains(&sent), "{sent}");
}

/// Keeps calls on the key `name` failing for `span`.
async fn pester(locks: &LockService, name: &str, span: Duration) {
    let began = Instant::now();
    while began.elapsed() < span {
        assert_error!(locks.lock(&key(name), ms(20)).await, Unavailable);
    }
}

#[tokio::test]
async fn a_silent_server_gets_few_connections_and_is_found_again() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let builder = LockService::builder(proxy.url()).connect_timeout(10 * PATIENCE);
    let locks = builder.connect().await.unwrap();
    proxy.set(Flow::BlackHole);
    let (before, began) = (proxy.connections(), Instant::now());
    pester(&locks, "a", ms(3500)).await;
    let made = (proxy.connections() - before) as u64;
    assert!(made <= 2 + began.elapsed().as_secs(), "{made}");

    // The attempts that are under way will never be answered.
    proxy.open_new_connections();
    drop(locks.lock(&key("b"), ms(6000)).await.unwrap());
}

#[tokio::test]
async fn a_dead_primary_brings_the_others_few_connections() {
    const SERVICES: u64 = 10;
    let mut cluster = Cluster::start();
    let (url, dead) = (cluster.url(), cluster.owner("T:a"));
    let services = join_all((0..SERVICES).map(|_| connect(&url))).await;
    cluster.servers.remove(dead);
    let connections = || -> u64 {
        let received = |server: &Server| server.info("total_connections_received").unwrap();
        cluster.servers.iter().map(|server| received(server).parse::<u64>().unwrap()).sum()
    };
    let (before, began) = (connections(), Instant::now());
    join_all(services.iter().map(|locks| pester(locks, "a", ms(4000)))).await;
    let made = connections() - before;
    assert!(made < SERVICES * began.elapsed().as_secs(), "{made}");
}
