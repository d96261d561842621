//! `cargo run --example webhook`
//!
//! A payment provider delivers each event at least once, and hangs up on a slow answer. Every
//! delivery of an event gets the same receipt, and the account is credited once. An id that comes
//! again with another amount gets 422.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Form, State};
use axum::middleware::{Next, from_fn};
use axum::routing::post;
use axum::{Json, Router};
use lock_examples::{Database, WebError};
use lock_runtime::{business_lock, finishing};
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS credits (
        id INTEGER PRIMARY KEY, event TEXT NOT NULL UNIQUE, cents INTEGER NOT NULL
    );
";
/// Stands for a call to another system, after the credit.
const MAIL_TIME: Duration = Duration::from_millis(500);

#[derive(Deserialize, Serialize)]
struct Event {
    id: String,
    cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    number: i64,
    cents: u32,
    replayed: bool,
}

/// Once it has started, neither a hang-up nor a lost lease stops it before the mail.
#[business_lock(
    type = "WEBHOOK",
    key = event.id,
    timeout = 10,
    remember = "24h",
    fingerprint = event,
    on_replay = |receipt| Receipt { replayed: true, ..receipt }
)]
async fn credit(database: Database, event: Event) -> Result<Receipt> {
    // The body runs again if its answer was lost, as in a crash. The unique column covers that.
    let insert = database.spawn(move |db| {
        let sql = "INSERT OR IGNORE INTO credits (event, cents) VALUES (?, ?)";
        let replayed = db.execute(sql, (&event.id, event.cents))? == 0;
        let sql = "SELECT id, cents FROM credits WHERE event = ?";
        let (number, cents) = db.query_one(sql, [&event.id], |row| row.try_into())?;
        Ok(Receipt { number, cents, replayed })
    });
    let receipt = insert.await?;
    tokio::time::sleep(MAIL_TIME).await;
    Ok(receipt)
}

async fn deliver(
    State(database): State<Database>,
    Form(event): Form<Event>,
) -> Result<Json<Receipt>, WebError> {
    Ok(Json(credit(database, event).await?))
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |_| {
        let database = Database::open("webhook.db", SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Hang up on one delivery, then send 30 more:");
        println!("  curl -m 0.2 -d id=evt_1 -d cents=500 {url}/events");
        println!(
            "  curl --no-progress-meter -Z -w '\\n' -d id=evt_1 -d cents=500 '{url}/events?[1-30]'"
        );

        let app = Router::new()
            .route("/events", post(deliver))
            .layer(from_fn(|request, next: Next| finishing(next.run(request))))
            .with_state(database);
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
