//! Turns names into socket addresses.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::net::TcpSocket;

/// How often names are looked up, and a holder checks its servers. It is a third of the default
/// `recovery_grace`, within which a holder has to come back, and a rival has to leave the old server.
pub(crate) const WATCH_INTERVAL: Duration = Duration::from_secs(1);

type Found = BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

/// The system's resolver, unless a test gives another.
#[derive(Clone)]
pub(crate) struct Lookup(pub Arc<dyn Fn(String, u16) -> Found + Send + Sync>);

impl Default for Lookup {
    fn default() -> Self {
        Self(Arc::new(|host, port| {
            Box::pin(async move { Ok(tokio::net::lookup_host((host, port)).await?.collect()) })
        }))
    }
}

impl Lookup {
    /// At least one address.
    pub async fn find(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let found = self.0(host.to_owned(), port).await;
        // A resolver that can open no file or socket may say that the name is unknown.
        let found = found.map_err(|error| TcpSocket::new_v4().err().unwrap_or(error))?;
        if found.is_empty() { Err(io::Error::other("the name has no address")) } else { Ok(found) }
    }
}
