//! The Redis store. Standalone, Sentinel and Cluster differ only in how the [`RedisStore`] learns
//! which server has a key.

mod call;
mod cluster;
mod connector;
#[cfg(test)]
mod equivalence;
mod fault;
mod flight;
mod format;
mod job;
mod layout;
mod link;
mod router;
mod sentinel;
mod url;

pub use connector::Credentials;
pub(crate) use connector::{Connector, CredentialsProvider};
pub(crate) use layout::Layout;
pub(crate) use router::{RedisSettings, RedisStore};
pub(crate) use url::{Deployment, Endpoint};
