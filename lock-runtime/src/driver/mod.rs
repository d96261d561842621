//! Gives the core a clock, a store and a thread.
//!
//! Callers run the core themselves, under one mutex, so handing a lock to the next local waiter
//! involves no other thread. The service's own thread does the I/O and the timers, so renewal
//! goes on while the application's runtime is blocked, and `Drop` needs no runtime at all.
//!
//! `handle` starts a service, `engine` runs the core for any thread, and `serving` is the loop of the
//! service's own. `reporter` keeps a subscriber or a recorder from stalling that loop.

mod asking;
mod engine;
mod handle;
mod listing;
mod releasing;
mod reporter;
#[cfg(feature = "metrics")]
mod sampler;
mod serving;
mod state;

pub(crate) use asking::Asking;
pub(crate) use engine::{Driver, Timing};
pub(crate) use handle::Handle;
pub(crate) use releasing::Releasing;
pub(crate) use state::Broken;
