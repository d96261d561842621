//! `cargo run --example transfer`
//!
//! 200 transfers at once, in both directions between four accounts. Each locks its two accounts
//! through `keys`, so none deadlocks and the total never changes. Each account is fenced with its
//! own token, so a holder that was paused past its lease changes nothing.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use lock_examples::Database;
use lock_runtime::business_lock;
use rusqlite::{Connection, OptionalExtension};
use tokio::task::JoinSet;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (
        id INTEGER PRIMARY KEY, balance INTEGER NOT NULL, fence INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS ledger (
        payer INTEGER NOT NULL, payee INTEGER NOT NULL, amount INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO accounts (id, balance) VALUES (0, 1000), (1, 1000), (2, 1000), (3, 1000);
";

#[derive(PartialEq)]
enum Outcome {
    Paid,
    TooLittleMoney,
    /// A later holder has been at one of the accounts.
    Overtaken,
}

/// The fence makes it safe to finish after a loss, so a transfer that committed is reported as paid.
#[business_lock(type = "ACCOUNT", keys = [from, to], timeout = "1m", on_lost = "finish", guard = lease)]
async fn transfer(database: Database, from: i64, to: i64, amount: i64) -> Result<Outcome> {
    ensure!(from != to && amount > 0, "a transfer needs two accounts and a positive amount");
    let fenced = |id| lease.fence_for(id).map(|fence| (id, fence)).context("it is not locked");
    let (payer, payee) = (fenced(from)?, fenced(to)?);
    database.spawn_holding(lease.keep(), move |db| move_money(db, payer, payee, amount)).await
}

/// An account's id, and the token of the lock on it.
type Fenced = (i64, i64);

fn move_money(db: &mut Connection, from: Fenced, to: Fenced, amount: i64) -> Result<Outcome> {
    let stamp_and_read = |account: Fenced| {
        let sql = "UPDATE accounts SET fence = ?2 WHERE id = ?1 AND fence <= ?2 RETURNING balance";
        db.query_one(sql, account, |row| row.get::<_, i64>(0)).optional()
    };
    let (Some(payer), Some(_)) = (stamp_and_read(from)?, stamp_and_read(to)?) else {
        return Ok(Outcome::Overtaken);
    };
    if payer < amount {
        return Ok(Outcome::TooLittleMoney);
    }
    let transaction = db.transaction()?;
    // Writing back a balance that was read would undo a deposit that takes no lock.
    for ((id, fence), change) in [(from, -amount), (to, amount)] {
        let sql = "UPDATE accounts SET balance = balance + ? WHERE id = ? AND fence = ?";
        if transaction.execute(sql, [change, id, fence])? == 0 {
            return Ok(Outcome::Overtaken);
        }
    }
    transaction.execute("INSERT INTO ledger VALUES (?, ?, ?)", [from.0, to.0, amount])?;
    transaction.commit()?;
    Ok(Outcome::Paid)
}

async fn show_balances(database: &Database, when: &str) -> Result<()> {
    let balances = database.spawn(|db| {
        let mut query = db.prepare("SELECT balance FROM accounts ORDER BY id")?;
        Ok(query.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?)
    });
    let balances = balances.await?;
    println!("{when}: {balances:?}, total {}", balances.iter().sum::<i64>());
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("transfer.db", SCHEMA)?;
        tokio::spawn(lock_examples::shut_down_on_signal(locks.clone()));
        show_balances(&database, "Before").await?;

        let transfers: JoinSet<_> = (0..200)
            .map(|n| transfer(database.clone(), n % 4, (n + 1 + n % 3) % 4, 1 + n % 97))
            .collect();
        let outcomes = transfers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let [paid, poor, late] = [Outcome::Paid, Outcome::TooLittleMoney, Outcome::Overtaken]
            .map(|kind| outcomes.iter().filter(|outcome| **outcome == kind).count());
        println!("{paid} paid, {poor} refused for too little money, {late} fenced off");

        show_balances(&database, "After").await
    })
    .await
}
