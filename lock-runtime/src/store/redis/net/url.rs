//! Reads a URL. No error repeats any part of it, since a password can be anywhere in a bad one.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::address::Address;
use super::credentials::Credentials;
use super::pasted;
use crate::model::LockError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Deployment {
    Standalone,
    Cluster,
    Sentinel { master: String },
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub deployment: Deployment,
    /// The server, the seed nodes or the sentinels. Never empty.
    pub addresses: Vec<Address>,
    pub database: u32,
    pub credentials: Credentials,
    pub sentinel_credentials: Credentials,
    pub tls: Option<TlsOptions>,
    pub recovery_grace: Option<Duration>,
    pub allows_eviction: bool,
}

/// The certificates and the key are PEM text.
#[derive(Clone, Default)]
pub(crate) struct TlsOptions {
    pub ca: Option<Vec<u8>>,
    pub certificate: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub server_name: Option<String>,
    pub insecure: bool,
}

const SCHEMES: &str = "the URL must start with redis://, rediss://, unix://, redis+cluster://, \
                       rediss+cluster://, redis+sentinel:// or rediss+sentinel://";
const ENCODING: &str = "in a password, percent-encode / ? # @ and %";

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, LockError> {
        let text = text.trim();
        Self::parse_url(text).map_err(|error| {
            match (pasted::url_for_option_list(text), pasted::leftover(text), error) {
                (Some(url), ..) => LockError::config(format!(
                    "this is another client's connection string; write {url}, and {ENCODING}"
                )),
                (_, Some(hint), LockError::Config { reason }) => {
                    LockError::config(format!("{hint}: {reason}"))
                }
                (.., error) => error,
            }
        })
    }

    fn parse_url(text: &str) -> Result<Self, LockError> {
        let bad = LockError::config;
        let (scheme, rest) = text.split_once("://").ok_or_else(|| bad(SCHEMES))?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (secure, kind) = match (transport, kind) {
            ("unix", "") => (false, "unix"),
            ("redis" | "valkey", "" | "cluster" | "sentinel" | "unix") => (false, kind),
            ("rediss" | "valkeys", "" | "cluster" | "sentinel") => (true, kind),
            _ => return Err(bad(SCHEMES)),
        };
        let (rest, insecure) =
            rest.strip_suffix("#insecure").map_or((rest, false), |rest| (rest, true));
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if rest.contains('#') || kind != "unix" && tail.contains('@') {
            return Err(LockError::config(format!("the URL has a stray # or @; {ENCODING}")));
        }
        let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));

        let mut endpoint = Self {
            deployment: Deployment::Standalone,
            addresses: Vec::new(),
            database: 0,
            credentials: Credentials { username: decode(username)?, password: decode(password)? },
            sentinel_credentials: Credentials::default(),
            tls: secure.then(TlsOptions::default),
            recovery_grace: None,
            allows_eviction: false,
        };
        if insecure {
            endpoint.tls_options()?.insecure = true;
        }
        let mut database = path.trim_matches('/');
        match kind {
            "unix" if hosts.is_empty() && !database.is_empty() => {
                endpoint.addresses.push(Address::Unix(decode(path)?.into()));
                database = "";
            }
            "unix" => {
                return Err(bad("a socket needs its whole path, as in unix:///run/redis.sock"));
            }
            "cluster" => endpoint.deployment = Deployment::Cluster,
            "sentinel" => {
                let master;
                (master, database) = database.split_once('/').unwrap_or((database, ""));
                if master.is_empty() {
                    return Err(bad(
                        "a Sentinel URL ends in the master's name: redis+sentinel://host:26379/name",
                    ));
                }
                endpoint.deployment = Deployment::Sentinel { master: decode(master)? };
            }
            _ if hosts.contains(',') => {
                return Err(bad("several hosts need redis+cluster:// or redis+sentinel://"));
            }
            _ => {}
        }
        if kind != "unix" {
            let port = if kind == "sentinel" { 26379 } else { 6379 };
            endpoint.addresses =
                hosts.split(',').map(|host| address(host, port)).collect::<Result<_, _>>()?;
        }
        if !database.is_empty() {
            endpoint.set("db", database.to_owned())?;
        }
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or(("", ""));
            endpoint.set(name, decode(value)?)?;
        }
        if endpoint.deployment == Deployment::Cluster && endpoint.database != 0 {
            return Err(bad("Redis Cluster has only database 0"));
        }
        Ok(endpoint)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), LockError> {
        let read = || {
            std::fs::read(&value)
                .map_err(|error| LockError::config(format!("cannot read {name}: {error}")))
        };
        match name {
            "db" => {
                let number = value.parse();
                self.database =
                    number.map_err(|_| LockError::config("the database must be a number"))?;
            }
            "user" => self.credentials.username = value,
            "pass" => self.credentials.password = value,
            "sentinel_username" => self.sentinel_credentials.username = value,
            "sentinel_password" => self.sentinel_credentials.password = value,
            "tls_ca" => self.tls_options()?.ca = Some(read()?),
            "tls_cert" => self.tls_options()?.certificate = Some(read()?),
            "tls_key" => self.tls_options()?.key = Some(read()?),
            "tls_server_name" => self.tls_options()?.server_name = Some(value),
            "recovery_grace" => {
                let bad = |_| LockError::config("recovery_grace must be a time, such as 3s or 0");
                self.recovery_grace = Some(humantime::parse_duration(&value).map_err(bad)?);
            }
            "allow_eviction" => {
                let bad = |_| LockError::config("allow_eviction must be true or false");
                self.allows_eviction = value.parse().map_err(bad)?;
            }
            // A URL is often shared with another client.
            _ => pasted::judge_parameter(name, &value, self.tls.is_some())
                .map_err(LockError::config)?,
        }
        Ok(())
    }

    pub fn tls_options(&mut self) -> Result<&mut TlsOptions, LockError> {
        let plain = || {
            LockError::config(
                "certificates and other TLS options need a URL that starts with rediss",
            )
        };
        self.tls.as_mut().ok_or_else(plain)
    }
}

