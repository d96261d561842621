//! The core's state. Each record keeps nearly all its fields to itself, changes by named
//! transitions, and knows nothing of the core. A transition in a wrong state fails a test.

mod claim;
mod effects;
mod holders;
mod lane;
mod line;
mod outbox;
mod pickups;
mod queries;
mod query;
mod receipts;
mod small_map;
mod ticket;
mod timers;
mod tracked;
mod transition;
mod trouble;
mod watchers;
mod window;

pub(super) use claim::{Claim, Dismissal, Ending, Right, Serial, State, Status, Wait};
pub(crate) use claim::{ClaimId, Loss, Standing};
pub(crate) use effects::{Effects, Event, Notice};
pub(super) use lane::{Flight, Lane, LaneKey, QueueView};
pub(super) use line::Line;
pub(super) use outbox::{Outbox, Priority};
pub(super) use pickups::Pickups;
pub(crate) use query::QueryId;
pub(super) use query::{Query, Retry};
pub(super) use receipts::Receipts;
pub(crate) use receipts::{ReceiptId, ReleaseOutcome};
pub(super) use ticket::{Exit, Grant, Holding, Need, Ticket, TicketId};
pub(super) use timers::Timers;
pub(super) use tracked::Tracked;
use transition::wrong_state;
#[cfg(test)]
pub(super) use trouble::Backoff;
pub(super) use trouble::Trouble;
pub(crate) use watchers::WatchId;
pub(super) use watchers::Watchers;
pub(crate) use window::WindowSizes;
pub(super) use window::{Load, SETTLE_COST, SMALL_BYTES};
