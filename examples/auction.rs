//! `cargo run --example auction`
//!
//! An axum service that applies bids in order of arrival. The database checks each holder's
//! fencing token, so one that was paused past its lease cannot overwrite its successor.

use std::process::ExitCode;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Form, Json, Router};
use lock_examples::Database;
use lock_runtime::{LockError, business_lock, finishing};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS lots (
        id INTEGER PRIMARY KEY, price INTEGER NOT NULL DEFAULT 0, fence INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS bids (
        lot INTEGER NOT NULL, bidder INTEGER NOT NULL, amount INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO lots (id) VALUES (1), (2), (3);
";

#[derive(Deserialize, Serialize)]
struct Bid {
    bidder: u32,
    amount: u32,
}

enum Verdict {
    Leading,
    TooLow { price: u32 },
    UnknownLot,
    Fenced,
}

/// The fence makes it safe to finish after a loss, and so the bidder learns what really happened.
#[business_lock(type = "LOT", key = lot, timeout = "30s", on_lost = "finish", guard = lease)]
async fn place_bid(
    State(database): State<Database>,
    Path(lot): Path<u32>,
    Form(bid): Form<Bid>,
) -> Result<Response, LockError> {
    let fence = lease.fence();
    let verdict = database.spawn(move |db| apply(db, lot, &bid, fence));
    Ok(verdict.await.map_err(internal).into_response())
}

fn apply(db: &mut Connection, lot: u32, bid: &Bid, fence: i64) -> Result<Verdict> {
    // Raising the fence before the read means that no earlier holder can write after it.
    db.execute("UPDATE lots SET fence = max(fence, ?) WHERE id = ?", params![fence, lot])?;
    let price = db.query_one("SELECT price FROM lots WHERE id = ?", [lot], |row| row.get(0));
    let Some(price) = price.optional()? else { return Ok(Verdict::UnknownLot) };
    if bid.amount <= price {
        // A bidder who missed the answer sends the leading bid again.
        let mut own =
            db.prepare("SELECT 1 FROM bids WHERE lot = ? AND bidder = ? AND amount = ?")?;
        if bid.amount == price && own.exists([lot, bid.bidder, price])? {
            return Ok(Verdict::Leading);
        }
        return Ok(Verdict::TooLow { price });
    }

    let transaction = db.transaction()?;
    let sql = "UPDATE lots SET price = ? WHERE id = ? AND fence = ?";
    if transaction.execute(sql, params![bid.amount, lot, fence])? == 0 {
        return Ok(Verdict::Fenced);
    }
    transaction.execute("INSERT INTO bids VALUES (?, ?, ?)", [lot, bid.bidder, bid.amount])?;
    transaction.commit()?;
    Ok(Verdict::Leading)
}

impl IntoResponse for Verdict {
    fn into_response(self) -> Response {
        let (status, message) = match self {
            Self::Leading => (StatusCode::OK, "Yours is the highest bid.\n".into()),
            Self::TooLow { price } => {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("Bid more than {price}.\n"))
            }
            Self::UnknownLot => (StatusCode::NOT_FOUND, "There is no such lot.\n".into()),
            Self::Fenced => (StatusCode::CONFLICT, "A later bid overtook yours. Retry.\n".into()),
        };
        (status, message).into_response()
    }
}

async fn accepted_bids(State(database): State<Database>, Path(lot): Path<u32>) -> Response {
    let response = database.spawn(move |db| {
        if !db.prepare("SELECT 1 FROM lots WHERE id = ?")?.exists([lot])? {
            return Ok(Verdict::UnknownLot.into_response());
        }
        let bids = db
            .prepare("SELECT bidder, amount FROM bids WHERE lot = ? ORDER BY rowid")?
            .query_map([lot], |row| Ok(Bid { bidder: row.get(0)?, amount: row.get(1)? }))?
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Json(bids).into_response())
    });
    response.await.map_err(internal).into_response()
}

fn internal(error: anyhow::Error) -> (StatusCode, &'static str) {
    eprintln!("a request failed: {error:#}");
    (StatusCode::INTERNAL_SERVER_ERROR, "The database failed.\n")
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |_| {
        let database = Database::open("auction.db", SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Bid on lot 1, 2 or 3, and list the bids that were accepted:");
        println!("  curl -d bidder=7 -d amount=100 {url}/lots/1/bids");
        println!("  curl {url}/lots/1/bids");

        let app = Router::new()
            .route("/lots/{lot}/bids", get(accepted_bids).post(place_bid))
            .layer(from_fn(|request, next: Next| finishing(next.run(request))))
            .with_state(database);
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
