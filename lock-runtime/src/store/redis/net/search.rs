//! Looks for the primary behind an address that may also lead to replicas, as a balancer with no
//! role check does, or a name with several addresses.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::fault;
use crate::store::{Fault, FaultKind};

/// A balancer that picks at random among a primary and five replicas misses the primary this often
/// in a row once in 100,000 searches.
const MOST_DIALS: u32 = 64;

/// For this long after a replica has answered, a dial that fails may have met only a dead replica.
/// A link that has no connection dials at least six times in it.
const REPLICA_REMEMBERED: Duration = Duration::from_secs(10);

/// What earlier searches of the address have shown.
#[derive(Default)]
pub(super) struct Sightings(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    replica_at: Option<Instant>,
    /// The last search found no primary. Until one does, each tries an address only until it comes
    /// up again, so that a replica gets no flood of connections.
    was_in_vain: bool,
}

pub(super) struct Search<'a> {
    sightings: &'a Sightings,
    dials: u32,
    /// Where the replicas were that this search has met.
    pub replicas: Vec<SocketAddr>,
}

impl Sightings {
    pub fn search(&self) -> Search<'_> {
        Search { sightings: self, dials: 0, replicas: Vec::new() }
    }
}

impl Search<'_> {
    pub fn on_found(&self) {
        self.sightings.0.lock().was_in_vain = false;
    }

    /// `Ok` if another dial is to be made, and otherwise the fault of the whole search.
    pub fn on_failure(&mut self, fault: Fault, peer: Option<SocketAddr>) -> Result<(), Fault> {
        let mut seen = self.sightings.0.lock();
        let is_replica = fault::is_replica(&fault);
        let is_dead = fault.kind == FaultKind::Outage || fault::is_hang_up(&fault);
        if is_replica {
            seen.replica_at = Some(Instant::now());
        }
        let Some(replica_at) = seen.replica_at.filter(|_| is_replica || is_dead) else {
            return Err(fault);
        };
        let new_peer = peer.filter(|peer| is_replica && !self.replicas.contains(peer));
        self.replicas.extend(new_peer);
        self.dials += 1;
        if self.dials < MOST_DIALS && (new_peer.is_some() || !seen.was_in_vain) {
            return Ok(());
        }
        seen.was_in_vain = true;
        if is_dead && replica_at.elapsed() < REPLICA_REMEMBERED {
            let reason = format!("{}; it also leads to a replica", fault.reason);
            return Err(Fault::new(FaultKind::Hindered, reason));
        }
        Err(fault)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lock_harness::{PATIENCE, Server};

    use super::*;
    use crate::store::redis::net::{
        Callbacks, ConnectFor, Connector, Endpoint, Lookup, Node, Timeouts,
    };

    #[tokio::test]
    async fn a_name_that_lists_replicas_first_leads_to_the_primary() {
        let primary = Server::start();
        let config = format!("replicaof 127.0.0.1 {}", primary.port());
        let replicas = [(); 2].map(|()| Server::with_config(&config));
        let peers = [&replicas[0], &replicas[1], &primary]
            .map(|it| it.address().parse::<SocketAddr>().unwrap());
        let lookup = Lookup(Arc::new(move |_, _| Box::pin(async move { Ok(peers.into()) })));
        let endpoint = Endpoint::parse("redis://name").unwrap();
        let node = Node::InUrl(endpoint.addresses[0].clone());
        let timeouts = Timeouts { silence: PATIENCE, connect: PATIENCE };
        let connector = Connector::new(endpoint, Callbacks::default(), lookup, timeouts).unwrap();
        for _ in 0..5 {
            let (wire, _) =
                connector.open(&node, ConnectFor::Locks, &Arc::default()).await.unwrap();
            assert_eq!(wire.peer, Some(peers[2]));
        }
    }
}
