//! `cargo run --example nightly_job`
//!
//! Every replica wakes at each tick, and one of them pays the interest. If it dies, another does.
//! A night lasts five seconds here; `EVERY=24h` makes it midnight, UTC.

use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use lock_examples::Database;
use lock_runtime::{LockError, business_lock};
use rusqlite::{Connection, params};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS savings (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS paid (tick TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS runs (tick TEXT NOT NULL, pid INTEGER NOT NULL);
    INSERT OR IGNORE INTO savings VALUES (1, 100000);
";

/// The other replicas wait, so that one of them runs the tick if this one fails or dies. Once it
/// has succeeded they get its answer, as does a replica that wakes late.
#[business_lock(
    type = "INTEREST",
    key = tick,
    timeout = "30m",
    ttl = 3,
    remember = "24h",
    fingerprint = () // the database does not change the answer
)]
async fn nightly_job(database: Database, tick: String) -> Result<i64> {
    println!("{tick} runs here");
    database.spawn(move |db| pay_interest(db, &tick)).await
}

fn pay_interest(db: &mut Connection, tick: &str) -> Result<i64> {
    let transaction = db.transaction()?;
    transaction.execute("INSERT INTO runs VALUES (?, ?)", params![tick, std::process::id()])?;
    // A replica that dies just after this commit has its tick run again.
    if transaction.execute("INSERT OR IGNORE INTO paid VALUES (?)", [tick])? == 1 {
        transaction.execute("UPDATE savings SET cents = cents + cents / 10000", [])?;
    }
    let cents = transaction.query_one("SELECT cents FROM savings", [], |row| row.get(0))?;
    transaction.commit()?;
    Ok(cents)
}

async fn run_schedule(database: &Database, every: Duration) -> Result<()> {
    // Ticks count from the epoch, so that replicas agree on them whenever each one started.
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let since_the_last = u64::try_from(now.as_nanos() % every.as_nanos())?;
    let mut due = UNIX_EPOCH + now - Duration::from_nanos(since_the_last);
    loop {
        // Counting on from the last one skips no tick that fell due during a long wait.
        due = due.checked_add(every).context("EVERY is too long")?;
        tokio::time::sleep(due.duration_since(SystemTime::now()).unwrap_or_default()).await;
        let tick = humantime::format_rfc3339_millis(due).to_string();
        match nightly_job(database.clone(), tick.clone()).await {
            Ok(cents) => println!("{tick} is done: the balance is {cents} cents"),
            Err(error) if matches!(error.downcast_ref(), Some(LockError::ShutDown)) => {
                return Ok(());
            }
            Err(error) => eprintln!("{tick} failed: {error:#}"),
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let text = lock_examples::setting("EVERY")?.unwrap_or("5s".into());
        let every = humantime::parse_duration(&text)
            .with_context(|| format!("EVERY must be a duration such as 5s or 24h, not {text:?}"))?;
        ensure!(every >= Duration::from_millis(100), "EVERY must be at least 100ms");
        let database = Database::open("nightly_job.db", SCHEMA)?;
        println!("Ticking every {text}. Start more replicas with one REDIS_URL; Ctrl-C stops.");

        tokio::select! {
            outcome = run_schedule(&database, every) => outcome,
            () = lock_examples::shut_down_on_signal(locks.clone()) => Ok(()),
        }
    })
    .await
}
