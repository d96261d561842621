//! `cargo run --example seats`
//!
//! Seats are reserved in one request and paid for in another, on any replica. In between, the
//! buyer has the reservation, and no process holds anything. A retry gets the first answer.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Form, Path, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use lock_examples::{Database, WebError};
use lock_runtime::{
    Lease, LockError, LockService, LockType, MutexElement, Reservation, business_lock, finishing,
};
use rusqlite::Connection;
use serde::Deserialize;

const SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS sales (seat TEXT PRIMARY KEY, reservation TEXT NOT NULL);";
const SEAT: LockType = LockType::new("SEAT");
const TIME_TO_PAY: Duration = Duration::from_secs(600);
/// Stands for a call to a payment gateway.
const CHARGE_TIME: Duration = Duration::from_millis(200);

type Shop = State<(LockService, Database)>;
type Answer = Result<&'static str, Refusal>;

#[derive(Deserialize)]
struct Request {
    /// The client makes it up, and keeps it for retries. Whoever knows it can get the reservation,
    /// so a shop with a sign-in adds the buyer to the key.
    id: String,
}

#[derive(Deserialize)]
struct Basket {
    reservation: Reservation,
}

#[derive(Deserialize)]
struct Payment {
    reservation: Reservation,
    card: Option<String>,
}

enum Refusal {
    BadSeats,
    Sold,
    Declined,
    /// A reservation that has ended is among these, and gives 410.
    Other(WebError),
}

impl From<LockError> for Refusal {
    fn from(error: LockError) -> Self {
        Self::Other(error.into())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::BadSeats => (StatusCode::BAD_REQUEST, "Give seat numbers, such as 17,18.\n"),
            Self::Sold => (StatusCode::GONE, "Sold.\n"),
            Self::Declined => (StatusCode::PAYMENT_REQUIRED, "Declined. Try another card.\n"),
            Self::Other(error) => return error.into_response(),
        }
        .into_response()
    }
}

#[business_lock(type = "BASKET", key = request.id, timeout = 10, remember = TIME_TO_PAY, fingerprint = seats)]
async fn reserve(
    State((locks, database)): Shop,
    Path(seats): Path<String>,
    Form(request): Form<Request>,
) -> Result<String, Refusal> {
    // As numbers, so that 17 and 017 are one key.
    let seats: Result<Vec<u16>, _> = seats.split(',').map(str::parse).collect();
    let seats = seats.map_err(|_| Refusal::BadSeats)?;
    let mutex = MutexElement::many(SEAT, &seats).desc("in a basket");
    let guard = locks.lock(&mutex, Duration::ZERO).await?;
    if database.spawn(move |db| any_sold(db, &seats)).await? {
        guard.unlock().await?;
        return Err(Refusal::Sold);
    }
    Ok(guard.detach(TIME_TO_PAY).await?.to_string())
}

fn any_sold(db: &Connection, seats: &[u16]) -> Result<bool> {
    let mut sale = db.prepare("SELECT 1 FROM sales WHERE seat = ?")?;
    seats.iter().try_fold(false, |any, seat| Ok(any || sale.exists([seat.to_string()])?))
}

async fn extend(State((locks, _)): Shop, Form(basket): Form<Basket>) -> Answer {
    locks.extend(&basket.reservation, TIME_TO_PAY).await?;
    Ok("Extended.\n")
}

async fn cancel(State((locks, _)): Shop, Form(basket): Form<Basket>) -> Answer {
    locks.release(&basket.reservation).await?;
    Ok("Cancelled.\n")
}

/// A retry waits here for the first try. After an `Err` the buyer keeps the seats.
#[business_lock(type = "CHECK_OUT", key = digest(&payment.reservation), timeout = 10, on_lost = "finish")]
async fn pay(State((locks, database)): Shop, Form(payment): Form<Payment>) -> Answer {
    let Payment { reservation, card } = payment;
    let (books, basket) = (database.clone(), reservation.to_string());
    let sale = |lease| async move {
        println!("Charging a card.");
        tokio::time::sleep(CHARGE_TIME).await;
        if card.as_deref() == Some("declined") {
            return Err(Refusal::Declined);
        }
        Ok(books.spawn(move |db| sell(db, &lease, &basket)).await?)
    };
    if let Err(refusal) = locks.redeem(&SEAT, &reservation, sale).await {
        // A sale ends its reservation, so only its row can tell a retry that it succeeded.
        let sql = "SELECT 1 FROM sales WHERE reservation = ?";
        let is_paid =
            database.spawn(move |db| Ok(db.prepare(sql)?.exists([reservation.to_string()])?));
        if !is_paid.await? {
            return Err(refusal);
        }
    }
    Ok("Paid.\n")
}

/// A reservation's text is a password, and a key shows in logs.
fn digest(reservation: &Reservation) -> impl Display + use<> {
    sha1_smol::Sha1::from(reservation.to_string()).digest()
}

/// The primary key refuses a second buyer, who can exist only if Redis has lost its data.
fn sell(db: &mut Connection, lease: &Lease, reservation: &str) -> Result<()> {
    let transaction = db.transaction()?;
    // The lease says which seats they are. A field of the form could name someone else's.
    for (seat, _) in lease.fences() {
        transaction.execute("INSERT INTO sales VALUES (?, ?)", [seat, reservation])?;
    }
    Ok(transaction.commit()?)
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("seats.db", SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Reserve seats, then /extend, /cancel or /pay:");
        println!("  reservation=$(curl -s -d id=$RANDOM$RANDOM {url}/seats/17,18)");
        println!("  curl -d reservation=$reservation -d card=declined {url}/pay");
        println!("  curl -d reservation=$reservation {url}/pay");

        let app = Router::new()
            .route("/seats/{seats}", post(reserve))
            .route("/extend", post(extend))
            .route("/cancel", post(cancel))
            .route("/pay", post(pay))
            .layer(from_fn(|request, next: Next| finishing(next.run(request))))
            .with_state((locks.clone(), database));
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
