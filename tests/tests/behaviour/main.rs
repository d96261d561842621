//! One suite, run unchanged in memory and on each kind of Redis deployment.

mod exclusion;
mod lease;
mod modes;
mod queue;
mod reentry;
mod release;
mod several_keys;
