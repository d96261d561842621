//! One suite, run unchanged in memory and on each kind of Redis deployment.

mod exclusion;
mod finish;
mod lead;
mod lease;
mod modes;
mod once;
mod queue;
mod reentry;
mod release;
mod reservation;
mod several_keys;
