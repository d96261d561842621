//! Gives the core a clock, a store and a thread.
//!
//! Callers run the core themselves, under one mutex, so handing a lock to the next local waiter
//! involves no other thread. The service's own thread does the I/O and the timers, so renewal
//! goes on while the application's runtime is blocked, and `Drop` needs no runtime at all.

mod asking;
mod engine;
mod handle;
mod releasing;
mod reporter;
#[cfg(feature = "metrics")]
mod sampler;
mod serving;
mod state;
mod threads;
mod wakers;

pub(crate) use asking::Asking;
pub(crate) use engine::Driver;
pub(crate) use handle::Handle;
pub(crate) use releasing::Releasing;
pub(crate) use state::Broken;
