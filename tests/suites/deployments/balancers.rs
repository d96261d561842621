//! Addresses that lead to replicas, always or now and then.

use lock_harness::{Balance, HaProxy, Multiplexer, PATIENCE, Server, eventually};
use lock_runtime::{LockError, LockService, LockServiceBuilder};
use lock_tests::*;

use crate::{assert_never_opens, connect, exercise};

/// The primary comes first.
fn with_replicas(count: u32) -> Vec<Server> {
    let mut servers = vec![Server::start()];
    let config = format!("replicaof 127.0.0.1 {}", servers[0].port());
    servers.extend((0..count).map(|_| Server::with_config(&config)));
    eventually("the replicas follow", || servers[0].is_replicated(count));
    servers
}

fn opening(url: &str) -> LockServiceBuilder {
    LockService::builder(url).io_timeout(ms(20_000)).fail_open(true)
}

fn drop_clients(server: &Server) {
    server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
}

#[tokio::test]
async fn a_balancer_with_no_role_check_works_every_time() {
    let servers = with_replicas(3);
    let _holder = connect(&servers[0].url()).await.lock(&key("held"), NOW).await.unwrap();
    for balance in ["roundrobin", "random(1)"] {
        let proxy = HaProxy::over(&servers, balance);
        for _ in 0..15 {
            let lazy = opening(&proxy.url()).build().unwrap();
            assert_error!(lazy.lock(&key("held"), NOW).await, Busy);
            opening(&proxy.url()).connect().await.unwrap();
        }
        exercise(&connect(&proxy.url()).await, &connect(&proxy.url()).await).await;
    }
}

/// Such a balancer shuns the primary, which has every lasting connection.
#[tokio::test]
async fn a_balancer_that_goes_by_load_opens_no_lock() {
    let servers = with_replicas(3);
    let _holder = connect(&servers[0].url()).await.lock(&key("held"), NOW).await.unwrap();
    for balance in ["leastconn", "random(2)"] {
        let proxy = HaProxy::over(&servers, balance);
        let services = [(); 4].map(|()| opening(&proxy.url()).build().unwrap());
        for locks in &services {
            let error = locks.lock(&key("held"), NOW).await.unwrap_err();
            assert!(matches!(error, LockError::Busy { .. } | LockError::Unavailable { .. }));
        }
    }
}

#[tokio::test]
async fn a_dead_replica_behind_a_balancer_is_no_outage() {
    let mut servers = with_replicas(3);
    let proxy = HaProxy::over(&servers, "roundrobin");
    let _holder = connect(&servers[0].url()).await.lock(&key("held"), NOW).await.unwrap();
    let locks = opening(&proxy.url()).connect().await.unwrap();
    servers[1..3].iter_mut().for_each(|replica| replica.process.kill());
    for _ in 0..6 {
        drop_clients(&servers[0]);
        assert_error!(locks.lock(&key("held"), NOW).await, Busy);
    }
}

#[tokio::test]
async fn a_failover_behind_a_balancer_is_followed() {
    for has_role_check in [true, false] {
        let mut servers = with_replicas(2);
        let proxy = match has_role_check {
            true => HaProxy::with_role_check(&servers),
            false => HaProxy::over(&servers, "roundrobin"),
        };
        let (ours, theirs) = (connect(&proxy.url()).await, connect(&proxy.url()).await);
        exercise(&ours, &theirs).await;
        servers[0].process.kill();
        assert_error!(ours.lock(&key("b"), ms(300)).await, Unavailable);
        servers[2].run(&["REPLICAOF", "NO", "ONE"]);
        let _guard = ours.lock(&key("b"), PATIENCE).await.unwrap();
        assert!(servers[2].call::<bool>(&["EXISTS", "T:b"]));
        until("the other sees the holder", async || {
            matches!(theirs.lock(&key("b"), ms(100)).await, Err(LockError::Busy { .. }))
        })
        .await;
    }
}

#[tokio::test]
async fn a_balancer_with_no_server_left_is_an_outage() {
    let mut servers = [Server::start()];
    let proxy = HaProxy::with_role_check(&servers);
    let locks = opening(&proxy.url()).connect().await.unwrap();
    servers[0].process.kill();
    assert!(locks.lock(&key("a"), NOW).await.unwrap().is_degraded());
}

#[tokio::test]
async fn a_replica_is_refused_and_is_not_flooded() {
    let servers = with_replicas(1);
    let url = servers[1].url();
    assert_error!(assert_never_opens(opening(&url)).await, Unavailable, "replica");

    let locks = opening(&url).build().unwrap();
    assert_error!(locks.lock(&key("a"), ms(300)).await, Unavailable, "replica");
    let received =
        || -> u32 { servers[1].info("total_connections_received").unwrap().parse().unwrap() };
    let (before, began) = (received(), std::time::Instant::now());
    assert_error!(locks.lock(&key("a"), ms(1000)).await, Unavailable, "replica");
    let rate = f64::from(received() - before) / began.elapsed().as_secs_f64();
    assert!(rate < 150.0, "{rate} connections a second");
}

#[tokio::test]
async fn a_primary_that_is_demoted_opens_nothing() {
    let (old, new) = (Server::start(), Server::start());
    let through_proxy = Multiplexer::over(std::slice::from_ref(&old), Balance::ByFirstKey);
    let mut services = Vec::new();
    for url in [old.url(), through_proxy.url()] {
        services.push(LockService::builder(url).fail_open(true).connect().await.unwrap());
    }
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    eventually("it follows", || old.is_synced_replica());
    for locks in services {
        assert_error!(locks.lock(&key("a"), ms(200)).await, Unavailable);
    }
}

#[tokio::test]
async fn a_proxy_that_balances_scripts_over_replicas_is_refused_every_time() {
    let servers = with_replicas(2);
    let proxy = Multiplexer::over(&servers, Balance::Random);
    for _ in 0..8 {
        assert_error!(opening(&proxy.url()).connect().await, Unavailable, "several servers");
        let lazy = opening(&proxy.url()).build().unwrap();
        assert_error!(lazy.lock(&key("a"), NOW).await, Unavailable, "several servers");
    }
}
