//! `lock_runtime::postgres`, on a real PostgreSQL.

mod drivers;
mod frozen;
mod leases;
mod order;
mod placement;
mod schema;
mod statistics;
mod support;
mod sweep;
mod upgrade;
