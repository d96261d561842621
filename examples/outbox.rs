//! `cargo run --example outbox`
//!
//! Every replica writes messages to an outbox, and one of them relays those in order. Stop that
//! one and a standby takes over at once; kill it and one takes over when its lease runs out.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use lock_examples::Database;
use lock_runtime::{Lease, LockError, LockType, MutexElement};
use rusqlite::Connection;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT);
    CREATE TABLE IF NOT EXISTS sent (message INTEGER NOT NULL, pid INTEGER NOT NULL, fence INTEGER NOT NULL);
";
/// The `ttl` is how long a leader that dies keeps the others waiting.
const RELAY: LockType = LockType::new("RELAY").ttl(Duration::from_secs(3));
const PAUSE: Duration = Duration::from_millis(100);

async fn relay(database: &Database, lease: Lease) -> Result<()> {
    println!("Leading.");
    loop {
        let fence = lease.fence();
        database.spawn_holding(lease.keep(), move |db| send_batch(db, fence)).await?;
        tokio::select! {
            () = lease.stopping() => return Ok(()),
            () = tokio::time::sleep(PAUSE) => {}
        }
    }
}

/// The table `sent` stands for a message broker, which refuses a leader that has been replaced.
fn send_batch(db: &mut Connection, fence: i64) -> Result<()> {
    let mut oldest = db.prepare("SELECT id FROM outbox ORDER BY id LIMIT 100")?;
    for message in oldest.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()? {
        let transaction = db.unchecked_transaction()?;
        let send = "INSERT INTO sent SELECT ?1, ?2, ?3
                    WHERE ?3 >= coalesce((SELECT fence FROM sent ORDER BY rowid DESC LIMIT 1), 0)";
        if transaction.execute(send, (message, std::process::id(), fence))? == 0 {
            break;
        }
        transaction.execute("DELETE FROM outbox WHERE id = ?", [message])?;
        transaction.commit()?;
    }
    Ok(())
}

async fn write_messages(database: &Database) -> Result<()> {
    loop {
        database.spawn(|db| Ok(db.execute("INSERT INTO outbox DEFAULT VALUES", [])?)).await?;
        tokio::time::sleep(PAUSE).await;
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("outbox.db", SCHEMA)?;
        tokio::spawn(lock_examples::shut_down_on_signal(locks.clone()));
        println!("Standing by. Start more replicas with one REDIS_URL, and stop the leader.");

        let outbox = MutexElement::new(RELAY, "outbox");
        tokio::select! {
            outcome = write_messages(&database) => outcome,
            outcome = locks.lead(&outbox, |lease| relay(&database, lease)) => match outcome {
                Err(LockError::ShutDown) => Ok(()),
                outcome => outcome?,
            },
        }
    })
    .await
}
