//! One suite, run unchanged in memory and on each kind of Redis deployment.

mod cache;
mod cut_short;
mod exclusion;
mod fingerprint;
mod finish;
mod lead;
mod lease;
mod modes;
mod once;
mod queue;
mod redeem;
mod reentry;
mod release;
mod reservation;
mod several_keys;
mod streams;
