//! Opens one authenticated connection.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, PushInfo,
    RedisConnectionInfo, RedisResult, Value,
};

use super::fault;
use super::url::{Address, Deployment, Endpoint};
use crate::model::LockError;
use crate::store::{Fault, FaultKind};

/// A Redis user and its password. `Debug` does not show the password.
#[derive(Clone, Default)]
pub struct Credentials {
    pub(super) username: String,
    pub(super) password: String,
}

impl Credentials {
    /// For an ACL user. The user that `requirepass` protects is called `"default"`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With the `:` forgotten, a URL's password stands where the user should.
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(crate) type CredentialsProvider =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

/// PEM text.
#[derive(Clone, Default)]
pub(crate) struct TlsFiles {
    pub ca: Option<Vec<u8>>,
    pub certificate: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
}

impl fmt::Debug for TlsFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsFiles").finish_non_exhaustive()
    }
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Locks,
    ClusterMap,
    Sentinel,
}

pub(crate) struct Connector {
    pub endpoint: Endpoint,
    provider: Option<CredentialsProvider>,
    pub timeout: Duration,
}

impl Connector {
    pub fn new(
        endpoint: Endpoint,
        provider: Option<CredentialsProvider>,
        timeout: Duration,
    ) -> Result<Self, LockError> {
        let connector = Self { endpoint, provider, timeout };
        // Unreadable certificates should stop the start-up, not the first lock.
        connector.client(&connector.endpoint.addresses[0], RedisConnectionInfo::default())?;
        Ok(connector)
    }

    /// Runs `exchange` within the I/O timeout.
    pub async fn bounded<T>(
        &self,
        address: &Address,
        exchange: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Fault> {
        let result = tokio::time::timeout(self.timeout, exchange).await;
        result
            .map_err(|_| fault::timeout(address))?
            .map_err(|error| fault::classify(&error, address))
    }

    pub async fn open(
        &self,
        address: &Address,
        purpose: Purpose,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<MultiplexedConnection, Fault> {
        let Credentials { username, password } = self.credentials(purpose).await?;
        let mut settings = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        if !username.is_empty() || !password.is_empty() {
            let username = if username.is_empty() { "default" } else { &username };
            settings = settings.set_username(username).set_password(password);
        }
        if purpose == Purpose::Locks {
            settings = settings.set_db(self.endpoint.database.into());
        }
        let client = self
            .client(address, settings)
            .map_err(|error| Fault::new(FaultKind::Config, error.to_string()))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(move |push| {
                on_push(push);
                Ok::<_, ()>(())
            });
        let greet = async {
            let mut connection =
                client.get_multiplexed_async_connection_with_config(&config).await?;
            let hello = redis::cmd("HELLO").arg(3).query_async(&mut connection).await?;
            Ok((connection, hello))
        };
        let (connection, hello) = self.bounded(address, greet).await.map_err(|mut fault| {
            if fault.kind == FaultKind::Passing {
                fault.kind = FaultKind::Outage;
            }
            fault.unsent()
        })?;
        self.check_role(address, purpose, &hello).map_err(Fault::unsent)?;
        Ok(connection)
    }

    async fn credentials(&self, purpose: Purpose) -> Result<Credentials, Fault> {
        let provider = match (&self.provider, purpose) {
            (_, Purpose::Sentinel) => return Ok(self.endpoint.sentinel_credentials.clone()),
            (None, _) => return Ok(self.endpoint.credentials.clone()),
            (Some(provider), _) => provider.clone(),
        };
        // In a task of its own, a provider that panics does not take the link with it.
        let timeout = self.timeout;
        let reason = match tokio::spawn(
            async move { tokio::time::timeout(timeout, provider()).await },
        )
        .await
        {
            Ok(Ok(Ok(credentials))) => return Ok(credentials),
            Ok(Ok(Err(error))) => format!("failed: {error}"),
            Ok(Err(_)) => "took longer than io_timeout".to_owned(),
            Err(_) => "panicked".to_owned(),
        };
        Err(Fault::new(FaultKind::Denied, format!("the credentials provider {reason}")).unsent())
    }

    fn check_role(
        &self,
        address: &Address,
        purpose: Purpose,
        hello: &HashMap<String, Value>,
    ) -> Result<(), Fault> {
        let field = |name| match hello.get(name) {
            Some(Value::BulkString(text)) => &text[..],
            _ => b"",
        };
        let expects_cluster = self.endpoint.deployment == Deployment::Cluster;
        let (kind, problem) = match (field("mode"), purpose) {
            (b"sentinel", Purpose::Sentinel) => return Ok(()),
            (_, Purpose::Sentinel) => (FaultKind::Config, "is not a Sentinel"),
            (b"sentinel", _) => {
                (FaultKind::Config, "is a Sentinel: use redis+sentinel://host:port/master-name")
            }
            (b"cluster", _) if !expects_cluster => {
                (FaultKind::Config, "is a Cluster node: use redis+cluster://")
            }
            (b"standalone", _) if expects_cluster => {
                (FaultKind::Config, "is not a Cluster node: use redis://")
            }
            (_, Purpose::Locks) if field("role") == b"replica" => {
                (FaultKind::Outage, "is a read-only replica")
            }
            _ => return Ok(()),
        };
        Err(Fault::new(kind, format!("{address} {problem}")))
    }

    fn client(
        &self,
        address: &Address,
        settings: RedisConnectionInfo,
    ) -> Result<Client, LockError> {
        let target = match address.clone() {
            Address::Unix(path) => ConnectionAddr::Unix(path),
            Address::Tcp { host, port } if self.endpoint.tls.is_none() => {
                ConnectionAddr::Tcp(host, port)
            }
            Address::Tcp { host, port } => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
        };
        let info = target.into_connection_info().map_err(unusable)?;
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.endpoint.tls {
            Some(files) => tls_client(info, files.clone()),
            None => Client::open(info).map_err(unusable),
        }
    }
}

fn unusable(error: redis::RedisError) -> LockError {
    LockError::config(error.to_string())
}

#[cfg(feature = "tls")]
fn tls_client(info: redis::ConnectionInfo, files: TlsFiles) -> Result<Client, LockError> {
    // rustls panics if it has to choose a provider and cannot. This keeps one that is installed.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let holds_certificate =
        |pem: &Vec<u8>| String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE");
    if !files.ca.iter().chain(&files.certificate).all(holds_certificate) {
        return Err(LockError::config("a TLS certificate is not in PEM format"));
    }
    let client_tls = match (files.certificate, files.key) {
        (Some(client_cert), Some(client_key)) => {
            Some(redis::ClientTlsConfig { client_cert, client_key })
        }
        (None, None) => None,
        _ => return Err(LockError::config("tls_cert and tls_key go together")),
    };
    Client::build_with_tls(info, redis::TlsCertificates { client_tls, root_cert: files.ca })
        .map_err(unusable)
}

#[cfg(not(feature = "tls"))]
fn tls_client(_: redis::ConnectionInfo, _: TlsFiles) -> Result<Client, LockError> {
    Err(LockError::config("a rediss URL needs the `tls` feature of lock-runtime"))
}
