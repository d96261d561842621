//! `cargo run --example partitions`
//!
//! The replicas share out 32 partitions evenly, and do it again when one comes, stops or dies.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use lock_examples::Database;
use lock_runtime::{Holder, Lease, LockError, LockService, LockType, MutexElement};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS partitions (
        id INTEGER PRIMARY KEY, batches INTEGER NOT NULL, pid INTEGER NOT NULL, fence INTEGER NOT NULL
    );
";
const PARTITIONS: u32 = 32;
/// How long the partitions of a replica that dies lie idle.
const TTL: Duration = Duration::from_secs(3);
const REPLICAS: LockType = LockType::new("REPLICAS").ttl(TTL);
const PARTITION: LockType = LockType::new("PARTITION").ttl(TTL);
const PAUSE: Duration = Duration::from_millis(500);

/// Every replica holds the `roll` as a reader, so its holders are the living.
async fn my_share(locks: &LockService, roll: &MutexElement, me: &str) -> Result<Vec<u32>> {
    let living = locks.inspect(roll).await?.holders;
    let mut names: Vec<_> = living.iter().map(Holder::description).collect();
    names.sort_unstable();
    names.dedup();
    let owners = (0..PARTITIONS).zip(names.iter().cycle());
    Ok(owners.filter(|(_, name)| **name == me).map(|(partition, _)| partition).collect())
}

async fn take_turns(locks: &LockService, database: &Database, roll: &MutexElement, me: &str) {
    let share = my_share(locks, roll, me).await;
    for partition in share.inspect_err(|error| eprintln!("no share: {error:#}")).unwrap_or_default()
    {
        // Two replicas can disagree for a moment on who is living, so each batch takes a lock.
        let mutex = MutexElement::new(PARTITION, partition);
        match locks.run(&mutex, Duration::ZERO, |lease| consume(database, partition, lease)).await {
            Ok(Ok(())) | Err(LockError::Busy { .. }) => {}
            Ok(Err(error)) => eprintln!("partition {partition} failed: {error:#}"),
            Err(error) => eprintln!("partition {partition} was skipped: {error}"),
        }
    }
}

/// Stands for a batch of work. The fence refuses a replica that was paused past its lease.
async fn consume(database: &Database, partition: u32, lease: Lease) -> Result<()> {
    let sql = "INSERT INTO partitions VALUES (?1, 1, ?2, ?3) ON CONFLICT (id)
               DO UPDATE SET batches = batches + 1, pid = ?2, fence = ?3 WHERE fence <= ?3";
    let row = (partition, std::process::id(), lease.fence());
    database.spawn_holding(lease.keep(), move |db| Ok(db.execute(sql, row).map(drop)?)).await
}

async fn report(database: &Database) -> Result<()> {
    let mut last = 0;
    loop {
        tokio::time::sleep(PAUSE).await;
        let sql = "SELECT count(*) FROM partitions WHERE pid = ?";
        let count = database
            .spawn(move |db| Ok(db.query_one(sql, [std::process::id()], |row| row.get(0))?));
        let count: u32 = count.await?;
        if std::mem::replace(&mut last, count) != count {
            println!("This replica has {count} partitions.");
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = &Database::open("partitions.db", SCHEMA)?;
        tokio::spawn(lock_examples::shut_down_on_signal(locks.clone()));
        println!("Consuming. Start more replicas with one REDIS_URL, and kill one.");

        // Across machines, use a name such as the pod's.
        let me = &std::process::id().to_string();
        let roll = &MutexElement::new(REPLICAS, "orders").shared().desc(me);
        let consuming = locks.lead(roll, |member| async move {
            loop {
                take_turns(locks, database, roll, me).await;
                tokio::select! {
                    () = member.stopping() => return,
                    () = tokio::time::sleep(PAUSE) => {}
                }
            }
        });
        tokio::select! {
            outcome = report(database) => outcome,
            outcome = consuming => match outcome {
                Err(LockError::ShutDown) => Ok(()),
                outcome => Ok(outcome?),
            },
        }
    })
    .await
}
