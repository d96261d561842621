//! Keeps a PostgreSQL write safe when two holders overlap, after a pause or when Redis loses a key.
//!
//! Put [`SCHEMA`] in a migration, and run [`fence`] first in each transaction. These are only SQL
//! text, so they work with any driver, and your own tables stay as they are.
//!
//! ```
//! use lock_runtime::{LockError, business_lock, postgres};
//! # struct Pool;
//! # impl Pool { async fn begin(&self) -> Result<Pool, LockError> { Ok(Pool) }
//! #   async fn batch_execute(&self, _: &str) -> Result<(), LockError> { Ok(()) }
//! #   async fn commit(self) -> Result<(), LockError> { Ok(()) } }
//! # type AppError = LockError;
//!
//! #[business_lock(type = "ACCOUNT", keys = [from, to], guard = lease, on_lost = "finish")]
//! async fn transfer(pool: &Pool, from: i64, to: i64) -> Result<(), AppError> {
//!     let tx = pool.begin().await?;
//!     tx.batch_execute(&postgres::fence(&lease)).await?;
//!     // Read, decide, write.
//!     tx.commit().await
//! }
//! ```
//!
//! A fenced transaction never commits after one that a later, conflicting holder has fenced and
//! committed, and that one sees all that it wrote. This holds at every isolation level. The
//! manual's page on fencing has the line for each driver, the grants and the limits.

use std::fmt::Write;
use std::time::Duration;

use super::Lease;
use crate::model::Mode;

/// SQL for your migration, which `lockctl postgres-schema` also prints. It is safe to run again,
/// by any role, and updates the schema of an earlier release if its owner runs it.
///
/// It makes the schema `business_lock`, with a table, a procedure and a function. The table needs
/// no upkeep: fences delete the rows of keys that were idle for a week.
pub const SCHEMA: &str = include_str!("schema.sql");

/// The SQLSTATE of a refusal. The transaction is aborted, and trying again needs a new lock.
pub const FENCED: &str = "LK001";

/// Fails after a query, inside a savepoint or outside a transaction. A fence would protect
/// nothing there: the read may be stale, and a rollback or autocommit would unlock its rows.
const CHECK_PLACE: &str =
    "SET TRANSACTION NOT DEFERRABLE; SAVEPOINT business_lock; RELEASE business_lock;";

/// For a lease that is not held. The schema refuses it.
const NO_TOKEN: &str = "0";

/// The most that PostgreSQL's timeouts take.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// SQL to run first in a transaction. It covers every key of the lease, in the lease's mode.
///
/// It is several statements, so give it to your driver's method for raw SQL. It is safe whatever
/// the keys hold. Make it anew for each transaction.
///
/// The SQL fails with [`FENCED`] if a later holder has committed, or if the lease is lost, released
/// or degraded. It also fails outside a transaction, after a query and inside a savepoint.
///
/// PostgreSQL then ends the session if the transaction idles for the lease's `ttl`, so that a frozen
/// holder does not block its successor. Do slow work between two fenced transactions.
#[must_use = "this is only SQL: run it first in the transaction"]
pub fn fence(lease: &Lease) -> String {
    fence_all([lease])
}

/// As [`fence`], for a transaction under several leases. The shortest `ttl` is its idle limit.
///
/// A transaction takes only one fence, so that all its keys are locked in one order.
///
/// With no lease it writes nothing, but still fails if the schema is missing or outdated, or the
/// role lacks a grant. So a program can run `fence_all([])` when it starts.
#[must_use = "this is only SQL: run it first in the transaction"]
pub fn fence_all<'a>(leases: impl IntoIterator<Item = &'a Lease>) -> String {
    let (mut keys, mut tokens, mut modes) = (Vec::new(), Vec::new(), Vec::new());
    let mut idle_limit = LONGEST_TIMEOUT;
    for lease in leases {
        let (hold, is_held) = (&*lease.0, lease.is_held());
        idle_limit = idle_limit.min(hold.ttl);
        if hold.is_unlocked {
            keys.push(hex(&hold.type_name));
            tokens.push(NO_TOKEN.to_owned());
            modes.push(mode_name(hold.mode));
        }
        for held in &hold.keys {
            keys.push(hex(&held.key));
            tokens.push(if is_held { held.fence.to_string() } else { NO_TOKEN.to_owned() });
            modes.push(mode_name(hold.mode));
        }
    }
    format!(
        "{CHECK_PLACE} SELECT business_lock.fence_v2('{{{}}}', '{{{}}}', '{{{}}}', {});",
        keys.join(","),
        tokens.join(","),
        modes.join(","),
        idle_limit.as_millis(),
    )
}

/// Needs no quoting under any setting or encoding, and can hold a NUL.
fn hex(key: &str) -> String {
    key.bytes().fold(String::with_capacity(2 * key.len()), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared => "shared",
        Mode::Permits(1) => "sole_permit",
        Mode::Permits(_) => "permit",
    }
}
