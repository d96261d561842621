//! What operators and users' own tests rely on.

mod admin;
mod every_call;
mod finishing;
mod leaders;
mod list;
mod memory_url;
mod recording;
mod reservations;
mod services;
mod spans;
mod telemetry;
mod test_util;
mod values;
mod web;

use std::time::Duration;

use lock_runtime::{LockService, LockType, MutexElement};

const NOW: Duration = Duration::ZERO;
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn mutex(lock_type: &'static str) -> MutexElement {
    MutexElement::new(LockType::new(lock_type), "k42").desc("password reset")
}

fn service(url: &str) -> LockService {
    LockService::builder(url).io_timeout(Duration::from_secs(10)).build().unwrap()
}

/// Polls `future` once, so that a call joins the queue.
async fn pending<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let mut future = Box::pin(tokio::task::unconstrained(future));
    assert!(futures_util::poll!(&mut future).is_pending());
    future
}
