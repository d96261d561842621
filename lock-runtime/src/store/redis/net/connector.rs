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
use super::login::{ConnectFor, Dialect, Greeting, Login};
use super::lookup::Lookup;
use super::search::Sightings;
use super::silence::{Activity, Awaiting};
use super::tls::Tls;
use super::url::{Deployment, Endpoint};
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
    sightings: Sightings,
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
        Ok(Self {
            endpoint,
            timeouts,
            callbacks,
            lookup,
            tls,
            sightings: Sightings::default(),
            scheme_is_proved: false.into(),
        })
    }

    pub async fn open(
        &self,
        node: &Node,
        connect_for: ConnectFor,
        activity: &Arc<Activity>,
    ) -> Result<(Wire, Dialect), Fault> {
        let (mut search, mut credentials) = (self.sightings.search(), None);
        let (mut wire, greeting) = loop {
            // Dialling comes first, so that an outage costs the provider no calls.
            let (peer, greeted) = match self.dial(node, &search.replicas, activity).await {
                Ok(wire) => {
                    let login = Login {
                        credentials: match &credentials {
                            Some(credentials) => credentials,
                            None => {
                                credentials.insert(self.credentials(connect_for, activity).await?)
                            }
                        },
                        connect_for,
                        deployment: &self.endpoint.deployment,
                    };
                    (wire.peer, self.log_in(&login, wire, node, &search.replicas).await)
                }
                Err(fault) => (None, Err(fault)),
            };
            match greeted {
                Ok(greeted) => break greeted,
                // A sentinel or a Cluster names one server, and will name the next.
                Err(fault) if self.endpoint.deployment != Deployment::Standalone => {
                    return Err(fault);
                }
                Err(fault) => search.on_failure(fault, peer)?,
            }
        };
        search.on_found();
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

    pub fn has_provider(&self) -> bool {
        self.callbacks.has_credentials
    }

    async fn credentials(
        &self,
        connect_for: ConnectFor,
        activity: &Activity,
    ) -> Result<Credentials, Fault> {
        if connect_for == ConnectFor::Sentinel {
            return Ok(self.endpoint.sentinel_credentials.clone());
        }
        activity.enter(Awaiting::Credentials);
        let provided = self.callbacks.credentials().await?;
        activity.enter(Awaiting::Server);
        Ok(provided.unwrap_or_else(|| self.endpoint.credentials.clone()))
    }

    async fn log_in(
        &self,
        login: &Login<'_>,
        mut wire: Wire,
        node: &Node,
        shunned: &[SocketAddr],
    ) -> Result<(Wire, Greeting), Fault> {
        let activity = wire.activity.clone();
        match login.with_hello(&mut wire).await {
            Err(fault) if fault::is_hang_up(&fault) => {}
            greeting => return Ok((wire, greeting?)),
        }
        wire = self.dial(node, shunned, &activity).await?;
        if let Err(fault) = login.without_hello(&mut wire).await {
            return Err(self.unless_it_wants_tls(fault, wire).await);
        }
        // The hang-up may have been a balancer's, and this server has yet to say if it is a replica.
        match login.with_hello(&mut wire).await {
            Err(fault) if fault::is_hang_up(&fault) => {}
            greeting => return Ok((wire, greeting?)),
        }
        wire = self.dial(node, shunned, &activity).await?;
        login.without_hello(&mut wire).await?;
        Ok((wire, Dialect::HangsUp.into()))
    }

    /// A name's `shunned` addresses are dialled only if it has no others.
    async fn dial(
        &self,
        node: &Node,
        shunned: &[SocketAddr],
        activity: &Arc<Activity>,
    ) -> Result<Wire, Fault> {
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
                let (stream, peer) =
                    self.dial_tcp(host, *port, shunned, activity).await.map_err(failed)?;
                let Some(tls) = &self.tls else {
                    return Ok(Wire::new(Box::new(stream), address, Some(peer), activity.clone()));
                };
                let secured = tokio::select! {
                    secured = tls.secure(stream, host, node) => {
                        secured.map_err(|error| fault::of_tls_handshake(&error, &address))?
                    }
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
        shunned: &[SocketAddr],
        activity: &Activity,
    ) -> io::Result<(TcpStream, SocketAddr)> {
        activity.enter(Awaiting::Lookup);
        let mut found = self.lookup.find(host, port).await?;
        if found.iter().any(|peer| !shunned.contains(peer)) {
            found.retain(|peer| !shunned.contains(peer));
        }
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
                Err(error) if may_lack_ipv6(&failure) => failure = error,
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

/// A host without IPv6 says this of an IPv6 address, so any other address's error says more.
fn may_lack_ipv6(error: &io::Error) -> bool {
    // From errno.h.
    const EAFNOSUPPORT: i32 = if cfg!(target_os = "linux") { 97 } else { 47 };
    error.kind() == io::ErrorKind::AddrNotAvailable || error.raw_os_error() == Some(EAFNOSUPPORT)
}

#[cfg(unix)]
async fn dial_unix(path: &std::path::Path) -> io::Result<Box<dyn Socket>> {
    Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
async fn dial_unix(_: &std::path::Path) -> io::Result<Box<dyn Socket>> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, "this system has no unix sockets"))
}
