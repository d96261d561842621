//! Endpoints that are not one plain Redis. The behaviour suite also runs through two of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use lock_harness::{Action, Cluster, PATIENCE, Relay, Server, Twemproxy};
use lock_runtime::LockService;
use lock_tests::*;

use crate::{assert_never_opens, connect, exercise};

const GREETING: &str = "%1\r\n$5\r\nproto\r\n:3\r\n";

/// Takes many keys at once, so that they would share a script, and has a rival try each alone.
async fn assert_a_burst_is_held(url: &str) {
    let (ours, theirs) = (connect(url).await, connect(url).await);
    let guard = ours.lock(&keys(0..200), NOW).await.unwrap();
    for name in 0..200 {
        assert_error!(theirs.lock(&key(name), NOW).await, Busy);
    }
    guard.unlock().await.unwrap();
    exercise(&ours, &theirs).await;
}

/// Whether a waiter is woken, and so asks twice a second and not twenty times.
async fn is_woken(url: &str, server: &Server) -> bool {
    let (ours, theirs) = (connect(url).await, connect(url).await);
    let _guard = ours.lock(&key("a"), PATIENCE).await.unwrap();
    let waiter = enqueue(&theirs, &key("a")).await;
    let rate = scripts_per_second(server, ms(1000)).await;
    waiter.abort();
    rate < 6.0
}

#[tokio::test]
async fn a_proxy_that_routes_by_the_first_key_grants_nothing_twice() {
    let servers = [Server::start(), Server::start()];
    let proxy = Twemproxy::over(&servers);
    let like_envoy = Relay::without(proxy.port(), &["HELLO", "SUBSCRIBE"]);
    // Nothing but the trial tells this one from a plain server.
    let like_redis = Relay::to(proxy.port(), |words| match &*words[0] {
        "HELLO" => Action::Answer(GREETING.into()),
        "SUBSCRIBE" => Action::Answer("+OK\r\n".into()),
        _ => Action::Pass,
    });
    for url in [like_redis.url(), like_envoy.url(), proxy.url()] {
        assert_a_burst_is_held(&url).await;
    }
    assert!(servers.iter().all(|server| server.lock_keys().is_empty()));
}

#[tokio::test]
async fn a_proxy_that_wants_one_slot_needs_no_option() {
    let server = Cluster::of_one();
    let relay = Relay::rewriting(server.port(), |reply| {
        String::from_utf8_lossy(&reply).replace("$7\r\ncluster", "$10\r\nstandalone").into()
    });
    assert_a_burst_is_held(&relay.url()).await;
    assert!(is_woken(&relay.url(), &server).await);
}

#[tokio::test]
async fn a_proxy_that_is_given_more_shards_is_tried_again() {
    let (server, sharded) = (Server::start(), Arc::new(AtomicBool::new(false)));
    let is_sharded = sharded.clone();
    let relay = Relay::to(server.port(), move |words| match is_sharded.load(SeqCst) {
        true => Action::unless_cross_slot(words),
        false => Action::Pass,
    });
    let locks = connect(&relay.url()).await;
    let guard = locks.lock(&keys(0..20), NOW).await.unwrap();
    sharded.store(true, SeqCst);
    drop(locks.lock(&keys(20..40), ms(5000)).await.unwrap());
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn one_plain_server_keeps_its_batching() {
    for config in ["", "maxmemory 1", "min-replicas-to-write 1"] {
        let server = Server::with_config(config);
        let locks = connect(&server.url()).await;
        server.run(&["CONFIG", "SET", "maxmemory", "0"]);
        server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
        // A server that could not be tried at first is tried again within seconds.
        until("200 keys share a few scripts", async || {
            let before = script_calls(&server);
            let guard = locks.lock(&keys(0..200), NOW).await.unwrap();
            let calls = script_calls(&server) - before;
            guard.unlock().await.unwrap();
            tokio::time::sleep(ms(100)).await;
            calls < 20
        })
        .await;
    }
}

#[tokio::test]
async fn without_resp3_or_pub_sub_it_works_and_polls_only_if_it_must() {
    let server = Server::start();
    let hangs_up_on = |name: &'static str| {
        Relay::to(
            server.port(),
            move |words| if words[0] == name { Action::HangUp } else { Action::Pass },
        )
    };
    let ignores_subscribe = Relay::to(server.port(), |words| match &*words[0] {
        "SUBSCRIBE" => Action::Answer(String::new()),
        _ => Action::Pass,
    });
    // It greets in RESP3, but a subscribed connection can do nothing else, as in RESP2.
    let half_way = Relay::to(server.port(), |words| match &*words[0] {
        "HELLO" => Action::Answer(GREETING.into()),
        _ => Action::Pass,
    });
    for relay in [Relay::without(server.port(), &["HELLO"]), hangs_up_on("HELLO"), half_way] {
        assert!(is_woken(&relay.url(), &server).await);
    }
    for relay in [hangs_up_on("SUBSCRIBE"), ignores_subscribe] {
        let builder = LockService::builder(relay.url()).io_timeout(ms(500));
        let (ours, theirs) = tokio::join!(builder.clone().connect(), builder.connect());
        exercise(&ours.unwrap(), &theirs.unwrap()).await;
    }
}

