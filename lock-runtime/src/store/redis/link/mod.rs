//! Keeps one primary connected, runs the jobs that are routed to it, and says what is known of it.

mod connection;
mod context;
mod findings;
mod handle;
mod handshake;
mod health;
mod keyspace;
mod patience;
mod replicas;
mod task;

pub(super) use context::{Context, Redirect};
pub(super) use handle::Link;
#[cfg(feature = "cli")]
pub(crate) use handshake::Manner;
pub(super) use handshake::Route;
#[cfg(feature = "cli")]
pub(super) use handshake::try_manner;
pub(super) use health::Health;
