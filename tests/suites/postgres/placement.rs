//! A fence in the wrong place is an error, in the words that the manual explains.

use lock_harness::Postgres;
use lock_runtime::postgres::{SCHEMA, fence};
use lock_tests::key;

use crate::support::{LEVELS, Session, holder, message};

const MANUAL: &str = include_str!("../../../docs/fencing.md");

#[tokio::test]
async fn a_fence_that_would_protect_nothing_fails_and_the_manual_says_why() {
    let server = Postgres::start();
    let (session, guard) = (Session::open(&server.url()).await, holder(&key("a")).await);
    let fails = async |before: &str, words: &str| {
        session.run(before).await;
        let error = session.batch_execute(&fence(&guard)).await.unwrap_err();
        assert!(message(&error).contains(words), "after {before}: {error:?}");
        assert!(MANUAL.contains(words), "the manual lacks {words:?}");
        session.run("ROLLBACK").await;
    };

    fails("BEGIN", r#"schema "business_lock" does not exist"#).await;
    fails(SCHEMA, "can only be used in transaction blocks").await;
    fails("BEGIN READ ONLY", "in a read-only transaction").await;
    for level in LEVELS {
        let begin = format!("BEGIN ISOLATION LEVEL {level};");
        fails(&format!("{begin} SELECT 1"), "must be called before any query").await;
        fails(&format!("{begin} {}", fence(&guard)), "must be called before any query").await;
        fails(&format!("{begin} SAVEPOINT s"), "cannot be called within a subtransaction").await;
    }
    assert_eq!(session.value("SELECT count(*) FROM business_lock.fences").await, "0");

    session.run("BEGIN; SET LOCAL statement_timeout = '1min'").await;
    session.run("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await;
    session.run(&fence(&guard)).await;
    session.run("SAVEPOINT s; ROLLBACK TO s; COMMIT").await;
    assert_eq!(session.value("SELECT count(*) FROM business_lock.fences").await, "1");
}

#[tokio::test]
async fn a_released_lease_is_refused_in_the_same_way_with_array_nulls_off() {
    let server = Postgres::with_settings(&["array_nulls=off"]);
    server.run(SCHEMA);
    let lease = holder(&key("a")).await.lease();
    assert!(!Session::open(&server.url()).await.admits(&lease).await);
}
