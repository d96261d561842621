//! Where locks are kept. Both stores answer the same [`Request`]s in the same way.

pub(crate) mod memory;
mod protocol;
pub(crate) mod redis;

pub(crate) use protocol::*;
