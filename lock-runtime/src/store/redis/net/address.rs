//! Where a server is.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

/// A server, and who gave its address.
#[derive(Clone, Debug)]
pub(crate) enum Node {
    InUrl(Address),
    /// By a Cluster node or a sentinel, so `map_address` applies.
    Announced(Address),
}

impl Address {
    /// An address that the server at `self` gave. One with no host is on the same host.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        let host = match (host, self) {
            ("" | "?", Self::Tcp { host, .. }) => host,
            _ => host,
        };
        Self::Tcp { host: host.to_owned(), port }
    }

    /// Whether it has to be looked up, and so may lead elsewhere later.
    pub fn is_name(&self) -> bool {
        matches!(self, Self::Tcp { host, .. } if host.parse::<IpAddr>().is_err())
    }
}

impl Node {
    pub fn address(&self) -> &Address {
        let (Self::InUrl(address) | Self::Announced(address)) = self;
        address
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
