//! The manual's line in sqlx and tokio-postgres, directly and through PgBouncer.

use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::PgBouncer;
use lock_runtime::Lease;
use lock_runtime::postgres::{self, FENCED};
use lock_tests::{key, soon};
use sqlx::{AssertSqlSafe, PgPool};
use tokio_postgres::NoTls;

use crate::support::{Session, code, holder, server};

const WRITE: &str = "INSERT INTO writes DEFAULT VALUES";

/// The error is an SQLSTATE.
async fn with_sqlx(url: &str, lease: &Lease) -> Result<(), String> {
    let pool = PgPool::connect(url).await.unwrap();
    let write = async {
        let mut tx = pool.begin().await?;
        sqlx::raw_sql(AssertSqlSafe(postgres::fence(lease))).execute(&mut *tx).await?;
        sqlx::raw_sql(WRITE).execute(&mut *tx).await?;
        tx.commit().await
    };
    write.await.map_err(|error| error.as_database_error().unwrap().code().unwrap().into())
}

async fn with_tokio_postgres(url: &str, lease: &Lease) -> Result<(), String> {
    let (mut client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let write = async {
        let tx = client.transaction().await?;
        tx.batch_execute(&postgres::fence(lease)).await?;
        tx.batch_execute(WRITE).await?;
        tx.commit().await
    };
    write.await.map_err(|error| code(&error).to_owned())
}

#[tokio::test]
async fn each_driver_commits_for_a_holder_and_is_refused_for_an_earlier_one() {
    let server = server();
    let pooler = PgBouncer::to(&server, 1);
    server.run("CREATE TABLE writes ()");
    for url in [server.url(), pooler.url()] {
        let (earlier, later) = (holder(&key("a")).await, holder(&key("a")).await);
        for (lease, expected) in [(&later, Ok(())), (&earlier, Err(FENCED.to_owned()))] {
            assert_eq!(with_sqlx(&url, lease).await, expected);
            assert_eq!(with_tokio_postgres(&url, lease).await, expected);
        }
    }
    assert_eq!(server.run("SELECT count(*) FROM writes"), "4");
}

#[tokio::test]
async fn pgbouncers_clients_share_connections_and_outlast_one_that_is_frozen() {
    let server = server();
    let pooler = PgBouncer::to(&server, 2);
    let url = pooler.url();
    let frozen = Session::open(&url).await;
    let guard = holder(&key(0).ttl(Duration::from_secs(2))).await;
    frozen.begin(&guard).await;

    let client = async |number| {
        let session = Session::open(&url).await;
        let (earlier, later) = (holder(&key(number)).await, holder(&key(number)).await);
        assert!(session.admits(&later).await && !session.admits(&earlier).await);
        assert_eq!(session.value("SHOW idle_in_transaction_session_timeout").await, "0");
    };
    soon(join_all((0..20).map(client))).await;
    assert!(frozen.batch_execute("COMMIT").await.is_err());
}
