//! The Redis store. Each part uses only those below it.
//!
//! | Part | Job |
//! |---|---|
//! | `router`, `routes`, `primary` | send each job to the link of the primary that has its key |
//! | `scan` | find the keys of locks |
//! | `discovery` | learn the primaries from a Cluster or from the sentinels |
//! | `link` | keep one primary connected, and say what is known of it |
//! | `script_call`, `job` | turn jobs into script calls, and their replies into results |
//! | `call`, `format`, `layout` | the stored format |
//! | `net` | URLs, sockets, TLS, logging in, and the classes of errors |

mod call;
mod discovery;
#[cfg(test)]
mod equivalence;
mod format;
#[cfg(test)]
mod fuzz;
mod job;
mod layout;
mod link;
mod net;
#[cfg(feature = "cli")]
mod primary;
mod router;
mod routes;
mod scan;
mod script_call;

#[cfg(feature = "cli")]
pub(crate) use call::SCRIPT_COMMANDS;
pub(crate) use layout::Layout;
#[cfg(feature = "cli")]
pub(crate) use link::Capabilities;
pub(crate) use link::RedisSettings;
pub use net::Credentials;
#[cfg(feature = "cli")]
pub(crate) use net::SideConnection;
pub(crate) use net::{Callbacks, Connector, Deployment, Endpoint, Lookup, Timeouts};
#[cfg(feature = "cli")]
pub(crate) use primary::Primary;
pub(crate) use router::RedisStore;
#[cfg(feature = "cli")]
pub(crate) use scan::escape_glob;
