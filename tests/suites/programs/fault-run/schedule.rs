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
    /// Every worker has a surge of callers.
    Overload,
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
            (Self::Overload, _) | (Self::ServerWiped, Standalone) => 3,
            (Self::ReplicaKilled | Self::FailoverForced, Sentinel | Cluster) => 2,
            (Self::PrimaryKilled | Self::PrimaryFrozen, Sentinel | Cluster) => 1,
            (Self::SentinelKilled, Sentinel) => 1,
            _ => 0,
        }
    }

    /// Whether it leaves the servers themselves alone, and so can join any other fault. Two that
    /// strike servers could take both copies of a lock, which no promise covers.
    pub fn spares_servers(self) -> bool {
        matches!(
            self,
            Self::WorkerKilled
                | Self::WorkerFrozen
                | Self::WorkerCutOff
                | Self::Overload
                | Self::ServerCutOff
        )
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
}

/// Faults that are repaired together.
pub struct Round {
    /// How long the workers are left in peace first.
    pub calm: Duration,
    pub first: Blow,
    /// Each comes this long after the first.
    pub others: Vec<(Duration, Blow)>,
}

impl Blow {
    fn draw(kind: FaultKind, rng: &mut Rng) -> Self {
        let delayed = Flow::Delayed(Duration::from_millis(200));
        let flows = [Flow::Cut, Flow::BlackHole, Flow::HoldReplies, delayed];
        Self {
            kind,
            worker: rng.usize(..WORKERS),
            key: Key(rng.u16(..Key::LONG.end)),
            flow: flows[rng.usize(..flows.len())],
            length: Duration::from_millis(rng.u64(50..800)),
        }
    }
}

/// Every kind once, so that a short run meets them all, and then kinds by weight, without end.
/// Of every three rounds, one has a single fault, one has two and one has three.
pub fn schedule(
    topology: Topology,
    only: Option<FaultKind>,
    mut rng: Rng,
) -> impl Iterator<Item = Round> {
    let kinds = FaultKind::value_variants().iter().copied();
    let weighted: Vec<_> =
        kinds.flat_map(|kind| std::iter::repeat_n(kind, kind.weight(topology))).collect();
    let joiners: Vec<_> = weighted.iter().copied().filter(|kind| kind.spares_servers()).collect();
    let mut unmet = weighted.clone();
    unmet.dedup();
    rng.shuffle(&mut unmet);
    assert!(only.is_none_or(|kind| unmet.contains(&kind)), "{only:?} is not for this deployment");
    (0..3).cycle().map(move |others| {
        let kind = unmet.pop().unwrap_or_else(|| weighted[rng.usize(..weighted.len())]);
        let first = Blow::draw(only.unwrap_or(kind), &mut rng);
        let calm = Duration::from_millis(rng.u64(..300));
        let other = |_| {
            let kind = joiners[rng.usize(..joiners.len())];
            (first.length.mul_f64(rng.f64() / 2.0), Blow::draw(kind, &mut rng))
        };
        let mut others: Vec<_> = (0..others).map(other).collect();
        // A new process that is the first to reach an empty Redis cannot know that it has forgotten.
        others.retain(|(_, it)| {
            (first.kind, it.kind) != (FaultKind::ServerWiped, FaultKind::WorkerKilled)
        });
        Round { calm, first, others }
    })
}
