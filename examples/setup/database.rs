use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use lock_runtime::LockGuard;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A pool of connections to an SQLite file that other processes may be using too.
#[derive(Clone)]
pub struct Database {
    path: Arc<Path>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Database {
    /// Opens the file that `DATABASE` names, or else `default_path`, and applies `schema`.
    pub fn open(default_path: &str, schema: &str) -> Result<Self> {
        let path = PathBuf::from(std::env::var_os("DATABASE").unwrap_or(default_path.into()));
        let database = Self { path: path.as_path().into(), idle: Arc::default() };
        database
            .with(|connection| {
                ensure!(enable_wal(connection)? == "wal", "it must be a file on a local disk");
                let transaction = connection.transaction()?;
                transaction.execute_batch(schema)?;
                Ok(transaction.commit()?)
            })
            .map_err(|error| anyhow!("cannot use DATABASE {path:?}: {}", error.root_cause()))?;
        println!("Data is in {path:?}.");
        Ok(database)
    }

    /// Runs `work` on this thread.
    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().unwrap().pop();
        let mut connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let outcome = work(&mut connection);
        self.idle.lock().unwrap().push(connection);
        outcome
    }

    /// Runs `work` on a blocking thread, where it goes on even if this future is dropped.
    pub async fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.clone();
        tokio::task::spawn_blocking(move || database.with(work)).await?
    }

    /// As [`spawn`](Self::spawn), for a caller that may be dropped. `guard` goes with the work, so
    /// the lock lasts until a write ends, even one that outlasts the cancel delay.
    pub async fn spawn_holding<T: Send + 'static>(
        &self,
        guard: LockGuard,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.spawn(move |connection| {
            let _guard = guard;
            work(connection)
        })
        .await
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    connection.pragma_update(None, "synchronous", "normal")?;
    Ok(connection)
}

/// Gives the mode that results. When two processes switch a new file at the same moment, SQLite
/// fails one of them at once, whatever its busy timeout.
fn enable_wal(connection: &Connection) -> rusqlite::Result<String> {
    let began = Instant::now();
    loop {
        match connection.pragma_update_and_check(None, "journal_mode", "wal", |row| row.get(0)) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && began.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}
