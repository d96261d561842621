//! `cargo run --example transfer`
//!
//! 200 transfers at once, in both directions between four accounts. Each locks its two accounts
//! through `keys`, so none deadlocks and the total never changes.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use lock_examples::Database;
use lock_runtime::business_lock;
use rusqlite::Connection;
use tokio::task::JoinSet;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS ledger (
        payer INTEGER NOT NULL, payee INTEGER NOT NULL, amount INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO accounts VALUES (0, 1000), (1, 1000), (2, 1000), (3, 1000);
";

enum Outcome {
    Paid,
    TooLittleMoney,
}

#[business_lock(type = "ACCOUNT", keys = [from, to], timeout = "1m", guard = lease)]
async fn transfer(database: Database, from: i64, to: i64, amount: i64) -> Result<Outcome> {
    ensure!(from != to && amount > 0, "a transfer needs two accounts and a positive amount");
    database.spawn_holding(lease.keep(), move |db| move_money(db, from, to, amount)).await
}

fn move_money(db: &mut Connection, from: i64, to: i64, amount: i64) -> Result<Outcome> {
    let balance = |id: i64| {
        db.query_one("SELECT balance FROM accounts WHERE id = ?", [id], |row| row.get::<_, i64>(0))
    };
    let (payer, payee) = (balance(from)?, balance(to)?);
    if payer < amount {
        return Ok(Outcome::TooLittleMoney);
    }
    let transaction = db.transaction()?;
    transaction.execute("UPDATE accounts SET balance = ? WHERE id = ?", [payer - amount, from])?;
    transaction.execute("UPDATE accounts SET balance = ? WHERE id = ?", [payee + amount, to])?;
    transaction.execute("INSERT INTO ledger VALUES (?, ?, ?)", [from, to, amount])?;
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
        tokio::spawn(lock_examples::shut_down_on_ctrl_c(locks.clone()));
        show_balances(&database, "Before").await?;

        let transfers: JoinSet<_> = (0..200)
            .map(|n| transfer(database.clone(), n % 4, (n + 1 + n % 3) % 4, 1 + n % 97))
            .collect();
        let outcomes = transfers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let paid = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Paid)).count();
        println!("{paid} paid, {} refused for too little money", outcomes.len() - paid);

        show_balances(&database, "After").await
    })
    .await
}
