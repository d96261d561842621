//! `cargo run --example seats`
//!
//! Seats are reserved in one request and paid for in another, on any replica. In between, the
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
use lock_runtime::{Lease, LockError, LockService, LockType, MutexElement, Reservation};
use rusqlite::Connection;
use serde::Deserialize;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS sales (seat TEXT PRIMARY KEY);";
const SEAT: LockType = LockType::new("SEAT");
const TIME_TO_PAY: Duration = Duration::from_secs(600);
/// Stands for a call to a payment gateway.
const CHARGE_TIME: Duration = Duration::from_millis(200);

type Shop = State<(LockService, Database)>;
type Answer = Result<Response, WebError>;

#[derive(Deserialize)]
struct Basket {
    reservation: Reservation,
}

#[derive(Deserialize)]
struct Payment {
    reservation: Reservation,
    card: Option<String>,
}

enum Unpaid {
    Declined,
    Lock(LockError),
    Database(anyhow::Error),
}

impl From<LockError> for Unpaid {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

async fn reserve(State((locks, database)): Shop, Path(seats): Path<String>) -> Answer {
    // As numbers, so that 17 and 017 are one key.
    let Ok(seats) = seats.split(',').map(str::parse).collect::<Result<Vec<u16>, _>>() else {
        return Ok((StatusCode::BAD_REQUEST, "Give seat numbers, such as 17,18.\n").into_response());
    };
    let mutex = MutexElement::many(SEAT, &seats).desc("in a basket");
    let guard = locks.lock(&mutex, Duration::ZERO).await?;
    if database.spawn(move |db| any_sold(db, &seats)).await? {
        guard.unlock().await?;
        return Ok((StatusCode::GONE, "Sold.\n").into_response());
    }
    Ok(guard.detach(TIME_TO_PAY).await?.to_string().into_response())
}

fn any_sold(db: &Connection, seats: &[u16]) -> Result<bool> {
    let mut sale = db.prepare("SELECT 1 FROM sales WHERE seat = ?")?;
    seats.iter().try_fold(false, |any, seat| Ok(any || sale.exists([seat.to_string()])?))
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

/// The sale is made even if the buyer hangs up. After an `Err` the buyer keeps the seats.
async fn pay(State((locks, database)): Shop, Form(payment): Form<Payment>) -> Answer {
    let Payment { reservation, card } = payment;
    let sale = |lease| async move {
        println!("Charging a card.");
        tokio::time::sleep(CHARGE_TIME).await;
        if card.as_deref() == Some("declined") {
            return Err(Unpaid::Declined);
        }
        database.spawn(move |db| sell(db, &lease)).await.map_err(Unpaid::Database)
    };
    match locks.redeem(&SEAT, &reservation, sale).await {
        Ok(()) => say("Paid.\n"),
        Err(Unpaid::Declined) => {
            Ok((StatusCode::PAYMENT_REQUIRED, "Declined. Try another card.\n").into_response())
        }
        Err(Unpaid::Lock(error)) => refuse(error),
        Err(Unpaid::Database(error)) => Err(error.into()),
    }
}

/// The primary key refuses a second buyer, who can exist only if Redis has lost its data.
fn sell(db: &mut Connection, lease: &Lease) -> Result<()> {
    let transaction = db.transaction()?;
    // The lease says which seats they are. A field of the form could name someone else's.
    for (seat, _) in lease.fences() {
        transaction.execute("INSERT INTO sales VALUES (?)", [seat])?;
    }
    Ok(transaction.commit()?)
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
        println!("Reserve seats, then /extend, /cancel or /pay:");
        println!("  reservation=$(curl -s -X POST {url}/seats/17,18)");
        println!("  curl -d reservation=$reservation -d card=declined {url}/pay");
        println!("  curl -d reservation=$reservation {url}/pay");

        let app = Router::new()
            .route("/seats/{seats}", post(reserve))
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
