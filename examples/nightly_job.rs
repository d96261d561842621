//! `cargo run --example nightly_job`
//!
//! Every replica wakes at each tick, and one of them pays the interest. A night lasts five
//! seconds here; `EVERY=24h` makes it midnight, UTC.

use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use lock_examples::Database;
use lock_runtime::{LockError, business_lock};
use rusqlite::{Connection, params};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS savings (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS runs (tick TEXT NOT NULL, pid INTEGER NOT NULL);
    INSERT OR IGNORE INTO savings VALUES (1, 100000);
";

/// The job takes milliseconds. Without `min_hold`, a replica that woke a little late would find
/// the lock free and pay again. Make it longer than any replica can be late.
#[business_lock(type = "INTEREST", key = tick, min_hold = "10m", guard = lease)]
async fn nightly_job(database: &Database, tick: String) -> Result<i64> {
    database.spawn_holding(lease.keep(), move |db| pay_interest(db, &tick)).await
}

fn pay_interest(db: &mut Connection, tick: &str) -> Result<i64> {
    let cents: i64 = db.query_one("SELECT cents FROM savings", [], |row| row.get(0))?;
    let cents = cents.checked_add(cents / 10_000).context("the balance is too large")?;
    let transaction = db.transaction()?;
    transaction.execute("UPDATE savings SET cents = ?", [cents])?;
    transaction.execute("INSERT INTO runs VALUES (?, ?)", params![tick, std::process::id()])?;
    transaction.commit()?;
    Ok(cents)
}

/// Ticks count from the epoch, so that replicas agree on them whenever each one started.
async fn next_tick(every: Duration) -> Result<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let wait = every - Duration::from_nanos_u128(now.as_nanos() % every.as_nanos());
    tokio::time::sleep(wait).await;
    Ok(humantime::format_rfc3339_millis(UNIX_EPOCH + now + wait).to_string())
}

async fn run_schedule(database: &Database, every: Duration) -> Result<()> {
    loop {
        let tick = next_tick(every).await?;
        match nightly_job(database, tick.clone()).await {
            Ok(cents) => println!("{tick} ran: the balance is {cents} cents"),
            Err(error) => match error.downcast_ref() {
                Some(LockError::Busy { .. }) => println!("{tick} skipped: it is already taken"),
                _ => eprintln!("{tick} failed: {error:#}"),
            },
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
