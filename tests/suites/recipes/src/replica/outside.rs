//! The systems that the recipes call. Each writes what it is asked to do in the journal.

use std::fmt;
use std::sync::Mutex;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use lock_recipes::{ENDLESS_TENANT, Journal};
use lock_runtime::{Lease, LockError, Reservation};
use tokio::sync::RwLock;
use tokio::task::JoinError;

use crate::{settings, stops};

#[derive(Debug)]
pub enum AppError {
    Lock(LockError),
    SoldOut,
    SameAccount,
    Fenced,
    Failed,
}

type Result<T> = std::result::Result<T, AppError>;

impl From<LockError> for AppError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

impl From<JoinError> for AppError {
    fn from(_: JoinError) -> Self {
        Self::Failed
    }
}

impl fmt::Display for AppError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for AppError {}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::Lock(error) => error.into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

static FAILING: Mutex<Option<String>> = Mutex::new(None);
static IN_FLIGHT: RwLock<()> = RwLock::const_new(());

pub fn fail_once(effect: &str) {
    *FAILING.lock().unwrap() = Some(effect.into());
}

/// Waits until every request that was sent has arrived.
pub async fn settle() {
    drop(IN_FLIGHT.write().await);
}

/// A request that was sent arrives even if its caller is dropped, as on a network.
async fn request<T: Send + 'static>(
    name: &'static str,
    serve: impl FnOnce(&mut Journal) -> Result<T> + Send + 'static,
) -> Result<T> {
    let _outside = stops::Outside::begin(name);
    let in_flight = IN_FLIGHT.read().await;
    tokio::spawn(async move {
        stops::pass(format!("before {name}")).await;
        let fails = FAILING.lock().unwrap().take_if(|effect| effect == name).is_some();
        let answer = match fails {
            true => Err(AppError::Failed),
            false => serve(&mut Journal::open(settings().journal.as_ref())),
        };
        stops::pass(format!("after {name}")).await;
        drop(in_flight);
        answer
    })
    .await?
}

fn add(journal: &mut Journal, name: &str, detail: impl fmt::Display) {
    journal.add(&settings().name, name, &detail.to_string());
}

fn has(journal: &Journal, name: &str, detail: impl fmt::Display) -> bool {
    journal.distinct(name).contains(&*detail.to_string())
}

async fn plain(name: &'static str, detail: impl fmt::Display) -> Result<()> {
    let detail = detail.to_string();
    request(name, move |journal| {
        add(journal, name, detail);
        Ok(())
    })
    .await
}

/// Refuses a lease once a later one has been seen for any of its keys. Without one, refuses nothing.
async fn fenced<'a, T: Send + 'static>(
    name: &'static str,
    lease: impl Into<Option<&'a Lease>>,
    serve: impl FnOnce(&mut Journal) -> T + Send + 'static,
) -> Result<T> {
    let lease = lease.into().cloned();
    request(name, move |journal| {
        let fences = || lease.iter().flat_map(|lease| lease.fences());
        if fences().any(|(key, token)| journal.latest("fence", key) > Some(token)) {
            add(journal, "refused", name);
            return Err(AppError::Fenced);
        }
        fences().for_each(|(key, token)| add(journal, "fence", format!("{key}={token}")));
        Ok(serve(journal))
    })
    .await
}

pub mod db {
    use super::*;

    pub async fn insert_order(form_id: u64) -> Result<()> {
        plain("order", form_id).await
    }

    pub async fn record_payment(charge: &str) -> Result<()> {
        plain("record", charge).await
    }

    pub async fn stock(sku: &str, lease: impl Into<Option<&Lease>>) -> Result<i64> {
        let sku = sku.to_owned();
        fenced("read", lease, move |journal| journal.latest("stock", &sku).unwrap_or(1)).await
    }

    pub async fn has_order(id: u64) -> Result<bool> {
        request("look-up", move |journal| Ok(has(journal, "sale", id))).await
    }

    pub async fn commit_sale(
        order_id: u64,
        sku: &str,
        left: i64,
        lease: impl Into<Option<&Lease>>,
    ) -> Result<()> {
        let stock = format!("{sku}={left}");
        fenced("sale", lease, move |journal| {
            add(journal, "sale", order_id);
            add(journal, "stock", stock);
        })
        .await
    }

