use std::collections::HashMap;

use crate::{Server, eventually};

/// A primary, its replicas, and three sentinels that know it as `main`.
pub struct Sentinels {
    /// The first starts as the primary.
    pub servers: Vec<Server>,
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    pub fn start(replicas: u32) -> Self {
        Self::with_config(replicas, "", "")
    }

    pub fn with_config(replicas: u32, server_config: &str, sentinel_config: &str) -> Self {
        let mut servers = vec![Server::with_config(server_config)];
        let port = servers[0].port();
        servers.extend(
            (0..replicas).map(|_| {
                Server::with_config(&format!("replicaof 127.0.0.1 {port}\n{server_config}"))
            }),
        );
        eventually("the replicas follow", || servers[0].is_replicated(replicas));

        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 2000\n{sentinel_config}"
        );
        let sentinels = (0..3).map(|_| Server::sentinel(&config)).collect();
        Self { servers, sentinels }
    }

    /// Waits until the sentinels know each other and every replica, as a failover needs.
    pub fn await_quorum(&self) {
        let known = |sentinel: &Server, what| {
            sentinel.call::<Vec<redis::Value>>(&["SENTINEL", what, "main"]).len()
        };
        let is_ready = |sentinel| {
            known(sentinel, "SENTINELS") == 2
                && known(sentinel, "REPLICAS") == self.servers.len() - 1
        };
        eventually("the sentinels have met", || self.sentinels.iter().all(is_ready));
    }

    pub fn addresses(&self) -> String {
        self.sentinels.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.addresses())
    }

    /// The index of the server that the first sentinel calls the primary.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
        self.servers.iter().position(|server| server.port() == port).unwrap()
    }

    /// Waits until the sentinels agree on a primary that every other server follows. It demotes a
    /// former primary itself, which the sentinels would do only after some ten seconds.
    pub fn settle(&self) {
        eventually("the servers follow one primary", || {
            let Some(primary) = self.undisputed_primary() else { return false };
            let port = primary.port().to_string();
            let follows = |server: &Server| {
                if server.info("master_port").as_ref() != Some(&port) {
                    let _ = server.try_call::<()>(&["REPLICAOF", "127.0.0.1", &port]);
                }
                server.is_synced_replica()
            };
            self.servers.iter().filter(|server| server.port() != primary.port()).all(follows)
                && primary.is_replicated(self.servers.len() as u32 - 1)
        });
    }

    /// The primary, unless a sentinel doubts it, names another, or is replacing it.
    fn undisputed_primary(&self) -> Option<&Server> {
        let opinion = |sentinel: &Server| {
            let state: HashMap<String, String> =
                sentinel.try_call(&["SENTINEL", "MASTER", "main"]).ok()?;
            state["port"].parse::<u16>().ok().filter(|_| state["flags"] == "master")
        };
        let opinions: Vec<_> = self.sentinels.iter().map(opinion).collect();
        let is_named = |server: &&Server| opinions.iter().all(|&port| port == Some(server.port()));
        self.servers.iter().find(is_named).filter(|server| server.is_primary())
    }

    /// Promotes a replica while the primary still runs.
    pub fn force_failover(&self) {
        let old = self.primary();
        // A sentinel refuses while a failover is under way, and abandons one that is slow.
        eventually("another server is the primary", || {
            let replaced = self.primary() != old;
            if !replaced && self.undisputed_primary().is_some() && self.primary() == old {
                let _ = self.sentinels[0].try_call::<()>(&["SENTINEL", "FAILOVER", "main"]);
            }
            replaced
        });
    }
}
