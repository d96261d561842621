//! Installing the schema, and who may use it.

use futures_util::future::join_all;
use lock_harness::Postgres;
use lock_runtime::postgres::{SCHEMA, fence};
use lock_tests::{key, soon};

use crate::support::{LEVELS, Session, code, holder, server};

#[tokio::test]
async fn it_can_be_run_from_many_sessions_at_once_and_again_beside_a_fenced_transaction() {
    let server = Postgres::start();
    let url = server.url();
    let sessions = join_all((0..6).map(|_| Session::open(&url))).await;
    for level in LEVELS {
        sessions[0].run("DROP SCHEMA IF EXISTS business_lock CASCADE").await;
        let migration = format!("BEGIN ISOLATION LEVEL {level}; {SCHEMA} COMMIT");
        join_all(sessions.iter().map(|session| session.run(&migration))).await;
    }
    let elsewhere = "
        SELECT count(*) FROM (
            SELECT oid, relnamespace FROM pg_class UNION SELECT oid, pronamespace FROM pg_proc
        ) AS objects (oid, schema)
        WHERE oid >= 16384 AND schema::regnamespace::text NOT IN ('business_lock', 'pg_toast')";
    assert_eq!(server.run(elsewhere), "0");

    let (earlier, later) = (holder(&key("a")).await, holder(&key("a")).await);
    sessions[0].begin(&later).await;
    // As a prepared statement, which some migration tools use.
    soon(sessions[1].execute(SCHEMA, &[])).await.unwrap();
    sessions[0].run("COMMIT").await;
    assert!(!sessions[1].admits(&earlier).await);
}

#[tokio::test]
async fn a_role_needs_only_the_two_grants_and_cannot_reach_the_table() {
    let server = server();
    server.run("CREATE ROLE app LOGIN; CREATE SCHEMA own AUTHORIZATION app");
    let (earlier, later) = (holder(&key("a")).await, holder(&key("a")).await);
    let app = Session::open(&server.url_for("app")).await;
    let is_denied = async |sql: &str| code(&app.transact(sql).await.unwrap_err()) == "42501";

    let grants = SCHEMA.lines().filter_map(|line| line.strip_prefix("--   "));
    for grant in grants {
        assert!(is_denied(&fence(&later)).await, "it works without {grant}");
        assert!(include_str!("../../../docs/fencing.md").contains(grant));
        server.run(grant);
    }
    server.run(SCHEMA);
    // The procedure runs as its owner, and must not call its caller's functions.
    app.run("CREATE FUNCTION own.sha256(bytea) RETURNS bytea LANGUAGE sql AS 'SELECT NULL::bytea'")
        .await;
    app.run("SET search_path = own, pg_catalog").await;

    assert!(app.admits(&later).await && !app.admits(&earlier).await);
    assert!(is_denied("DELETE FROM business_lock.fences").await);
}
