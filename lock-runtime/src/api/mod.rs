//! What users hold in their hands.

mod acquire;
mod admin;
mod body;
mod builder;
mod client;
mod element;
mod guard;
mod lease;
mod lock_type;
mod reentry;
mod service;
pub mod support;

pub use builder::LockServiceBuilder;
pub use element::MutexElement;
pub use guard::LockGuard;
pub use lease::Lease;
pub use lock_type::LockType;
pub use service::LockService;
