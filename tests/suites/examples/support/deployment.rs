use std::process::Command;
use std::time::Duration;

use lock_harness::{PATIENCE, Process, Server, eventually};
use lock_runtime::{LockGuard, LockService, LockType, MutexElement};
use nix::sys::signal::Signal;
use rusqlite::{Connection, Row};
use tempfile::TempDir;
use tokio::runtime::Builder;

use super::{Service, binaries};

/// What the processes of one example share.
pub struct Deployment {
    example: &'static str,
    directory: TempDir,
    redis: Option<Server>,
}

impl Deployment {
    pub fn on_redis(example: &'static str) -> Self {
        Self { redis: Some(Server::start()), ..Self::in_memory(example) }
    }

    /// Its processes share the database but no lock.
    pub fn in_memory(example: &'static str) -> Self {
        Self { example, directory: TempDir::new().unwrap(), redis: None }
    }

    pub fn redis(&self) -> &Server {
        self.redis.as_ref().unwrap()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(binaries::path(self.example));
        command.current_dir(&self.directory).env("PORT", "0").env("DATABASE", "shared.db");
        command.env_remove("REDIS_URL").env_remove("LOCK").env_remove("EVERY");
        command.envs(self.redis.iter().map(|redis| ("REDIS_URL", redis.url())));
        command
    }

    /// Starts them at the same moment.
    pub fn spawn<const N: usize>(&self, settings: &[(&str, &str)]) -> [Process; N] {
        let processes =
            std::array::from_fn(|_| Process::spawn(self.command().envs(settings.iter().copied())));
        let store = if self.redis.is_some() { "in Redis" } else { "in memory" };
        for process in &processes {
            assert!(process.line().contains(store));
        }
        processes
    }

    pub fn serve<const N: usize>(&self, settings: &[(&str, &str)]) -> [Service; N] {
        self.spawn(settings).map(Service::once_listening)
    }

    fn database(&self) -> Connection {
        let connection = Connection::open(self.directory.path().join("shared.db")).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection
    }

    pub fn rows<T>(&self, sql: &str) -> Vec<T>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        let database = self.database();
        let mut query = database.prepare(sql).unwrap();
        query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    pub fn number(&self, sql: &str) -> i64 {
        self.database().query_one(sql, [], |row| row.get(0)).unwrap()
    }

    /// Until the result drops, reads go on and writes wait, which stops a holder in mid-work.
    pub fn stall_writes(&self) -> Connection {
        let database = self.database();
        database.execute_batch("BEGIN IMMEDIATE").unwrap();
        database
    }

    /// Takes one of the example's locks, so that its callers queue.
    pub fn hold(&self, lock_type: &'static str, key: &str) -> Gate {
        let locks = LockService::builder(self.redis().url()).io_timeout(PATIENCE).build().unwrap();
        let mutex = MutexElement::new(LockType::new(lock_type), key);
        let _guard = locks.lock_blocking(&mutex, Duration::ZERO).unwrap();
        Gate { locks, mutex, _guard }
    }

    #[track_caller]
    pub fn expect_no_lock_keys(&self) {
        assert_eq!(self.redis().lock_keys(), [""; 0]);
    }
}

pub struct Gate {
    locks: LockService,
    mutex: MutexElement,
    _guard: LockGuard,
}

impl Gate {
    #[track_caller]
    pub fn await_waiters(&self, count: usize) {
        let runtime = Builder::new_current_thread().build().unwrap();
        eventually(&format!("{count} wait"), || {
            runtime.block_on(self.locks.inspect(&self.mutex)).unwrap().waiters >= count
        });
    }
}

/// Stops it as a deploy does, and expects a clean exit.
#[track_caller]
pub fn terminate(process: &mut Process) {
    process.signal(Signal::SIGTERM);
    assert!(process.wait().success());
}

/// Presses Ctrl-C, and expects a clean exit.
#[track_caller]
pub fn interrupt(process: &mut Process) {
    process.signal(Signal::SIGINT);
    assert!(process.wait().success());
}
