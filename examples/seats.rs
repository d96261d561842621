//! `cargo run --example seats`
//!
//! A seat is reserved in one request and paid for in another, on any replica. In between, the
//! buyer has the reservation, and no process holds anything.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Form, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use lock_examples::{Database, WebError};
use lock_runtime::{LockError, LockService, LockType, MutexElement, Reservation};
use serde::Deserialize;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS sales (seat TEXT NOT NULL);";
const SEAT: LockType = LockType::new("SEAT");
const TIME_TO_PAY: Duration = Duration::from_secs(600);

type Shop = State<(LockService, Database)>;
type Answer = Result<Response, WebError>;

#[derive(Deserialize)]
struct Basket {
    reservation: Reservation,
}

async fn reserve(State((locks, database)): Shop, Path(seat): Path<u16>) -> Answer {
    let guard =
        locks.lock(&MutexElement::new(SEAT, seat).desc("in a basket"), Duration::ZERO).await?;
    let sql = "SELECT EXISTS (SELECT 1 FROM sales WHERE seat = ?)";
    if database
        .spawn(move |db| Ok(db.query_one(sql, [seat.to_string()], |row| row.get(0))?))
        .await?
    {
        guard.unlock().await?;
        return Ok((StatusCode::GONE, "Sold.\n").into_response());
    }
    Ok(guard.detach(TIME_TO_PAY).await?.to_string().into_response())
}

async fn extend(State((locks, _)): Shop, Form(basket): Form<Basket>) -> Answer {
    locks
        .extend(&basket.reservation, TIME_TO_PAY)
        .await
        .map_or_else(refuse, |()| say("Extended.\n"))
}

async fn cancel(State((locks, _)): Shop, Form(basket): Form<Basket>) -> Answer {
    locks.release(&basket.reservation).await.map_or_else(refuse, |()| say("Cancelled.\n"))
}

async fn pay(State((locks, database)): Shop, Form(basket): Form<Basket>) -> Answer {
    let guard = match locks.resume(&basket.reservation).await {
        Ok(guard) => guard,
        Err(error) => return refuse(error),
    };
    // The lock says which seat it is. A field of the form could name someone else's.
    let seat: String = guard.fences().map(|(seat, _)| seat).collect();
    let sell = move |db: &mut rusqlite::Connection| {
        Ok(db.execute("INSERT INTO sales VALUES (?)", [seat])?)
    };
    if let Err(error) = database.spawn_holding(guard.keep(), sell).await {
        // The buyer keeps the seat, and can try again.
        drop(guard.detach(TIME_TO_PAY).await?);
        return Err(error.into());
    }
    // It is sold, even if the lease did not last.
    drop(guard.unlock().await);
    say("Paid.\n")
}

fn say(text: &'static str) -> Answer {
    Ok(text.into_response())
}

fn refuse(error: LockError) -> Answer {
    match error {
        LockError::Lost { .. } => {
            Ok((StatusCode::GONE, "Your reservation has ended.\n").into_response())
        }
        other => Err(other.into()),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("seats.db", SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Reserve a seat, then /extend, /cancel or /pay:");
        println!("  reservation=$(curl -s -X POST {url}/seats/17)");
        println!("  curl -d reservation=$reservation {url}/pay");

        let app = Router::new()
            .route("/seats/{seat}", post(reserve))
            .route("/extend", post(extend))
            .route("/cancel", post(cancel))
            .route("/pay", post(pay))
            .with_state((locks.clone(), database));
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
