use std::ops::Deref;

use lock_harness::Postgres;
use lock_runtime::postgres::{FENCED, SCHEMA, fence};
use lock_runtime::{Lease, LockGuard, LockService, MutexElement};
use lock_tests::{NOW, until};
use tokio_postgres::{Client, Error, NoTls};

pub const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

/// A server that has the fence's schema.
pub fn server() -> Postgres {
    let server = Postgres::start();
    server.run(SCHEMA);
    server
}

/// A later holder of the keys, of whom no earlier one knows: as when Redis has lost them.
pub async fn holder(mutex: &MutexElement) -> LockGuard {
    LockService::connect("memory://").await.unwrap().lock(mutex, NOW).await.unwrap()
}

pub struct Session {
    client: Client,
    pid: i32,
}

impl Session {
    pub async fn open(url: &str) -> Self {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let mut session = Self { client, pid: 0 };
        session.pid = session.value("SELECT pg_backend_pid()").await.parse().unwrap();
        session
    }

    pub async fn run(&self, sql: &str) {
        self.batch_execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    /// The first row's first column.
    pub async fn value(&self, sql: &str) -> String {
        let messages = self.simple_query(sql).await.unwrap();
        let first = messages.iter().find_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        first.unwrap().to_owned()
    }

    /// Begins a transaction with the lease's fence, and leaves it open.
    pub async fn begin(&self, lease: &Lease) {
        self.run("BEGIN").await;
        self.run(&fence(lease)).await;
    }

    /// Runs `sql` in a transaction of its own.
    pub async fn transact(&self, sql: &str) -> Result<(), Error> {
        self.run("BEGIN").await;
        let outcome = self.batch_execute(sql).await;
        self.run("COMMIT").await;
        outcome
    }

    /// Whether a transaction under the lease commits. Any error but a refusal fails the test.
    pub async fn admits(&self, lease: &Lease) -> bool {
        self.admits_sql(&fence(lease)).await
    }

    pub async fn admits_sql(&self, fence: &str) -> bool {
        let outcome = self.transact(fence).await;
        outcome.inspect_err(|error| assert_eq!(code(error), FENCED, "{error:?}")).is_ok()
    }

    pub async fn sees_blocked(&self, other: &Self) -> bool {
        self.value(&format!("SELECT pg_blocking_pids({}) != '{{}}'", other.pid)).await == "t"
    }

    pub async fn await_blocked(&self, other: &Self) {
        until("the session waits for a lock", async || self.sees_blocked(other).await).await;
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn code(error: &Error) -> &str {
    error.code().map_or("", |state| state.code())
}

pub fn message(error: &Error) -> &str {
    error.as_db_error().map_or("", |error| error.message())
}
