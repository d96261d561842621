use lock_runtime::{Lease, business_lock, postgres};
use serde::Deserialize;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, PgTransaction};

use crate::App;
use crate::error::Error;

#[derive(Deserialize)]
pub struct Transfer {
    /// The client chooses it, so that it can repeat a request whose answer it missed.
    id: String,
    from: i64,
    to: i64,
    amount: i64,
}

impl Transfer {
    pub fn validate(&self) -> Result<(), Error> {
        if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(Error::Invalid("The id needs 1 to 64 visible ASCII characters."));
        }
        if self.from == self.to || self.amount <= 0 {
            return Err(Error::Invalid("A transfer needs two accounts and a positive amount."));
        }
        Ok(())
    }
}

/// Reads, asks the risk service, and writes. No transaction is open while it waits for the answer.
///
/// With `on_lost = "finish"` the database decides the outcome. Otherwise a process that was frozen
/// during `COMMIT` would report a lost lock for a transfer that was made.
#[business_lock(
    type = "ACCOUNT",
    keys = [order.from, order.to],
    service = app.locks,
    timeout = 10,
    ttl = 5,
    guard = lease,
    on_lost = "finish"
)]
pub async fn transfer(app: App, order: Transfer) -> Result<(), Error> {
    let mut tx = begin_fenced(&app.pool, &lease).await?;
    if is_already_made(&mut tx, &order).await? {
        return Ok(());
    }
    check_accounts(&mut tx, &order).await?;
    let paid_today = paid_today(&mut tx, order.from).await?;
    // From this commit on, no earlier holder can change what was read.
    tx.commit().await?;

    if !app.risk.approves(paid_today, order.amount).await {
        return Err(Error::Declined);
    }

    // This is refused if a later holder may have changed it.
    let mut tx = begin_fenced(&app.pool, &lease).await?;
    move_money(&mut tx, &order).await?;
    Ok(tx.commit().await?)
}

async fn begin_fenced(pool: &PgPool, lease: &Lease) -> sqlx::Result<PgTransaction<'static>> {
    let mut tx = pool.begin().await?;
    sqlx::raw_sql(AssertSqlSafe(postgres::fence(lease))).execute(&mut *tx).await?;
    Ok(tx)
}

async fn is_already_made(db: &mut PgConnection, order: &Transfer) -> Result<bool, Error> {
    let find = sqlx::query_as("SELECT payer, payee, amount FROM transfers WHERE id = $1");
    match find.bind(&order.id).fetch_optional(db).await? {
        None => Ok(false),
        Some(made) if (order.from, order.to, order.amount) == made => Ok(true),
        Some(_) => Err(Error::IdReused),
    }
}

async fn check_accounts(db: &mut PgConnection, order: &Transfer) -> Result<(), Error> {
    let sql = "SELECT balance FROM accounts WHERE id = $1 AND $2 IN (SELECT id FROM accounts)";
    let find = sqlx::query_scalar::<_, i64>(sql).bind(order.from).bind(order.to);
    match find.fetch_optional(db).await? {
        None => Err(Error::NoSuchAccount),
        Some(balance) if balance < order.amount => Err(Error::TooLittleMoney),
        Some(_) => Ok(()),
    }
}

async fn paid_today(db: &mut PgConnection, payer: i64) -> sqlx::Result<i64> {
    let sql = "SELECT coalesce(sum(amount), 0)::bigint FROM transfers
               WHERE payer = $1 AND made_at > now() - interval '1 day'";
    sqlx::query_scalar(sql).bind(payer).fetch_one(db).await
}

async fn move_money(db: &mut PgConnection, order: &Transfer) -> Result<(), Error> {
    let record =
        sqlx::query("INSERT INTO transfers VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
    let record = record.bind(&order.id).bind(order.from).bind(order.to).bind(order.amount);
    if record.execute(&mut *db).await?.rows_affected() == 0 {
        return Err(Error::IdReused);
    }
    // Writing back a balance that was read would undo a deposit, which takes no lock.
    for (account, change) in [(order.from, -order.amount), (order.to, order.amount)] {
        let add = sqlx::query("UPDATE accounts SET balance = balance + $2 WHERE id = $1");
        add.bind(account).bind(change).execute(&mut *db).await?;
    }
    Ok(())
}
