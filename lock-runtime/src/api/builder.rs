#[cfg(test)]
mod name_tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;

use super::LockService;
use super::client::{Client, Defaults};
use super::element::check_ttl;
use crate::driver::{Handle, Timing};
use crate::model::LockError;
use crate::store::memory::MemoryStore;
use crate::store::redis::{
    Callbacks, Connector, Credentials, Deployment, Endpoint, Layout, Lookup, RedisSettings,
    RedisStore, Timeouts,
};

pub(super) const DEFAULT_IO_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_LEAD_GRACE: Duration = Duration::from_secs(5);
/// A write that was sent lands within this, unless its database is in trouble.
const DEFAULT_CANCEL_DELAY: Duration = Duration::from_secs(1);
/// A holder hears within a second that Redis has forgotten, or within two if its connection has gone
/// silent. That leaves it one to take its locks back.
const DEFAULT_RECOVERY_GRACE: Duration = Duration::from_secs(3);
const MEMORY_URL: &str = "memory://";

/// Options for a [`LockService`], from [`LockService::builder`].
///
/// ```no_run
/// # use std::time::Duration;
/// # use lock_runtime::{LockError, LockService};
/// # async fn start() -> Result<(), LockError> {
/// let builder = LockService::builder("redis://127.0.0.1:6379").namespace("shop:");
/// builder.default_timeout(Duration::from_secs(2)).connect().await?.install()?;
/// # Ok(()) }
/// ```
#[must_use]
#[derive(Clone)]
pub struct LockServiceBuilder {
    location: Result<Location, LockError>,
    callbacks: Callbacks,
    lookup: Lookup,
    namespace: String,
    io_timeout: Duration,
    connect_timeout: Duration,
    lead_grace: Duration,
    cancel_delay: Duration,
    recovery_grace: Duration,
    replica_acks: u32,
    fail_open: bool,
    defaults: Defaults,
}

/// Where a URL says that the locks are.
#[derive(Clone)]
enum Location {
    Memory,
    Redis(Box<Endpoint>),
}

impl Location {
    fn parse(url: &str) -> Result<Self, LockError> {
        match url.trim().split_at_checked(MEMORY_URL.len()) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case(MEMORY_URL) => match rest {
                "" => Ok(Self::Memory),
                _ => Err(LockError::config(
                    "nothing may follow memory://, since each service has a store of its own",
                )),
            },
            _ => Endpoint::parse(url).map(Box::new).map(Self::Redis),
        }
    }
}

impl LockService {
    /// Connects with the default options, and fails now if Redis cannot be used.
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | one server, or a proxy | `redis://user:password@host:6379/0` |
    /// | a unix socket | `unix:///run/redis.sock?db=0&user=app&pass=secret` |
    /// | Cluster | `redis+cluster://user:password@host:7000,host:7001` |
    /// | Sentinel | `redis+sentinel://user:password@host:26379,host:26380/master-name/0` |
    /// | no server, for tests and development | `memory://` |
    ///
    /// `memory://` is [`in_memory`](Self::in_memory) with the builder's options. Those that are
    /// about reaching Redis do nothing there.
    ///
    /// With the feature `tls` or `tls-aws-lc-rs`, `rediss` in place of `redis` turns on TLS.
    ///
    /// # Errors
    ///
    /// As for [`LockServiceBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts to configure a service. The URL is as for [`connect`](Self::connect).
    pub fn builder(url: impl AsRef<str>) -> LockServiceBuilder {
        let location = Location::parse(url.as_ref());
        let recovery_grace = match &location {
            Ok(Location::Redis(endpoint)) => endpoint.recovery_grace,
            _ => None,
        };
        LockServiceBuilder {
            location,
            callbacks: Callbacks::default(),
            lookup: Lookup::default(),
            namespace: String::new(),
            io_timeout: DEFAULT_IO_TIMEOUT,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            lead_grace: DEFAULT_LEAD_GRACE,
            cancel_delay: DEFAULT_CANCEL_DELAY,
            recovery_grace: recovery_grace.unwrap_or(DEFAULT_RECOVERY_GRACE),
            replica_acks: 0,
            fail_open: false,
            defaults: Defaults::default(),
        }
    }

    /// A service with the same behaviour whose locks hold within this service only.
    ///
    /// # Panics
    ///
    /// If the operating system will not start a thread.
    pub fn in_memory() -> Self {
        Self::builder(MEMORY_URL).build().unwrap_or_else(|error| panic!("{error}"))
    }
}

impl LockServiceBuilder {
    /// Goes before every key and channel, so that applications can share a Redis.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long past its own timeout a call waits for Redis. One second by default; at least
    /// 10 ms and at most an hour. A server that is silent for about this long counts as away.
    pub fn io_timeout(mut self, io_timeout: Duration) -> Self {
        self.io_timeout = io_timeout;
        self
    }

