//! A lock for when two requests must not touch the same business object at once. The compiler
//! checks the key, Redis holds the lock, and a guard guarantees the unlock.
//!
//! ```no_run
//! use lock_runtime::{LockError, LockService, business_lock};
//!
//! struct User {
//!     emp_code: String,
//! }
//!
//! #[business_lock(type = "UUMS_USER_CODE", key = entity.emp_code, timeout = 0)]
//! async fn reset_password(entity: &User) -> Result<(), LockError> {
//!     println!("nobody else is resetting {}", entity.emp_code);
//!     Ok(())
//! }
//!
//! # async fn start() -> Result<(), LockError> {
//! LockService::connect("redis://127.0.0.1:6379").await?.install()?;
//! reset_password(&User { emp_code: "E1001".into() }).await?;
//! # Ok(()) }
//! ```
//!
//! [`#[business_lock]`](macro@business_lock) lists the attribute's arguments. [`LockService`]
//! and [`MutexElement`] do the same without it. [`finishing`] lets a request outlive a client that
//! hangs up. [`postgres`] keeps a write safe from a holder that was frozen past its lease.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://` URLs, with rustls and `ring` |
//! | `tls-aws-lc-rs` | the same with aws-lc-rs, for a program whose other crates use rustls's default |
//! | `axum`, `actix-web` | [`LockError`] as an HTTP response |
//! | `metrics` | counters, gauges and histograms through the `metrics` crate |
//! | `serde` | `remember`, `cache` and their methods of [`LockService`]; a [`Reservation`] as a field of a request |
//! | `test-util` | the `test_util` module |
//! | `cli` | the `lockctl` binary |
#![warn(missing_docs)]

mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod core;
mod driver;
#[cfg(test)]
mod fuzz;
mod model;
mod store;
mod telemetry;
#[cfg(feature = "test-util")]
pub mod test_util;
#[cfg(any(feature = "axum", feature = "actix-web"))]
mod web;

#[doc(hidden)]
pub use api::support as __private;
pub use api::{
    Lease, LockGuard, LockList, LockService, LockServiceBuilder, LockType, MutexElement,
    Reservation, finishing, parts, postgres,
};
pub use lock_macros::business_lock;
pub use model::{BusyReason, Holder, HolderState, LockError, LockStatus, Mode as LockMode, Waiter};
pub use store::redis::Credentials;
