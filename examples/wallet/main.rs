//! `DATABASE_URL=postgres://localhost/wallet cargo run --example wallet`
//!
//! Transfers between accounts in PostgreSQL, each approved by a slow outside risk service. The lock
//! keeps an account's transfers apart while no transaction is open, and the fence keeps them apart
//! when the lock cannot: see `transfer.rs`.

mod error;
mod risk;
mod transfer;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use axum::extract::{Path, State};
use axum::middleware::{Next, from_fn};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use lock_runtime::{LockService, finishing, postgres};
use serde::Deserialize;
use sqlx::{Connection, PgConnection, PgPool};

use error::Error;
use risk::RiskService;
use transfer::Transfer;

#[derive(Clone)]
struct App {
    locks: LockService,
    pool: PgPool,
    risk: RiskService,
}

async fn pay(State(app): State<App>, Form(order): Form<Transfer>) -> Result<&'static str, Error> {
    order.validate()?;
    transfer::transfer(app, order).await?;
    Ok("Paid.\n")
}

#[derive(Deserialize)]
struct Deposit {
    amount: u32,
}

/// One statement needs no lock. It is safe beside a transfer, which also only adds to a balance.
async fn deposit(
    State(app): State<App>,
    Path(account): Path<i64>,
    Form(Deposit { amount }): Form<Deposit>,
) -> Result<&'static str, Error> {
    let add = sqlx::query("UPDATE accounts SET balance = balance + $2 WHERE id = $1");
    match add.bind(account).bind(i64::from(amount)).execute(&app.pool).await?.rows_affected() {
        0 => Err(Error::NoSuchAccount),
        _ => Ok("Deposited.\n"),
    }
}

async fn balances(State(app): State<App>) -> Result<Json<BTreeMap<i64, i64>>, Error> {
    let rows = sqlx::query_as("SELECT id, balance FROM accounts").fetch_all(&app.pool).await?;
    Ok(Json(rows.into_iter().collect()))
}

/// A real service has these two in its migrations.
async fn migrate(url: &str) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    let mut tx = connection.begin().await?;
    // This one also keeps out a replica that starts at the same moment, until the commit.
    sqlx::raw_sql(postgres::SCHEMA).execute(&mut *tx).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *tx).await?;
    tx.commit().await
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let url = lock_examples::setting("DATABASE_URL")?.context(
            "set DATABASE_URL to a PostgreSQL database, as in postgres://localhost/wallet",
        )?;
        let risk = RiskService::from_settings()?;
        migrate(&url).await.map_err(|error| anyhow!("cannot use DATABASE_URL: {error}"))?;
        let app = App { locks: locks.clone(), pool: PgPool::connect_lazy(&url)?, risk };
        let routes = Router::new()
            .route("/transfers", post(pay))
            .route("/accounts", get(balances))
            .route("/accounts/{account}/deposits", post(deposit))
            .layer(from_fn(|request, next: Next| finishing(next.run(request))))
            .with_state(app);

        let stop = lock_examples::stop_signal();
        let (listener, url) = lock_examples::listen()?;
        println!(
            "Try: curl {url}/transfers -d 'id=t1&from=1&to=2&amount=300'; curl {url}/accounts"
        );
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(axum::serve(listener, routes).with_graceful_shutdown(stop).await?)
    })
    .await
}