    /// How long one attempt to connect may take: the name lookup, TLS, credentials and greeting
    /// together. Ten seconds by default; at least 10 ms and at most an hour.
    ///
    /// [`connect`](Self::connect) waits this long. A call keeps its own deadline.
    pub fn connect_timeout(mut self, connect_timeout: Duration) -> Self {
        self.connect_timeout = connect_timeout;
        self
    }

    /// For how long nothing new is granted after Redis restarts, fails over or is flushed, so that
    /// the holders can take their locks back. Three seconds by default, and at most an hour.
    ///
    /// Zero turns that off, for a test suite that flushes Redis. The URL's `recovery_grace` does the
    /// same, and this overrides it.
    pub fn recovery_grace(mut self, recovery_grace: Duration) -> Self {
        self.recovery_grace = recovery_grace;
        self
    }

    /// Accepts a server whose `maxmemory-policy` may evict a lock that is held, which is otherwise
    /// refused with [`LockError::Config`]. A rival can then run beside that lock's holder.
    ///
    /// The URL's `allow_eviction` does the same, and this overrides it.
    pub fn allow_eviction(self, allow: bool) -> Self {
        self.edit_endpoint(|endpoint| {
            endpoint.allows_eviction = allow;
            Ok(())
        })
    }

    /// Counts a grant or a renewal only once this many replicas have it, so that a failover keeps
    /// the lock. Give the number of all the primary's replicas, since Redis also counts those that
    /// cannot be promoted. They have a little under half of `io_timeout` to answer.
    pub fn replica_acks(mut self, replicas: u32) -> Self {
        self.replica_acks = replicas;
        self
    }

    /// The default of `fail_open` for this service's locks.
    pub fn fail_open(mut self, fail_open: bool) -> Self {
        self.fail_open = fail_open;
        self
    }

    /// The `timeout` of an attribute that gives none, instead of 0.
    pub fn default_timeout(mut self, timeout: Duration) -> Self {
        self.defaults.timeout = timeout;
        self
    }

