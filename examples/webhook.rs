//! `cargo run --example webhook`
//!
//! A payment provider delivers each event at least once, and hangs up on a slow answer. Every
//! delivery of an event gets the same receipt, and the account is credited once.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Form, State};
use axum::routing::post;
use axum::{Json, Router};
use lock_examples::{Database, WebError};
use lock_runtime::business_lock;
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS credits (
        id INTEGER PRIMARY KEY, event TEXT NOT NULL, cents INTEGER NOT NULL
    );
";
/// Stands for a call to another system, after the credit.
const MAIL_TIME: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Event {
    id: String,
    cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    number: i64,
    cents: u32,
}

/// Without `on_cancel`, a hang-up during the mail would leave a credit that nobody remembers.
#[business_lock(type = "WEBHOOK", key = event.id, timeout = 10, remember = "24h", on_cancel = "finish")]
async fn credit(database: Database, event: Event) -> Result<Receipt> {
    let cents = event.cents;
    let insert = database.spawn(move |db| {
        db.execute("INSERT INTO credits (event, cents) VALUES (?, ?)", (event.id, cents))?;
        Ok(db.last_insert_rowid())
    });
    let number = insert.await?;
    tokio::time::sleep(MAIL_TIME).await;
    Ok(Receipt { number, cents })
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

        let app = Router::new().route("/events", post(deliver)).with_state(database);
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
