//! The core's state. Each record keeps nearly all its fields to itself, changes by named
//! transitions, and knows nothing of the core. A transition in a wrong state fails a test.

mod admitted;
mod claim;
mod effects;
mod ids;
mod lane;
mod line;
mod outbox;
mod queries;
mod query;
mod receipts;
mod retries;
mod small_map;
mod standing;
mod ticket;
mod timers;
mod tracked;
mod transition;
mod wait;
mod watchers;
mod window;

pub(super) use claim::{Backing, Claim, ClaimState, Dismissal, Ending, OfferBasis, Serial};
pub(crate) use effects::{Effects, Event, Notice, Occurrence};
pub(crate) use ids::ClaimId;
pub(super) use ids::TicketId;
pub(super) use lane::{Flight, Lane, LaneKey, QueueView};
pub(super) use outbox::{Outbox, Priority};
pub(crate) use query::QueryId;
pub(super) use query::{Query, Retry};
pub(super) use receipts::Receipts;
pub(crate) use receipts::{ReceiptId, ReleaseOutcome};
pub(super) use retries::LastFailure;
#[cfg(test)]
pub(super) use retries::Retries;
pub(crate) use standing::{Loss, Standing};
pub(super) use ticket::{Exit, Grant, StoreLease, Ticket};
pub(super) use timers::Timers;
pub(super) use tracked::Tracked;
use transition::wrong_state;
pub(super) use wait::{Stage, Wait};
pub(crate) use watchers::WatchId;
pub(super) use watchers::Watchers;
pub(super) use window::SMALL_BYTES;
pub(crate) use window::WINDOW;