    /// The `ttl` of a lock for which neither the call nor its type gives one, instead of 30 s.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.defaults.ttl = ttl;
        self
    }

    /// How long a [leader](LockService::lead) has to return once a shutdown has begun, before its
    /// body is dropped. Five seconds by default.
    pub fn lead_grace(mut self, lead_grace: Duration) -> Self {
        self.lead_grace = lead_grace;
        self
    }

    /// How long the exclusive keys of an async body stay taken if it is dropped before its end, so
    /// that a write which it has sent can land first. One second by default, and at most an hour.
    /// Zero frees them at once.
    pub fn cancel_delay(mut self, cancel_delay: Duration) -> Self {
        self.cancel_delay = cancel_delay;
        self
    }

    /// Asks `provider` for credentials on each new connection, in place of the URL's.
    ///
    /// It runs in a tokio runtime on a thread of its own. If it fails, panics or outlasts
    /// `connect_timeout`, it is asked again, and a call that cannot wait for that gets
    /// [`LockError::Denied`].
    ///
    /// ```
    /// use lock_runtime::{Credentials, LockService};
    /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
    ///
    /// let builder = LockService::builder("redis://127.0.0.1").credentials(|| async {
    ///     fetch_token().await.map(|token| Credentials::new("app", token))
    /// });
    /// ```
    pub fn credentials<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.callbacks.credentials =
            Some(Arc::new(move || Box::pin(provider().map_err(|error| error.to_string()))));
        self
    }

    /// Rewrites each address that a Cluster or a sentinel announces, for servers behind NAT or a
    /// tunnel. The URL's own addresses are used as they are.
    ///
    /// ```
    /// use lock_runtime::LockService;
    ///
    /// let builder = LockService::builder("redis+cluster://127.0.0.1:17000")
    ///     .map_address(|_host, port| ("127.0.0.1".to_owned(), port + 10_000));
    /// ```
    pub fn map_address(
        mut self,
        map: impl Fn(&str, u16) -> (String, u16) + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.map_address = Some(Arc::new(map));
        self
    }

    /// Credentials for the sentinels themselves, in place of the URL's `sentinel_username` and
    /// `sentinel_password`.
    pub fn sentinel_credentials(self, credentials: Credentials) -> Self {
        self.edit_endpoint(|endpoint| {
            endpoint.sentinel_credentials = credentials;
            Ok(())
        })
    }

    /// Trusts these PEM certificates instead of the system's, as the URL's `tls_ca` does.
    ///
    /// Needs the feature `tls` or `tls-aws-lc-rs`.
    #[cfg(any(feature = "tls", feature = "tls-aws-lc-rs"))]
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.edit_endpoint(|endpoint| {
            endpoint.tls_options().map(|files| files.ca = Some(pem.into()))
        })
    }

    /// Shows Redis this PEM certificate, as the URL's `tls_cert` and `tls_key` do.
    ///
    /// Needs the feature `tls` or `tls-aws-lc-rs`.
    #[cfg(any(feature = "tls", feature = "tls-aws-lc-rs"))]
    pub fn tls_client(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.edit_endpoint(|endpoint| {
            let files = endpoint.tls_options()?;
            (files.certificate, files.key) = (Some(certificate.into()), Some(key.into()));
            Ok(())
        })
    }

    fn edit_endpoint(mut self, edit: impl FnOnce(&mut Endpoint) -> Result<(), LockError>) -> Self {
        if let Ok(Location::Redis(endpoint)) = &mut self.location
            && let Err(error) = edit(endpoint)
        {
            self.location = Err(error);
        }
        self
    }

    /// Checks the options and returns at once. The service connects when it can.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] for a bad URL, option or certificate file.
    pub fn build(self) -> Result<LockService, LockError> {
        match self.location {
            Ok(Location::Memory) => self.build_in_memory().map(|(service, _)| service),
            _ => self.build_with_store().map(|(service, _)| service),
        }
    }

    pub(crate) fn build_in_memory(self) -> Result<(LockService, Arc<MemoryStore>), LockError> {
        self.check()?;
        // A namespace that Redis would refuse should not pass in development.
        let layout = Layout::new(&self.namespace, false)?;
        let (handle, store) = Handle::start(self.timing(), |identity, _| {
            Arc::new(MemoryStore::new(identity.clone(), self.recovery_grace))
        })?;
        Ok((self.into_service(handle, "memory", layout.probe().into()), store))
    }

    pub(crate) fn build_with_store(self) -> Result<(LockService, Arc<RedisStore>), LockError> {
        self.check()?;
        let Location::Redis(endpoint) = self.location.clone()? else {
            return Err(LockError::config("memory:// has no locks that another process can see"));
        };
        let Self { io_timeout, connect_timeout, replica_acks, recovery_grace, .. } = self;
        let allows_eviction = endpoint.allows_eviction;
        let layout = Layout::new(&self.namespace, endpoint.deployment == Deployment::Cluster)?;
        // The store gives up a little before its callers do, so that they learn why.
        let timeouts = Timeouts { silence: io_timeout - io_timeout / 10, connect: connect_timeout };
        let connector =
            Connector::new(*endpoint, self.callbacks.clone(), self.lookup.clone(), timeouts)?;
        let probe = layout.probe().into();
        let settings =
            RedisSettings { connector, layout, replica_acks, recovery_grace, allows_eviction };
        let (handle, store) = Handle::start(self.timing(), |identity, outlet| {
            RedisStore::start(settings, identity, outlet)
        })?;
        Ok((self.into_service(handle, "redis", probe), store))
    }

    fn timing(&self) -> Timing {
        let Self { io_timeout, lead_grace, cancel_delay, .. } = *self;
        Timing { io_timeout, lead_grace, cancel_delay }
    }

    fn check(&self) -> Result<(), LockError> {
        check_ttl(self.defaults.ttl)?;
        if self.cancel_delay > Duration::from_secs(3600) {
            return Err(LockError::config("cancel_delay must be at most an hour"));
        }
        if self.recovery_grace > Duration::from_secs(3600) {
            return Err(LockError::config("recovery_grace must be at most an hour"));
        }
        let timeouts = [("io_timeout", self.io_timeout), ("connect_timeout", self.connect_timeout)];
        for (name, timeout) in timeouts {
            if !(Duration::from_millis(10)..=Duration::from_secs(3600)).contains(&timeout) {
                return Err(LockError::config(format!("{name} must be between 10 ms and an hour")));
            }
        }
        Ok(())
    }

    fn into_service(
        self,
        handle: Handle,
        store_name: &'static str,
        probe: Arc<str>,
    ) -> LockService {
        let Self { namespace, fail_open, defaults, .. } = self;
        LockService(Arc::new(Client { handle, store_name, namespace, fail_open, defaults, probe }))
    }

    /// Builds the service, and fails if Redis cannot be used now.
    ///
    /// # Errors
    ///
    /// Those of [`build`](Self::build). [`LockError::Unavailable`] if Redis does not answer,
    /// [`LockError::Denied`] if it refuses the credentials or its ACL lacks a command, and
    /// [`LockError::Config`] if the server or its certificate does not suit the URL, or if the server
    /// may [evict](Self::allow_eviction).
    pub async fn connect(self) -> Result<LockService, LockError> {
        if let Ok(Location::Memory) = self.location {
            return self.build();
        }
        let (service, store) = self.build_with_store()?;
        let connected = service.0.handle.run(async move { store.connect().await }).await?;
        connected.map_err(|fault| fault.to_error())?;
        Ok(service)
    }
}

impl fmt::Debug for LockServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.location.as_ref().map(|location| match location {
            Location::Memory => &[][..],
            Location::Redis(endpoint) => &endpoint.addresses,
        });
        f.debug_struct("LockServiceBuilder")
            .field("servers", &servers)
            .field("namespace", &self.namespace)
            .field("io_timeout", &self.io_timeout)
            .field("connect_timeout", &self.connect_timeout)
            .field("replica_acks", &self.replica_acks)
            .field("fail_open", &self.fail_open)
            .finish_non_exhaustive()
    }
}
