//! `cargo run --example flash_sale`
//!
//! An actix-web shop with 100 items for 1,000 buyers. With `LOCK=off` it sells more than it has.

use std::process::ExitCode;
use std::time::Duration;

use actix_web::error::ErrorInternalServerError;
use actix_web::web::{self, Data, Json, Path};
use actix_web::{App, HttpResponse, HttpServer, Responder};
use anyhow::{Result, bail};
use lock_examples::Database;
use lock_runtime::business_lock;
use rusqlite::Connection;
use serde_json::json;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS items (
        id INTEGER PRIMARY KEY, stock INTEGER NOT NULL, fence INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS orders (buyer INTEGER PRIMARY KEY);
    INSERT OR IGNORE INTO items (id, stock) VALUES (1, 100);
";
const ITEM: i64 = 1;
/// Stands for what a shop does between checking the stock and taking an item.
const PAYMENT_TIME: Duration = Duration::from_millis(5);

enum Purchase {
    Bought,
    SoldOut,
    /// A later holder has read the stock, while this one was paused past its lease.
    Overtaken,
}

/// Buyers who read the same stock all take the same item.
fn sell(db: &mut Connection, buyer: u32, fence: i64) -> Result<Purchase> {
    let sql = "UPDATE items SET fence = max(fence, ?) WHERE id = ? RETURNING stock";
    let stock: i64 = db.query_one(sql, [fence, ITEM], |row| row.get(0))?;
    if db.prepare("SELECT 1 FROM orders WHERE buyer = ?")?.exists([buyer])? {
        return Ok(Purchase::Bought); // a retry
    }
    if stock == 0 {
        return Ok(Purchase::SoldOut);
    }
    std::thread::sleep(PAYMENT_TIME);
    let transaction = db.transaction()?;
    let sql = "UPDATE items SET stock = ? WHERE id = ? AND fence = ?";
    if transaction.execute(sql, [stock - 1, ITEM, fence])? == 0 {
        return Ok(Purchase::Overtaken);
    }
    transaction.execute("INSERT INTO orders VALUES (?)", [buyer])?;
    transaction.commit()?;
    Ok(Purchase::Bought)
}

/// A buyer who finds 100 already in line at this process gets 409 at once.
#[business_lock(
    type = "ITEM",
    key = ITEM,
    timeout = "30s",
    max_waiters = 100,
    guard = lease,
    on_lost = "finish"
)]
async fn buy(database: Data<Database>, buyer: Path<u32>) -> actix_web::Result<HttpResponse> {
    let fence = lease.fence();
    answer(database.spawn_holding(lease.keep(), move |db| sell(db, *buyer, fence)).await)
}

async fn buy_unlocked(
    database: Data<Database>,
    buyer: Path<u32>,
) -> actix_web::Result<HttpResponse> {
    // The fence is that of the last holder, or 0, so it refuses nobody.
    let unlocked = move |db: &mut Connection| {
        let fence = db.query_one("SELECT fence FROM items", [], |row| row.get(0))?;
        sell(db, *buyer, fence)
    };
    answer(database.spawn(unlocked).await)
}

fn answer(purchase: Result<Purchase>) -> actix_web::Result<HttpResponse> {
    Ok(match purchase.map_err(internal)? {
        Purchase::Bought => HttpResponse::Ok().body("Bought.\n"),
        Purchase::SoldOut => HttpResponse::Gone().body("Sold out.\n"),
        Purchase::Overtaken => HttpResponse::Conflict().body("Try again.\n"),
    })
}

#[business_lock(type = "ITEM", key = ITEM, timeout = "30s", guard = lease)]
async fn restart_sale(database: Data<Database>) -> actix_web::Result<&'static str> {
    let restarted = database.spawn_holding(lease.keep(), |db| {
        let transaction = db.transaction()?;
        transaction.execute_batch("DELETE FROM orders; UPDATE items SET stock = 100")?;
        Ok(transaction.commit()?)
    });
    restarted.await.map_err(internal)?;
    Ok("100 in stock.\n")
}

async fn totals(database: Data<Database>) -> actix_web::Result<impl Responder> {
    let totals = database.spawn(|db| {
        let sql = "SELECT stock, (SELECT count(*) FROM orders) FROM items WHERE id = ?";
        let (stock, sold): (i64, i64) = db.query_one(sql, [ITEM], |row| row.try_into())?;
        Ok(json!({ "stock": stock, "sold": sold }))
    });
    totals.await.map(Json).map_err(internal)
}

fn internal(error: anyhow::Error) -> actix_web::Error {
    eprintln!("a request failed: {error:#}");
    ErrorInternalServerError("The database failed.\n")
}

#[actix_web::main]
async fn main() -> ExitCode {
    lock_examples::run(async |_| {
        let buy_route = match lock_examples::setting("LOCK")?.as_deref() {
            None | Some("on") => || web::post().to(buy),
            Some("off") => {
                println!("LOCK=off: buyers take no lock, so expect more than 100 sold.");
                || web::post().to(buy_unlocked)
            }
            Some(other) => bail!("LOCK must be on or off, not {other:?}"),
        };
        let database = Data::new(Database::open("flash_sale.db", SCHEMA)?);
        let (listener, url) = lock_examples::listen()?;
        println!("Start the sale, send 1,000 buyers, and see how many were sold:");
        println!("  curl -X POST {url}/restart");
        println!("  curl --no-progress-meter -Z -X POST '{url}/buy/[1-1000]' | sort | uniq -c");
        println!("  curl {url}");

        let app = move || {
            App::new()
                .app_data(database.clone())
                .route("/", web::get().to(totals))
                .route("/buy/{buyer}", buy_route())
                .route("/restart", web::post().to(restart_sale))
        };
        HttpServer::new(app)
            .shutdown_signal(lock_examples::stop_signal())
            .shutdown_timeout(60) // longer than a buyer can wait
            .listen(listener)?
            .run()
            .await?;
        Ok(())
    })
    .await
}
