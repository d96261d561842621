//! `lock_runtime::postgres`, on a real PostgreSQL.

mod drivers;
mod frozen;
mod leases;
mod order;
mod placement;
mod schema;
mod support;
mod sweep;
