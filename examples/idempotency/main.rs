//! `cargo run --example idempotency`
//!
//! An axum service whose handlers know nothing of locks. `middleware.rs` runs each request once, and
//! gives its retries the same response.

mod middleware;

use std::process::ExitCode;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use lock_examples::{Database, WebError};
use lock_runtime::finishing;

use middleware::{Caller, KEY_HEADER, idempotent};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS notes (
        id INTEGER PRIMARY KEY, author TEXT NOT NULL, request BLOB, text BLOB NOT NULL,
        runs INTEGER NOT NULL DEFAULT 1, UNIQUE (author, request)
    );
";
/// Stands for a call to another system, after the write.
const MAIL_TIME: Duration = Duration::from_millis(500);

/// Stores any bytes, and answers with them.
async fn add_note(
    State(database): State<Database>,
    Extension(Caller(author)): Extension<Caller>,
    headers: HeaderMap,
    text: Bytes,
) -> Result<Response, WebError> {
    // After a crash this runs again, and the unique columns give it the first row.
    let sql = "INSERT INTO notes (author, request, text) VALUES (?, ?, ?)
               ON CONFLICT DO UPDATE SET runs = runs + 1 RETURNING id, text";
    let insert = database.spawn(move |db| {
        let request = headers.get(KEY_HEADER).map(|key| key.as_bytes());
        Ok(db.query_one(sql, (author, request, &text[..]), |row| row.try_into())?)
    });
    let (id, text): (i64, Vec<u8>) = insert.await?;
    tokio::time::sleep(MAIL_TIME).await;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/notes/{id}"))], text).into_response())
}

/// Stands for a real sign-in: it believes the header `user`.
async fn sign_in(mut request: Request, next: Next) -> Result<Response, StatusCode> {
    let user = request.headers().get("user").and_then(|user| user.to_str().ok());
    let caller = Caller(user.ok_or(StatusCode::UNAUTHORIZED)?.into());
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("idempotency.db", SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Hang up, retry, and then reuse the key for another note:");
        for rest in ["-d hello -m 0.2", "-d hello", "-d other"] {
            println!("  curl -i -H 'user: 7' -H '{KEY_HEADER}: n1' {url}/notes {rest}");
        }

        // The last layer is the first to see a request.
        let app = Router::new()
            .route("/notes", post(add_note))
            .route_layer(from_fn_with_state(locks.clone(), idempotent))
            .route_layer(from_fn(sign_in))
            .layer(from_fn(|request, next: Next| finishing(next.run(request))))
            .with_state(database);
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
