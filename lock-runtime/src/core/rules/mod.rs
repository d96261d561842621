//! What each event does to the records.
//!
//! | File | Decides |
//! |---|---|
//! | `arrival` | whether a new claim is refused at once |
//! | `overload` | whether a new call could be answered in time |
//! | `max_waiters` | what that option means |
//! | `waiting` | a claim's polls, until it starts or is refused |
//! | `deadlines` | what a claim's timer does |
//! | `admission` | who in a lane is offered the key |
//! | `fail_open` | whether a claim may go on without the store |
//! | `running` | how a claim stands while its body runs |
//! | `cancelling` | how long the key of a body that is cut short stays taken |
//! | `release` | the end of a claim |
//! | `confirming` | how long a caller waits for the store to confirm a release |
//! | `redeeming` | whether a reservation ends with the hold that resumed it |
//! | `shutdown` | the end of the service, and of its leaders |
//! | `reporting` | what an operator is told |
//! | `head` | which waiters have tickets |
//! | `tickets` | a ticket's numbers and deadlines |
//! | `querying` | a query, from its arrival to its answer |
//! | `sending` | when a lane sends, and whether for its tickets or for a query |
//! | `request`, `reply` | what a lane says for its tickets, and what the store's words mean |
//! | `news` | what follows from an offer, an eviction, or a store that has forgotten |

mod admission;
mod arrival;
mod cancelling;
mod confirming;
mod deadlines;
mod fail_open;
mod head;
mod max_waiters;
mod news;
mod overload;
mod querying;
mod redeeming;
mod release;
mod reply;
mod reporting;
mod request;
mod running;
mod sending;
mod shutdown;
mod tickets;
mod waiting;

pub(super) use arrival::NewClaim;
pub(super) use max_waiters::may_wait;
pub(crate) use querying::RECALL;
pub(super) use waiting::Progress;
