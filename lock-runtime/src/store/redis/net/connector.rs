//! Opens one connection and logs in. It has no deadline: `Opening` times it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpStream;

use super::address::{Address, Node};
use super::callbacks::{CallbackThread, Callbacks};
use super::credentials::Credentials;
use super::login::{ConnectFor, Dialect, Login};
use super::lookup::Lookup;
use super::silence::{Activity, Awaiting};
use super::tls::Tls;
use super::url::Endpoint;
use super::wire::{Socket, Wire};
use super::{database, fault, scheme_check};
use crate::model::LockError;
use crate::store::{Fault, FaultKind};

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// How long a server may owe an answer and send nothing.
    pub silence: Duration,
    pub connect: Duration,
}

pub(crate) struct Connector {
    pub endpoint: Endpoint,
    pub timeouts: Timeouts,
    callbacks: CallbackThread,
    lookup: Lookup,
    tls: Option<Tls>,
    /// Until a server has spoken, the URL may be wrong about TLS.
    scheme_is_proved: AtomicBool,
}

impl Connector {
    pub fn new(
        endpoint: Endpoint,
        callbacks: Callbacks,
        lookup: Lookup,
        timeouts: Timeouts,
    ) -> Result<Self, LockError> {
        let tls = endpoint.tls.as_ref().map(|options| Tls::new(options, &endpoint.addresses));
        let tls = tls.transpose()?;
        let callbacks = CallbackThread::start(callbacks)
            .map_err(|error| LockError::config(format!("cannot start the service: {error}")))?;
        Ok(Self { endpoint, timeouts, callbacks, lookup, tls, scheme_is_proved: false.into() })
    }

    pub async fn open(
        &self,
        node: &Node,
        connect_for: ConnectFor,
        activity: &Arc<Activity>,
    ) -> Result<(Wire, Dialect), Fault> {
        // Dialling comes first, so that an outage costs the provider no calls.
        let mut wire = self.dial(node, activity).await?;
        activity.enter(Awaiting::Credentials);
        let credentials = self.credentials(connect_for).await?;
        activity.enter(Awaiting::Server);

        let login = Login { credentials, connect_for, deployment: &self.endpoint.deployment };
        let greeting = match login.with_hello(&mut wire).await {
            Err(fault) if fault::is_hang_up(&fault) => {
                wire = self.dial(node, activity).await?;
                if let Err(fault) = login.without_hello(&mut wire).await {
                    return Err(self.unless_it_wants_tls(fault, wire).await);
                }
                Dialect::HangsUp.into()
            }
            result => result?,
        };
        self.scheme_is_proved.store(true, Ordering::Relaxed);

        if connect_for == ConnectFor::Locks && self.endpoint.database != 0 {
            database::select(&mut wire, greeting, self.endpoint.database).await?;
        }
        Ok((wire, greeting.dialect))
    }

    /// Where a name leads now. Nothing, for what is no name or cannot be looked up.
    pub async fn look_up(&self, address: &Address) -> Vec<SocketAddr> {
        let (true, Address::Tcp { host, port }) = (address.is_name(), address) else {
            return Vec::new();
        };
        let found = tokio::time::timeout(self.timeouts.connect, self.lookup.find(host, *port));
        found.await.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Whether `address` led to `peer`, and now leads only elsewhere.
    pub async fn has_moved(&self, address: &Address, peer: Option<SocketAddr>) -> bool {
        let found = self.look_up(address).await;
        !found.is_empty() && peer.is_some_and(|peer| !found.contains(&peer))
    }

    async fn credentials(&self, connect_for: ConnectFor) -> Result<Credentials, Fault> {
        if connect_for == ConnectFor::Sentinel {
            return Ok(self.endpoint.sentinel_credentials.clone());
        }
        let provided = self.callbacks.credentials().await?;
        Ok(provided.unwrap_or_else(|| self.endpoint.credentials.clone()))
    }

    async fn dial(&self, node: &Node, activity: &Arc<Activity>) -> Result<Wire, Fault> {
        let address = match node {
            Node::InUrl(address) => address.clone(),
            Node::Announced(address) => {
                activity.enter(Awaiting::AddressMap);
                self.callbacks.map_address(address).await?
            }
        };
        // As an outage, it is not taken for a hang-up on HELLO.
        let failed = |error| fault::while_connecting(fault::of_io(&error, &address));
        let (socket, peer): (Box<dyn Socket>, _) = match &address {
            Address::Unix(path) => (dial_unix(path).await.map_err(failed)?, None),
            Address::Tcp { host, port } => {
                let (stream, peer) = self.dial_tcp(host, *port, activity).await.map_err(failed)?;
                let Some(tls) = &self.tls else {
                    return Ok(Wire::new(Box::new(stream), address, Some(peer), activity.clone()));
                };
                let secured = tokio::select! {
                    secured = tls.secure(stream, host, node) => secured.map_err(failed)?,
                    () = scheme_check::answers_plain_text(peer, self.timeouts.silence / 4), if self.suspects_scheme() => {
                        return Err(fault::mistake(&address, "it does not speak TLS; use redis://"));
                    }
                };
                activity.note_read();
                (secured, Some(peer))
            }
        };
        Ok(Wire::new(socket, address, peer, activity.clone()))
    }

    async fn dial_tcp(
        &self,
        host: &str,
        port: u16,
        activity: &Activity,
    ) -> io::Result<(TcpStream, SocketAddr)> {
        activity.enter(Awaiting::Lookup);
        let found = self.lookup.find(host, port).await?;
        activity.enter(Awaiting::Server);
        let dial = async |peer| {
            let stream = TcpStream::connect(peer).await?;
            stream.set_nodelay(true).map(|()| (stream, peer))
        };
        let mut dials: FuturesUnordered<_> = found.into_iter().map(dial).collect();
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        while let Some(dialled) = dials.next().await {
            match dialled {
                Ok(first) => {
                    activity.note_progress();
                    return Ok(first);
                }
                // A host without IPv6 says that of an IPv6 address, so any other error says more.
                Err(error) if failure.kind() == io::ErrorKind::AddrNotAvailable => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn suspects_scheme(&self) -> bool {
        !self.scheme_is_proved.load(Ordering::Relaxed)
    }

    /// A TLS port hangs up on plain text, just as a balancer with no server behind it does.
    async fn unless_it_wants_tls(&self, fault: Fault, wire: Wire) -> Fault {
        let suspect = fault::is_hang_up(&fault) && self.tls.is_none() && self.suspects_scheme();
        match wire.peer.filter(|_| suspect) {
            Some(peer) if scheme_check::answers_tls(peer).await => {
                Fault::new(FaultKind::Config, format!("{} speaks TLS; use rediss://", wire.address))
            }
            _ => fault,
        }
    }
}

#[cfg(unix)]
async fn dial_unix(path: &std::path::Path) -> io::Result<Box<dyn Socket>> {
    Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
async fn dial_unix(_: &std::path::Path) -> io::Result<Box<dyn Socket>> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, "this system has no unix sockets"))
}
