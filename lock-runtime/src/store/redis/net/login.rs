//! The first words on a connection: who we are, and what the server is.

use std::collections::HashMap;

use redis::Value;

use super::credentials::Credentials;
use super::fault::{self, Meaning};
use super::url::Deployment;
use super::wire::Wire;
use crate::store::{Fault, FaultKind};

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConnectFor {
    Locks,
    ClusterMap,
    Sentinel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Resp3,
    /// A subscribed connection can do nothing else.
    Resp2,
    /// RESP2 from a proxy that hangs up on any command that it does not know.
    HangsUp,
}

impl Dialect {
    /// The fault of a wire on which `command` was the last thing sent.
    pub fn explain(self, fault: Fault, wire: &Wire, command: &str, fix: &str) -> Fault {
        if self == Self::HangsUp && fault::is_hang_up(&fault) {
            return fault::mistake(&wire.address, format!("it hangs up on {command}; {fix}"));
        }
        fault
    }
}

/// What a server says of itself as we log in.
#[derive(Clone, Copy)]
pub(super) struct Greeting {
    pub dialect: Dialect,
    pub connection_id: Option<i64>,
}

impl From<Dialect> for Greeting {
    fn from(dialect: Dialect) -> Self {
        Self { dialect, connection_id: None }
    }
}

pub(super) struct Login<'a> {
    pub credentials: &'a Credentials,
    pub connect_for: ConnectFor,
    pub deployment: &'a Deployment,
}

impl Login<'_> {
    pub async fn with_hello(&self, wire: &mut Wire) -> Result<Greeting, Fault> {
        let mut hello = redis::cmd("HELLO");
        hello.arg(3);
        if !self.credentials.is_empty() {
            hello.arg("AUTH").arg(self.credentials.user()).arg(&self.credentials.password);
        }
        match wire.ask(&hello).await? {
            // A proxy that has no HELLO may ask for AUTH before it says so.
            Value::ServerError(error)
                if error.code() == "NOAUTH" || Meaning::of(&error).may_be_unsupported() =>
            {
                self.without_hello(wire).await.map(|()| Dialect::Resp2.into())
            }
            Value::ServerError(error) => Err(self.refusal(&error, wire)),
            greeting => {
                let is_map = matches!(greeting, Value::Map(_));
                let fields = redis::from_redis_value(greeting).unwrap_or_default();
                self.check_role(&fields, wire)?;
                Ok(Greeting {
                    dialect: if is_map { Dialect::Resp3 } else { Dialect::Resp2 },
                    connection_id: fields
                        .get("id")
                        .and_then(|id| redis::from_redis_value_ref(id).ok()),
                })
            }
        }
    }

    pub async fn without_hello(&self, wire: &mut Wire) -> Result<(), Fault> {
        let mut command = redis::Cmd::new();
        match self.credentials.user() {
            _ if self.credentials.is_empty() => command.arg("PING"),
            "default" => command.arg("AUTH").arg(&self.credentials.password),
            user => command.arg("AUTH").arg(user).arg(&self.credentials.password),
        };
        match wire.ask(&command).await? {
            Value::ServerError(error) => Err(self.refusal(&error, wire)),
            _ => Ok(()),
        }
    }

    fn refusal(&self, error: &redis::ServerError, wire: &Wire) -> Fault {
        let fault = fault::of_reply(error, &wire.address);
        let advice = match (fault.kind, self.connect_for) {
            (FaultKind::Denied, ConnectFor::Sentinel) => {
                "; the sentinels have credentials of their own, even if they are the same: \
                 redis+sentinel://:PASSWORD@host/name?sentinel_password=PASSWORD"
            }
            (FaultKind::Denied, _) if self.credentials.is_empty() => {
                "; give the password in the URL, as in redis://:PASSWORD@host"
            }
            _ => "",
        };
        // No known server quotes a password in its own words, but an unknown command is echoed.
        let reason = match &*self.credentials.password {
            password if fault.blames_setup() && !password.is_empty() => {
                fault.reason.replace(password, "...")
            }
            _ => fault.reason.to_string(),
        };
        Fault::new(fault.kind, reason + advice)
    }

    /// A proxy may leave any field out.
    fn check_role(&self, greeting: &HashMap<String, Value>, wire: &Wire) -> Result<(), Fault> {
        let field = |name| match greeting.get(name) {
            Some(Value::BulkString(text)) => &text[..],
            _ => b"",
        };
        let expects_cluster = *self.deployment == Deployment::Cluster;
        let problem = match (field("mode"), self.connect_for) {
            (b"sentinel", ConnectFor::Sentinel) => return Ok(()),
            (_, ConnectFor::Sentinel) => "is not a Sentinel",
            (b"sentinel", _) => "is a Sentinel: use redis+sentinel://host:port/master-name",
            (b"cluster", _) if !expects_cluster => "is a Cluster node: use redis+cluster://",
            (_, ConnectFor::Locks) if matches!(field("role"), b"replica" | b"slave") => {
                return Err(fault::replica(&wire.address));
            }
            _ => return Ok(()),
        };
        Err(Fault::new(FaultKind::Config, format!("{} {problem}", wire.address)))
    }
}
