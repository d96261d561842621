//! Everything between a URL and a connection that is logged in. Nothing here knows of locks.

mod address;
mod backoff;
mod callbacks;
mod connector;
mod credentials;
mod database;
pub(super) mod fault;
mod login;
mod lookup;
mod opening;
mod pasted;
mod scheme_check;
mod search;
mod side_connection;
mod silence;
#[cfg(any(feature = "tls", feature = "tls-aws-lc-rs"))]
mod tls;
#[cfg(not(any(feature = "tls", feature = "tls-aws-lc-rs")))]
#[path = "no_tls.rs"]
mod tls;
mod url;
mod wire;

pub(super) use address::{Address, Node};
pub(super) use backoff::Backoff;
pub(crate) use callbacks::Callbacks;
pub(crate) use connector::{Connector, Timeouts};
pub use credentials::Credentials;
pub(super) use login::{ConnectFor, Dialect};
pub(crate) use lookup::Lookup;
pub(super) use lookup::WATCH_INTERVAL;
pub(super) use opening::{Opening, Progress};
pub(crate) use side_connection::SideConnection;
pub(super) use silence::{Activity, Awaiting, NEWS_LIFETIME, Silence, Tick};
pub(crate) use url::{Deployment, Endpoint};
pub(super) use wire::{Incoming, Wire};