fn decode(text: &str) -> Result<String, LockError> {
    let decoded = percent_decode_str(text).decode_utf8().map(String::from);
    decoded.map_err(|_| LockError::config(format!("the URL does not decode to UTF-8; {ENCODING}")))
}

fn address(text: &str, default_port: u16) -> Result<Address, LockError> {
    let bad = |cause: &dyn fmt::Display| {
        LockError::config(format!(
            "the URL has a bad host or port ({cause}); write IPv6 as [::1]:6379"
        ))
    };
    let url = Url::parse(&format!("redis://{}", text.trim())).map_err(|error| bad(&error))?;
    let host = match url.host().ok_or_else(|| bad(&"empty host"))? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    // No lookup would find it, and that would pass for an outage.
    if !host.chars().all(|c| c == ':' || pasted::is_in_host_names(c)) {
        return Err(bad(&"a character that no host name has"));
    }
    Ok(Address::Tcp { host, port: url.port().unwrap_or(default_port) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(url: &str) -> Vec<String> {
        Endpoint::parse(url).unwrap().addresses.iter().map(Address::to_string).collect()
    }

    #[test]
    fn reads_hosts_with_the_default_port_of_their_deployment() {
        assert_eq!(addresses(" REDIS://cache/\r\n"), ["cache:6379"]);
        assert_eq!(addresses("redis+cluster://a:1, [::1],b"), ["a:1", "[::1]:6379", "b:6379"]);
        assert_eq!(addresses("redis+sentinel://a,b:2/main"), ["a:26379", "b:2"]);
        assert_eq!(addresses("unix:///run/my%20redis.sock?db=2"), ["/run/my redis.sock"]);
    }

    #[test]
    fn reads_both_sets_of_credentials() {
        let url = "redis+sentinel://app:p%2Fa@ss+@a/main/3?sentinel_password=x+%40";
        let endpoint = Endpoint::parse(url).unwrap();
        assert_eq!(endpoint.credentials.username, "app");
        assert_eq!(endpoint.credentials.password, "p/a@ss+");
        assert_eq!(endpoint.sentinel_credentials.password, "x+@");
        assert_eq!(endpoint.deployment, Deployment::Sentinel { master: "main".into() });
        assert_eq!(endpoint.database, 3);
    }
}