    pub async fn balances(accounts: [u64; 2], lease: &Lease) -> Result<[i64; 2]> {
        fenced("read", lease, move |journal| {
            accounts.map(|account| journal.latest("balance", &account.to_string()).unwrap_or(0))
        })
        .await
    }

    pub async fn commit_transfer(id: u64, balances: [(u64, i64); 2], lease: &Lease) -> Result<()> {
        fenced("transfer", lease, move |journal| {
            if has(journal, "transfer", id) {
                return;
            }
            add(journal, "transfer", id);
            for (account, cents) in balances {
                add(journal, "balance", format!("{account}={cents}"));
            }
        })
        .await
    }

    pub async fn add_up_sales(region: &str) -> Result<u64> {
        let region = region.to_owned();
        request("fill", move |journal| {
            add(journal, "fill", &region);
            Ok(journal.values("insert", &region).map(|cents| cents.parse::<u64>().unwrap()).sum())
        })
        .await
    }

    pub async fn insert_sale(id: u64, region: &str, cents: u64) -> Result<()> {
        let row = format!("{region}={cents}");
        request("insert", move |journal| {
            if !has(journal, "id", id) {
                add(journal, "id", id);
                add(journal, "insert", row);
            }
            Ok(())
        })
        .await
    }

    pub fn rows(tenant: u64) -> impl Stream<Item = Result<String>> + Send + 'static {
        match tenant {
            ENDLESS_TENANT => stream::repeat_with(|| Ok("x".repeat(1 << 16))).boxed(),
            _ => stream::iter([("first row", "a,"), ("last row", "z")])
                .then(|(name, row)| request(name, move |_| Ok(row.to_owned())))
                .boxed(),
        }
    }

    pub async fn any_sold(seats: &[String]) -> Result<bool> {
        let seats = seats.to_vec();
        request("read", move |journal| {
            Ok(seats.iter().any(|seat| journal.values("seat", seat).next().is_some()))
        })
        .await
    }

    pub async fn sell(seats: &[String], charge: &str, basket: &Reservation) -> Result<bool> {
        let (seats, charge, basket) = (seats.to_vec(), charge.to_owned(), basket.clone());
        request("sale", move |journal| {
            let buyer = seats.iter().find_map(|seat| journal.values("seat", seat).next());
            if let Some(buyer) = buyer {
                return Ok(buyer == charge);
            }
            add(journal, "sale", &charge);
            add(journal, "basket", format!("{basket}={charge}"));
            seats.iter().for_each(|seat| add(journal, "seat", format!("{seat}={charge}")));
            Ok(true)
        })
        .await
    }

    pub async fn charge_for(basket: &Reservation) -> Result<Option<String>> {
        let basket = basket.to_string();
        request("look-up", move |journal| {
            Ok(journal.values("basket", &basket).next().map(String::from))
        })
        .await
    }
}

pub mod gateway {
    use super::*;

    /// Every request is in the journal. The card is charged once for each distinct key.
    pub async fn charge(key: &str, _cents: u64) -> Result<String> {
        plain("charge", key).await.map(|()| key.to_owned())
    }

    pub async fn refund(charge: &str) -> Result<()> {
        plain("refund", charge).await
    }
}

pub mod mail {
    use super::*;

    pub async fn confirm(form_id: u64) -> Result<()> {
        plain("confirm", form_id).await
    }

    pub async fn digest(hour: u64) -> Result<()> {
        plain("digest", hour).await
    }
}

pub mod broker {
    use super::*;

    pub async fn relay_a_batch(lease: &Lease) -> Result<()> {
        fenced("relay", lease, |journal| add(journal, "relay", "")).await
    }

    pub async fn consume_a_batch(partition: u32, lease: Lease) -> Result<()> {
        // The pause between two rounds comes after the last, which so needs stops of its own.
        let name = if partition == 31 { "last batch" } else { "batch" };
        fenced(name, &lease, move |journal| add(journal, "batch", partition)).await
    }
}