#[tokio::test]
async fn twemproxy_takes_a_password_and_explains_what_it_cannot_do() {
    let servers = [(); 2].map(|()| Server::with_config("requirepass secret"));
    let proxy = Twemproxy::with_config(&servers, "redis_auth: secret");
    let url = |password: &str| proxy.url().replace("://", &format!("://:{password}@"));
    exercise(&connect(&url("secret")).await, &connect(&url("secret")).await).await;

    for url in [url("wrong"), proxy.url()] {
        assert_error!(assert_never_opens(LockService::builder(url)).await, Denied);
    }
    let acknowledged = LockService::builder(url("secret")).replica_acks(1);
    assert_error!(assert_never_opens(acknowledged).await, Config, "replica_acks needs WAIT");
    let database = LockService::builder(url("secret") + "/2");
    assert_error!(assert_never_opens(database).await, Config, "SELECT");
    let cluster = LockService::builder(url("secret").replace("redis", "redis+cluster"));
    assert_error!(assert_never_opens(cluster).await, Config, "use redis://");
}

#[tokio::test]
async fn a_server_that_is_down_behind_a_proxy_is_an_outage_of_its_keys() {
    let mut servers = [Server::start(), Server::start()];
    let proxy = Twemproxy::over(&servers);
    let locks = connect(&proxy.url()).await;
    let is_on_first =
        |name: &u32| proxy.owner(&servers, &format!("T:{name}")).port() == servers[0].port();
    let (lost, kept): (Vec<_>, Vec<_>) = (0..30).partition(is_on_first);
    servers[0].process.kill();
    assert_error!(locks.lock(&key(lost[0]), NOW).await, Unavailable);
    drop(locks.lock(&key(kept[0]), NOW).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_come_as_plain_arrays_are_not_taken_for_replies() {
    let (server, messages) = (Server::start(), Arc::new(AtomicUsize::new(0)));
    let seen = messages.clone();
    let relay = Relay::rewriting(server.port(), move |mut reply| {
        if reply[0] == b'>' {
            reply[0] = b'*';
            seen.fetch_add(1, SeqCst);
        }
        reply
    });
    let inside = [(); 3].map(|()| AtomicBool::new(false));
    let services = join_all((0..4).map(|_| async { connect(&relay.url()).await })).await;
    let received = || server.info("total_connections_received").unwrap().parse::<u32>().unwrap();
    let before = received();
    let contend = async |(locks, name): (&LockService, usize)| {
        for _ in 0..15 {
            let body = async |_| {
                assert!(!inside[name].swap(true, SeqCst), "two holders");
                tokio::time::sleep(ms(2)).await;
                inside[name].store(false, SeqCst);
            };
            locks.run(&key(name), PATIENCE, body).await.unwrap();
        }
    };
    join_all(services.iter().flat_map(|locks| (0..3).map(move |name| (locks, name))).map(contend))
        .await;
    assert!(messages.load(SeqCst) > 20);
    assert_eq!(received(), before + 1, "only the question itself connects");
}

#[tokio::test]
async fn a_reply_that_nobody_asked_for_ends_the_connection() {
    for stray in ["+OK\r\n", "*1\r\n+what\r\n", "not the protocol\r\n"] {
        let (server, armed) = (Server::start(), Arc::new(AtomicBool::new(false)));
        let is_armed = armed.clone();
        let relay =
            Relay::rewriting(server.port(), move |reply| match is_armed.swap(false, SeqCst) {
                true => [stray.as_bytes(), &reply].concat(),
                false => reply,
            });
        let (locks, rival) = (connect(&relay.url()).await, connect(&server.url()).await);
        let _held = rival.lock(&key("held"), NOW).await.unwrap();
        armed.store(true, SeqCst);
        drop(
            locks
                .lock(&key("first").fail_open(true), NOW)
                .await
                .inspect(|it| assert!(it.is_held())),
        );
        for name in 0..5 {
            assert_error!(locks.lock(&key("held"), NOW).await, Busy);
            let _guard = locks.lock(&key(name), NOW).await.unwrap();
        }
    }
}
