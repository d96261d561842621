//! Servers that are not where they say, or that are replaced.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lock_harness::{Cluster, Port, Sentinels, Server};
use lock_runtime::LockService;
use lock_tests::*;

use crate::{assert_never_opens, connect, exercise};

#[tokio::test]
async fn sentinels_that_are_pointed_at_another_server_are_followed() {
    let (old, new) = (Server::start(), Server::start());
    // As after a failover, so that the epoch falls when it starts again.
    let watch_old =
        format!("sentinel monitor main 127.0.0.1 {} 2\nsentinel config-epoch main 7", old.port());
    let sentinels = [(); 3].map(|()| Server::sentinel(&watch_old));
    let url =
        format!("redis+sentinel://{}/main", sentinels.each_ref().map(Server::address).join(","));
    let locks = connect(&url).await;
    let guard = locks.lock(&key("a").ttl(ms(30_000)), NOW).await.unwrap();

    sentinels.iter().for_each(|sentinel| sentinel.run(&["SENTINEL", "REMOVE", "main"]));
    for sentinel in &sentinels {
        sentinel.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &new.port().to_string(), "2"]);
    }
    until("the lock has moved", async || new.call(&["EXISTS", "T:a"])).await;
    guard.verify().await.unwrap();
    let _guard = locks.lock(&key("b"), ms(30_000)).await.unwrap();
    assert!(new.call::<bool>(&["EXISTS", "T:b"]));
}

#[tokio::test]
async fn a_cluster_behind_nat_works_with_map_address() {
    let unused = [(); 3].map(|()| Port::reserve());
    let announced = unused.each_ref().map(|port| port.number);
    let node = |port| Cluster::node(&format!("cluster-announce-port {port}"));
    let cluster = Cluster::form(announced.map(node).into());
    let migrating = cluster.owner("T:a");
    let real_ports: HashMap<_, _> =
        announced.into_iter().zip(cluster.servers.iter().map(Server::port)).collect();
    assert_error!(LockService::connect(cluster.url()).await, Unavailable, "map_address");

    let builder = LockService::builder(cluster.url());
    let panics =
        builder.clone().map_address(|_, _| std::panic::resume_unwind(Box::new("on purpose")));
    assert_error!(assert_never_opens(panics).await, Config, "map_address panicked");

    let mapped = builder.map_address(move |host, port| (host.to_owned(), real_ports[&port]));
    let ours = mapped.clone().connect().await.unwrap();
    exercise(&ours, &mapped.connect().await.unwrap()).await;
    drop(ours.lock(&keys(0..50), NOW).await.unwrap());

    // A redirection names an announced address too.
    let guard = ours.lock(&key("a"), NOW).await.unwrap();
    cluster.begin_migration("T:a").move_key("T:a");
    assert!(!cluster.servers[migrating].lock_keys().contains(&"T:a".into()));
    guard.verify().await.unwrap();
}

#[tokio::test]
async fn a_node_with_no_name_to_announce_is_reached_by_its_ip() {
    let (cluster, hosts) = (Cluster::start(), Arc::new(Mutex::new(Vec::new())));
    for server in &cluster.servers {
        // Redis 6.2 has no such setting, and always announces the IP.
        let _ = server.try_call::<()>(&[
            "CONFIG",
            "SET",
            "cluster-preferred-endpoint-type",
            "hostname",
        ]);
    }
    let seen = hosts.clone();
    let builder = LockService::builder(cluster.url().replace("127.0.0.1", "localhost"));
    let builder = builder.map_address(move |host, port| {
        seen.lock().unwrap().push(host.to_owned());
        (host.to_owned(), port)
    });
    let locks = builder.connect().await.unwrap();
    drop(locks.lock(&keys(0..50), NOW).await.unwrap());

    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    cluster.begin_migration("T:a").move_key("T:a");
    guard.verify().await.unwrap();
    let hosts = hosts.lock().unwrap();
    assert!(hosts.len() >= 3 && hosts.iter().all(|host| host == "127.0.0.1"), "{hosts:?}");
}

#[tokio::test]
async fn map_address_applies_to_what_a_sentinel_names() {
    let (deployment, real) = (Sentinels::start(0), Server::start());
    let port = real.port();
    let builder =
        LockService::builder(deployment.url()).map_address(move |_, _| ("localhost".into(), port));
    let _guard = builder.connect().await.unwrap().lock(&key("a"), NOW).await.unwrap();
    assert!(real.call::<bool>(&["EXISTS", "T:a"]));
}
