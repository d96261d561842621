//! The Redis under test. A lone server has an append-only file, and any other primary has one replica.

use lock_harness::{Cluster, Proxy, Sentinels, Server};

use crate::history::Key;

/// A killed process loses nothing that it has written, so no fsync is needed.
const APPEND_ONLY: &str = "appendonly yes\nappendfsync no\nauto-aof-rewrite-min-size 2mb";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Topology {
    Standalone,
    Sentinel,
    Cluster,
}

pub enum Deployment {
    Standalone(Server),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Deployment {
    pub fn start(topology: Topology) -> Self {
        let deployment = match topology {
            Topology::Standalone => Self::Standalone(Server::with_config(APPEND_ONLY)),
            Topology::Sentinel => {
                let sentinels = Sentinels::start(1);
                sentinels.await_quorum();
                Self::Sentinel(sentinels)
            }
            Topology::Cluster => Self::Cluster(Cluster::with_replicas()),
        };
        deployment.settle();
        deployment
    }

    /// Those that hold data.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Standalone(server) => std::slice::from_ref(server),
            Self::Sentinel(Sentinels { servers, .. }) | Self::Cluster(Cluster { servers }) => {
                servers
            }
        }
    }

    pub fn server_mut(&mut self, index: usize) -> &mut Server {
        match self {
            Self::Standalone(server) => server,
            Self::Sentinel(Sentinels { servers, .. }) | Self::Cluster(Cluster { servers }) => {
                &mut servers[index]
            }
        }
    }

    /// The servers' ports, and then the sentinels'.
    pub fn ports(&self) -> Vec<u16> {
        let sentinels = match self {
            Self::Sentinel(deployment) => &deployment.sentinels[..],
            _ => &[],
        };
        self.servers().iter().chain(sentinels).map(Server::port).collect()
    }

    /// `proxies` stand in front of [`Self::ports`].
    pub fn url_through(&self, proxies: &[Proxy]) -> String {
        let list = |proxies: &[Proxy]| {
            let address = |proxy: &Proxy| format!("127.0.0.1:{}", proxy.port());
            proxies.iter().map(address).collect::<Vec<_>>().join(",")
        };
        match self {
            Self::Standalone(_) => proxies[0].url(),
            Self::Sentinel(Sentinels { servers, .. }) => {
                format!("redis+sentinel://{}/main", list(&proxies[servers.len()..]))
            }
            Self::Cluster(_) => format!("redis+cluster://{}", list(proxies)),
        }
    }

    pub fn primary_of(&self, key: Key) -> usize {
        match self {
            Self::Standalone(_) => 0,
            Self::Sentinel(sentinels) => sentinels.primary(),
            Self::Cluster(cluster) => cluster.owner(&key.in_redis()),
        }
    }

    /// The primary that has `key`, and its replica.
    pub fn pair_of(&self, key: Key) -> (usize, usize) {
        let mut pair = None;
        lock_harness::eventually("the primary has a replica", || {
            let primary = self.primary_of(key);
            let port = Some(self.servers()[primary].port().to_string());
            let follows = |server: &Server| server.info("master_port") == port;
            pair = self.servers().iter().position(follows).map(|replica| (primary, replica));
            pair.is_some()
        });
        pair.unwrap()
    }

    /// Waits until every server serves, and every primary has its replica.
    pub fn settle(&self) {
        match self {
            Self::Standalone(server) => lock_harness::eventually("the server has loaded", || {
                server.try_call::<u64>(&["DBSIZE"]).is_ok()
            }),
            Self::Sentinel(sentinels) => sentinels.settle(),
            Self::Cluster(cluster) => cluster.settle(),
        }
    }

    pub fn lock_keys(&self) -> Vec<String> {
        self.servers().iter().flat_map(Server::lock_keys).collect()
    }
}
