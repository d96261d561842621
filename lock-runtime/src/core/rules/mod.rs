//! What each event does to the records.
//!
//! | File | Decides |
//! |---|---|
//! | `arrival` | whether a new claim is refused at once |
//! | `waiting` | a claim's deadlines and polls, until it starts or is refused |
//! | `admission` | who in a lane is offered the key |
//! | `fail_open` | whether a claim may go on without the store |
//! | `running` | how a claim stands while its body runs |
//! | `release` | the end of a claim, and of the service |
//! | `reservation` | a claim whose key comes from a reservation, or goes to one |
//! | `reporting` | what an operator is told |
//! | `tickets` | a ticket's numbers and deadlines |
//! | `request`, `reply` | what a lane says to the store, and what the store's words mean |

mod admission;
mod arrival;
mod fail_open;
mod release;
mod reply;
mod reporting;
mod request;
mod reservation;
mod running;
mod tickets;
mod waiting;

pub(super) use arrival::Wish;
pub(super) use waiting::Progress;
