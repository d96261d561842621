//! A holder that stops inside its transaction does not block its successor for ever.

use std::time::Duration;

use lock_harness::Postgres;
use lock_runtime::postgres::{SCHEMA, fence, fence_all};
use lock_tests::{key, soon};

use crate::support::{Session, holder, server};

const TTL: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_holder_that_stops_in_its_transaction_is_rolled_back() {
    let server = server();
    let (frozen, next) = (Session::open(&server.url()).await, Session::open(&server.url()).await);
    next.run("CREATE TABLE writes ()").await;
    let guard = holder(&key("a").ttl(TTL)).await;
    frozen.run(&format!("BEGIN; {} INSERT INTO writes DEFAULT VALUES", fence(&guard))).await;

    assert!(soon(next.admits(&*holder(&key("a")).await)).await);
    assert!(frozen.batch_execute("COMMIT").await.is_err());
    assert_eq!(next.value("SELECT count(*) FROM writes").await, "0");
}

/// Other systems lack `tcp_user_timeout`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn so_is_one_that_stops_reading_a_large_result() {
    let server = server();
    let (frozen, next) = (Session::open(&server.url()).await, Session::open(&server.url()).await);
    let guard = holder(&key("a").ttl(TTL)).await;
    let endless = "SELECT repeat('x', 10000), generate_series(1, 1000000000)";
    let _unread = frozen.simple_query_raw(&format!("BEGIN; {} {endless}", fence(&guard))).await;
    let is_sending = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'";
    lock_tests::until("the result backs up", async || next.value(is_sending).await == "1").await;

    assert!(soon(next.admits(&*holder(&key("a")).await)).await);
}

#[tokio::test]
async fn the_idle_limit_is_the_shortest_ttl_or_the_users_own_and_ends_with_the_transaction() {
    for strings in ["on", "off"] {
        let server = Postgres::with_settings(&[&format!("standard_conforming_strings={strings}")]);
        server.run(SCHEMA);
        check_idle_limits(&Session::open(&server.url()).await).await;
    }
}

async fn check_idle_limits(session: &Session) {
    let minutes = async |count: u64| holder(&key(count).ttl(Duration::from_secs(60 * count))).await;
    let (two, five, years) = (minutes(2).await, minutes(5).await, minutes(5_000_000).await);
    let mut names = vec!["idle_in_transaction_session_timeout"];
    names.extend(cfg!(target_os = "linux").then_some("tcp_user_timeout"));

    for name in names {
        let show = format!("SELECT setting FROM pg_settings WHERE name = '{name}'");
        for (own, fence, expected) in [
            ("0", fence(&two), "120000"),
            ("0", fence_all([&*five, &*two]), "120000"),
            ("0", fence(&years), "2147483647"),
            ("60000", fence(&two), "60000"),
            ("90001", fence(&two), "90001"),
            ("86400000", fence(&two), "120000"),
        ] {
            session.run(&format!("SET {name} = {own}")).await;
            session.run(&format!("BEGIN; {fence}")).await;
            assert_eq!(session.value(&show).await, expected, "{name} was {own}");
            session.run("COMMIT").await;
            assert_eq!(session.value(&show).await, own);
        }
    }
}
