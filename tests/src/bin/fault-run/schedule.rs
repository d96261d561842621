//! Which faults come, and in what order. The seed alone decides.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use lock_harness::Flow;

use crate::deployment::Topology;
use crate::history::{Key, WORKERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum FaultKind {
    WorkerKilled,
    WorkerFrozen,
    /// From every server and sentinel, while the other workers go on.
    WorkerCutOff,
    /// A primary, from every worker. It still reaches the other servers.
    ServerCutOff,
    ServerFrozen,
    /// Killed, and started again from its append-only file.
    ServerKilled,
    /// Killed, and started again with no data.
    ServerWiped,
    ReplicaKilled,
    SentinelKilled,
    /// Started again once its replica has taken over.
    PrimaryKilled,
    /// Thawed once its replica has taken over, so that it wakes up thinking itself the primary.
    PrimaryFrozen,
    FailoverForced,
    SlotMigrated,
}

impl FaultKind {
    /// How often it comes. Those that take seconds are rare.
    fn weight(self, topology: Topology) -> usize {
        use Topology::{Cluster, Sentinel, Standalone};
        match (self, topology) {
            (Self::WorkerFrozen | Self::WorkerCutOff, _) => 9,
            (Self::WorkerKilled | Self::ServerCutOff | Self::ServerFrozen, _) => 6,
            (Self::ServerKilled, Standalone) | (Self::SlotMigrated, Cluster) => 6,
            (Self::ServerWiped, Standalone) => 3,
            (Self::ReplicaKilled | Self::FailoverForced, Sentinel | Cluster) => 2,
            (Self::PrimaryKilled | Self::PrimaryFrozen, Sentinel | Cluster) => 1,
            (Self::SentinelKilled, Sentinel) => 1,
            _ => 0,
        }
    }
}

/// A fault and its particulars, of which each kind uses some.
#[derive(Clone, Copy, Debug)]
pub struct Blow {
    pub kind: FaultKind,
    pub worker: usize,
    /// Picks the server or the slot.
    pub key: Key,
    pub flow: Flow,
    /// From well within a lease to well beyond one.
    pub length: Duration,
    /// How long the workers are left in peace first.
    pub calm: Duration,
}

/// Every kind once, so that a short run meets them all, and then kinds by weight, without end.
pub fn schedule(topology: Topology, mut rng: Rng) -> impl Iterator<Item = Blow> {
    let kinds = FaultKind::value_variants().iter().copied();
    let weighted: Vec<_> =
        kinds.flat_map(|kind| std::iter::repeat_n(kind, kind.weight(topology))).collect();
    let mut unmet = weighted.clone();
    unmet.dedup();
    rng.shuffle(&mut unmet);
    let flows =
        [Flow::Cut, Flow::BlackHole, Flow::HoldReplies, Flow::Delayed(Duration::from_millis(200))];
    std::iter::repeat_with(move || Blow {
        kind: unmet.pop().unwrap_or_else(|| weighted[rng.usize(..weighted.len())]),
        worker: rng.usize(..WORKERS),
        key: Key(rng.u16(..Key::LONG.end)),
        flow: flows[rng.usize(..flows.len())],
        length: Duration::from_millis(rng.u64(50..800)),
        calm: Duration::from_millis(rng.u64(..300)),
    })
}
