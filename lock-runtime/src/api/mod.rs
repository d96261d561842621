//! What users hold in their hands.

mod acquire;
mod admin;
mod body;
mod builder;
mod call;
mod client;
mod clipped;
mod codec;
mod coop;
mod detach;
mod element;
mod fingerprint;
mod finish;
mod guard;
mod lead;
mod lease;
mod list;
mod lock_type;
mod observed;
mod once;
mod parts;
pub mod postgres;
mod redeem;
mod reentry;
mod reservation;
mod service;
#[cfg(feature = "serde")]
mod shape;
mod stream;
pub mod support;
#[cfg(feature = "serde")]
mod tape;

pub use builder::LockServiceBuilder;
pub use element::MutexElement;
pub use finish::finishing;
pub use guard::LockGuard;
pub use lease::Lease;
pub use list::LockList;
pub use lock_type::LockType;
pub use parts::parts;
pub use reservation::Reservation;
pub use service::LockService;
