//! `cargo run --example password_reset`
//!
//! An axum service that resets an employee's password, one reset at a time. Another that arrives
//! meanwhile is refused with 409. There is no sign-in: anyone who can reach it can reset anyone.

mod employee;
mod error;

use std::process::ExitCode;
use std::time::SystemTime;

use argon2::{Argon2, PasswordHasher};
use axum::extract::State;
use axum::middleware::{Next, from_fn};
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Form, Router};
use lock_examples::Database;
use lock_runtime::{business_lock, finishing};
use serde::Deserialize;

use employee::{Employee, Reset};
use error::ResetError;

/// Two resets that overlapped would both report the same version, and only one password would work.
#[business_lock(type = "UUMS_USER_CODE", key = entity.emp_code, timeout = 0)]
async fn reset_password(database: &Database, entity: Employee) -> Result<i64, ResetError> {
    let started = SystemTime::now();
    let Employee { emp_code, new_password } = entity;

    let code = emp_code.clone();
    let current = database.spawn(move |db| employee::password_version(db, &code)).await?;
    let version = current.ok_or(ResetError::UnknownEmployee)? + 1;
    let password_hash = hash(new_password).await?;

    save(database, Reset { emp_code, version, password_hash, started }).await?;
    Ok(version)
}

/// Re-enters its caller's lock.
#[business_lock(type = "UUMS_USER_CODE", key = reset.emp_code)]
async fn save(database: &Database, reset: Reset) -> Result<(), ResetError> {
    Ok(database.spawn(move |db| reset.write(db)).await?)
}

async fn hash(password: String) -> anyhow::Result<String> {
    let hashing = move || Argon2::default().hash_password(password.as_bytes());
    Ok(tokio::task::spawn_blocking(hashing).await??.to_string())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResetForm {
    emp_code: String,
    password: String,
}

async fn post_reset(
    State(database): State<Database>,
    Form(form): Form<ResetForm>,
) -> Result<String, ResetError> {
    let entity = Employee::parse(&form.emp_code, form.password)?;
    let emp_code = entity.emp_code.clone();
    let version = reset_password(&database, entity).await?;
    Ok(format!("Success: {emp_code} now has password version {version}.\n"))
}

#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |_| {
        let database = Database::open("password_reset.db", employee::SCHEMA)?;
        let (listener, url) = lock_examples::listen()?;
        println!("Open that in a browser, or send ten resets at once (employees: E1001 to E1010):");
        println!(
            "  curl --no-progress-meter -Z --parallel-immediate -o /dev/null -w '%{{http_code}}\\n' \
             -d emp_code=E1001 -d password=correct-horse '{url}/reset?[1-10]'"
        );

        let app = Router::new()
            .route("/", get(Html(include_str!("page.html"))))
            .route("/reset", post(post_reset))
.layer(from_fn(|request, next: Next| finishing(next.run(request))))
.with_state(database);
        axum::serve(tokio::net::TcpListener::from_std(listener)?, app)
            .with_graceful_shutdown(lock_examples::stop_signal())
            .await?;
        Ok(())
    })
    .await
}
