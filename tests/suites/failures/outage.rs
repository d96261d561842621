use lock_harness::{Port, Server};
use lock_runtime::LockService;
use lock_tests::*;

use crate::{PROMPTLY, Rig, connect};

#[tokio::test]
async fn only_a_held_key_is_busy() {
    let mut server = Server::with_config("requirepass right-secret");
    let url = |password: &str| format!("redis://:{password}@{}", server.address());
    let (locks, rival) = (connect(&url("right-secret")).await, connect(&url("right-secret")).await);
    let _guard = rival.lock(&key("held"), NOW).await.unwrap();
    assert_error!(locks.lock(&key("held"), NOW).await, Busy);

    for url in [url("wrong-secret"), server.url()] {
        assert_error!(LockService::connect(&url).await, Denied);
        let lazy = LockService::builder(url).fail_open(true).build().unwrap();
        assert_error!(soon(lazy.lock(&key("a"), std::time::Duration::MAX)).await, Denied);
    }

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_error!(locks.lock(&key("a"), NOW).await, Unavailable, "OOM");
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);

    let nowhere = Port::reserve();
    server.run(&["REPLICAOF", "127.0.0.1", &nowhere.number.to_string()]);
    assert_error!(locks.lock(&key("a"), NOW).await, Unavailable);

    server.process.kill();
    assert_error!(locks.lock(&key("held"), NOW).await, Unavailable);
    assert_error!(locks.lock(&key("held"), ms(100)).await, Unavailable);
}

#[tokio::test]
async fn renewal_and_release_work_when_memory_is_full() {
    for mutex in [key("a"), key("a").shared()].map(|mutex| mutex.ttl(ms(1200))) {
        let rig = Rig::start().await;
        let guard = rig.locks.lock(&mutex, NOW).await.unwrap();
        rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        tokio::time::sleep(ms(1600)).await;
        guard.unlock().await.unwrap();
        assert!(!rig.has_lock());
    }
}

#[tokio::test]
async fn a_service_outlives_a_restart_and_tokens_still_rise() {
    let mut server = Server::start();
    let locks = connect(&server.url()).await;
    let before = locks.lock(&key("a"), NOW).await.unwrap();
    server.process.kill();
    assert_error!(LockService::connect(server.url()).await, Unavailable, &server.address());
    let built_meanwhile = LockService::builder(server.url()).build().unwrap();
    let waiter = tokio::spawn(async move { built_meanwhile.lock(&key("b"), PROMPTLY).await });

    server.restart();
    assert!(waiter.await.unwrap().unwrap().fence() > before.fence());
    assert!(locks.lock(&key("c"), PROMPTLY).await.unwrap().fence() > before.fence());
}

#[tokio::test]
async fn tokens_rise_when_the_servers_clock_is_behind_the_counter() {
    let rig = Rig::start().await;
    let (far_future, mut last) = (4_000_000_000_000_000_i64, 0);
    rig.server.run(&["SET", "~bl:fence", &far_future.to_string()]);
    for mutex in [key("a"), key("a").shared(), key("a")] {
        let fence = rig.locks.run(&mutex, NOW, |lease| async move { lease.fence() }).await.unwrap();
        assert!(fence > last.max(far_future * 1024));
        last = fence;
    }
}

#[tokio::test]
async fn a_waiter_behind_a_local_holder_hears_of_a_denial() {
    let rig = Rig::start().await;
    let _holder = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let waiter = enqueue(&rig.locks, &key("a")).await;
    rig.server.run(&["ACL", "SETUSER", "default", "-@scripting"]);
    assert_error!(waiter.await.unwrap(), Denied);
}
