//! Real Redis deployments, PostgreSQL, proxies and child processes for tests. Everything listens on
//! loopback, and stops when it is dropped.

mod cluster;
mod fuzz;
mod haproxy;
mod listener;
mod multiplexer;
mod port;
mod postgres;
mod process;
mod proxy;
mod relay;
mod sentinel;
mod server;
mod twemproxy;

use std::time::{Duration, Instant};

pub use cluster::{Cluster, Migration};
pub use fuzz::fuzz;
pub use haproxy::HaProxy;
pub use multiplexer::{Balance, Multiplexer};
pub use port::Port;
pub use postgres::{PgBouncer, Postgres};
pub use process::Process;
pub use proxy::{Flow, Proxy};
pub use relay::{Action, Relay};
pub use sentinel::Sentinels;
pub use server::Server;
pub use twemproxy::Twemproxy;

/// How long a test waits for what should happen soon, on a machine that may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
