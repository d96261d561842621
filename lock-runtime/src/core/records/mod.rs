//! The core's state. Each record keeps nearly all its fields to itself, changes by named
//! transitions, and knows nothing of the core. A transition in a wrong state fails a test.

mod admitted;
mod claim;
mod effects;
mod ids;
mod lane;
mod line;
mod open_offers;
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
mod watchers;
mod window;

pub(super) use claim::{Backing, Claim, ClaimState, Dismissal, Ending, OfferBasis, Serial, Wait};
pub(crate) use effects::{Effects, Event, Notice};
pub(crate) use ids::ClaimId;
pub(super) use ids::TicketId;
pub(super) use lane::{Flight, Lane, LaneKey, QueueView};
pub(super) use open_offers::OpenOffers;
pub(super) use outbox::{Outbox, Priority};
pub(crate) use query::QueryId;
pub(super) use query::{Query, Retry};
pub(super) use receipts::Receipts;
pub(crate) use receipts::{ReceiptId, ReleaseOutcome};
pub(super) use retries::LastFailure;
#[cfg(test)]
pub(super) use retries::Retries;
pub(crate) use standing::{Loss, Standing};
pub(super) use ticket::{Exit, Grant, HEARTBEAT, Need, StoreLease, Ticket};
pub(super) use timers::Timers;
pub(super) use tracked::Tracked;
use transition::wrong_state;
pub(crate) use watchers::WatchId;
pub(super) use watchers::Watchers;
pub(crate) use window::WindowSizes;
pub(super) use window::{Load, SETTLE_COST, SMALL_BYTES};
