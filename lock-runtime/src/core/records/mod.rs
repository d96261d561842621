//! The core's state. Each record keeps nearly all its fields to itself, changes by named
//! transitions, and knows nothing of the core.

mod claim;
mod effects;
mod holders;
mod lane;
mod line;
mod outbox;
mod pickups;
mod receipts;
mod small_map;
mod ticket;
mod timers;
mod watchers;
mod window;

pub(super) use claim::{Claim, Ending, Right, Serial, State, Status, Wait};
pub(crate) use claim::{ClaimId, Loss, Standing};
pub(crate) use effects::{Effects, Event, Notice};
pub(super) use lane::{Lane, LaneKey, Trouble};
pub(super) use outbox::{Outbox, Priority};
pub(super) use pickups::Pickups;
pub(super) use receipts::Receipts;
pub(crate) use receipts::{ReceiptId, ReleaseOutcome};
pub(super) use ticket::{Grant, HEARTBEAT, Holding, Ticket, TicketId};
pub(super) use timers::Timers;
pub(crate) use watchers::WatchId;
pub(super) use watchers::Watchers;
