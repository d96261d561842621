//! Plain values that every layer shares.

mod error;
mod holder;
mod mode;
mod span;
mod terms;
mod text;
mod time;
mod voucher;

pub use error::{BusyReason, LockError};
pub use holder::{Holder, HolderState, LockStatus, Waiter};
pub(crate) use holder::{HolderFacts, Identity, Owner, TicketNumber};
pub use mode::Mode;
pub(crate) use span::CallSpan;
pub(crate) use terms::{Purpose, Terms};
pub(crate) use text::{Plain, Text};
pub(crate) use time::Time;
pub(crate) use voucher::{Proof, Stamp, Voucher};
