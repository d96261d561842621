//! Learns which servers are the primaries, and keeps on learning it.

pub(super) mod cluster;
mod opinions;
pub(super) mod sentinel;
