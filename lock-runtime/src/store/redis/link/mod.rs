//! Keeps one primary connected, runs the jobs that are routed to it, and says what is known of it.
//!
//! `handle` is the link as others see it, and `task` does its I/O. `reconnector` decides when to
//! connect and when to give up, so start there for what a silence means. `handshake` makes a
//! connection ready, `connection` runs jobs on it, and `health` is what the core reads.
//! `epoch` is how it learns that the server has forgotten.

mod checkup;
mod connection;
mod context;
mod epoch;
mod eviction;
mod findings;
mod handle;
mod handshake;
mod health;
mod keyspace;
mod log;
mod reconnector;
mod replicas;
mod silence_limit;
mod task;
mod upstream;

pub(crate) use context::RedisSettings;
pub(super) use context::{Context, Redirect};
pub(super) use epoch::EpochPlace;
pub(super) use handle::Link;
#[cfg(feature = "cli")]
pub(crate) use handshake::Capabilities;
pub(super) use handshake::Route;
#[cfg(feature = "cli")]
pub(super) use handshake::try_capabilities;
pub(super) use health::Health;
