use std::collections::BTreeMap;
use std::ops::Range;

use redis::Value;

use crate::{Server, eventually};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

/// Three primaries, and after them a replica of each if asked for.
pub struct Cluster {
    pub servers: Vec<Server>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::form((0..PRIMARIES).map(|_| Self::node("cluster-node-timeout 15000")).collect())
    }

    /// Quick to fail over.
    pub fn with_replicas() -> Self {
        let config = "cluster-node-timeout 1000\ncluster-replica-validity-factor 0\ncluster-allow-replica-migration no";
        Self::form((0..2 * PRIMARIES).map(|_| Self::node(config)).collect())
    }

    /// One node with every slot. It redirects nothing, but wants a script's keys in one slot.
    pub fn of_one() -> Server {
        let server = Self::node("");
        add_slots(&server, 0..SLOTS);
        eventually("the node serves", || server.try_call::<bool>(&["EXISTS", "any"]).is_ok());
        server
    }

    pub fn node(config: &str) -> Server {
        Server::with_config(&format!(
            "cluster-enabled yes\ncluster-require-full-coverage no\n{config}"
        ))
    }

    /// Joins servers from [`Cluster::node`].
    pub fn form(servers: Vec<Server>) -> Self {
        let ports: Vec<_> = servers.iter().map(Server::port).collect();
        Self::form_on(servers, &ports)
    }

    /// As [`Cluster::form`], for nodes that meet on other ports, such as their TLS ones.
    pub fn form_on(servers: Vec<Server>, ports: &[u16]) -> Self {
        for (index, server) in servers.iter().enumerate() {
            server.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < PRIMARIES {
                add_slots(server, index * SLOTS / PRIMARIES..(index + 1) * SLOTS / PRIMARIES);
            }
            for earlier in &ports[..index] {
                server.run(&["CLUSTER", "MEET", "127.0.0.1", &earlier.to_string()]);
            }
        }
        for (primary, replica) in servers.iter().zip(&servers[PRIMARIES..]) {
            let id = node_id(primary);
            eventually("the replica knows its primary", || {
                replica.try_call::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok()
            });
        }
        let cluster = Self { servers };
        eventually("the cluster is whole", || cluster.is_whole());
        cluster
    }

    /// Whether every node runs, agrees on the roles, and has its replica.
    pub fn is_whole(&self) -> bool {
        let replicas = self.servers.len() - PRIMARIES;
        self.servers.iter().all(|server| {
            let text = |what| server.try_call::<String>(&["CLUSTER", what]).unwrap_or_default();
            let (info, nodes) = (text("INFO"), text("NODES"));
            info.contains("cluster_state:ok")
                && info.contains("cluster_slots_ok:16384")
                && nodes.matches("slave").count() == replicas
                && !["fail,", "fail ", "fail?"].iter().any(|flag| nodes.contains(flag))
                && (replicas == 0 || server.is_synced_replica() || server.is_replicated(1))
        })
    }

    /// Waits until the cluster is whole, and every node has the same primary for each slot.
    pub fn settle(&self) {
        eventually("the nodes agree", || {
            let maps: Vec<_> = self.servers.iter().map(slot_map).collect();
            maps.iter().all(|map| map.is_some() && *map == maps[0]) && self.is_whole()
        });
    }

    pub fn url(&self) -> String {
        let addresses: Vec<_> = self.servers.iter().map(Server::address).collect();
        format!("redis+cluster://{}", addresses.join(","))
    }

    /// The index of the primary that serves `key`.
    pub fn owner(&self, key: &str) -> usize {
        let serves = |server: &Server| server.try_call::<bool>(&["EXISTS", key]).is_ok();
        let mut owner = None;
        eventually("a node serves the key", || {
            owner = self.servers.iter().position(serves);
            owner.is_some()
        });
        owner.unwrap()
    }

    /// Marks the slot of `key` as moving to the next primary.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let from = self.owner(key);
        let others = self.servers.iter().cycle().skip(from + 1);
        let (from, to) =
            (&self.servers[from], { others }.find(|server| server.is_primary()).unwrap());
        let slot = from.call::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(to)]);
        Migration { from, to, slot }
    }
}

pub struct Migration<'a> {
    pub from: &'a Server,
    pub to: &'a Server,
    slot: String,
}

impl Migration<'_> {
    pub fn move_key(&self, key: &str) {
        self.from.run(&["MIGRATE", "127.0.0.1", &self.to.port().to_string(), key, "0", "5000"]);
    }

    pub fn finish(self) {
        while let Some(key) =
            self.from.call::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1"]).pop()
        {
            self.move_key(&key);
        }
        for server in [self.to, self.from] {
            server.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &node_id(self.to)]);
        }
    }
}

/// The first slot of each range, and the port of its primary.
fn slot_map(server: &Server) -> Option<BTreeMap<u16, u16>> {
    let ranges: Vec<Vec<Value>> = server.try_call(&["CLUSTER", "SLOTS"]).ok()?;
    let number = |value| redis::from_redis_value_ref(value).ok();
    ranges.iter().map(|range| number(&range[0]).zip(number(&range[2].as_sequence()?[1]))).collect()
}

fn add_slots(server: &Server, slots: Range<usize>) {
    let mut command = redis::cmd("CLUSTER");
    command.arg("ADDSLOTS").arg(slots.collect::<Vec<_>>());
    command.exec(&mut server.connection().unwrap()).unwrap();
}

fn node_id(server: &Server) -> String {
    server.call(&["CLUSTER", "MYID"])
}
