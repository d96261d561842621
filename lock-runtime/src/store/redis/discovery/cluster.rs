//! Keeps track of which Cluster node has which slots.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::store::redis::net::{
    Address, Backoff, ConnectFor, Connector, Node, SideConnection, WATCH_INTERVAL, fault,
};
use crate::store::{Fault, FaultKind};

/// Between questions to seeds that cannot be reached, while jobs may wait for them. A call
/// with no timeout sees several within the default `io_timeout`.
const PAUSE: Backoff = Backoff::millis(150, 150);

/// Between other questions. It grows while they are refused, or fail with no job waiting, to the
/// longest pause of an idle link.
const LONG_PAUSE: Backoff = Backoff::millis(150, 1500);

/// How many nodes take turns to be asked, so that a frozen one delays little. Two is the fewest that
/// does that.
const MAP_SOURCES: usize = 2;

/// After this many questions a source gives way to another node, in case its view is stale. They
/// take about the 15 s of Redis's default `cluster-node-timeout`.
const TERM: u32 = 50;

/// With no recheck for this long, the sources' connections are closed. It outlasts several of
/// the longest pauses, so none is closed during a failover.
const IDLE: Duration = Duration::from_secs(10);

/// Each range of slots, with its primary first and then its replicas.
type Shards = Vec<(RangeInclusive<u16>, Vec<Address>)>;

pub(in crate::store::redis) type Primaries = Vec<(RangeInclusive<u16>, Node)>;

/// Reports the primaries at the start, whenever `recheck` is rung, and when the URL's names move.
pub(in crate::store::redis) async fn follow(
    connector: &Arc<Connector>,
    recheck: &Notify,
    report: impl Fn(Result<Primaries, Fault>),
) {
    let mut shards = ask_seeds(connector, PAUSE, |fault| report(Err(fault))).await;
    let mut known_peers = HashSet::new();
    loop {
        let moved = async {
            await_new_peer(connector, &mut known_peers).await;
            ask_seeds(connector, LONG_PAUSE, drop).await
        };
        shards = tokio::select! {
            shards = moved => shards,
            never = answer_rechecks(connector, shards, recheck, |found| report(Ok(found))) => never,
        };
    }
}

async fn look_up_seeds(connector: &Connector) -> HashSet<SocketAddr> {
    let lookups = connector.endpoint.addresses.iter().map(|seed| connector.look_up(seed));
    join_all(lookups).await.into_iter().flatten().collect()
}

/// Ends when a name in the URL leads elsewhere than is `known`, which may be to another Cluster.
async fn await_new_peer(connector: &Arc<Connector>, known: &mut HashSet<SocketAddr>) {
    loop {
        sleep(WATCH_INTERVAL).await;
        let found = look_up_seeds(connector).await;
        if !found.is_empty() && found != *known {
            *known = found;
            return;
        }
    }
}

/// Asks until one answers.
async fn ask_seeds(
    connector: &Arc<Connector>,
    pause: Backoff,
    on_failure: impl Fn(Fault),
) -> Shards {
    let seeds = &connector.endpoint.addresses;
    let question = async |mut source: MapSource, pause| {
        sleep(pause).await;
        let answer = source.ask().await;
        (source, answer)
    };
    let sources = seeds.iter().map(|seed| MapSource::new(connector, Node::InUrl(seed.clone())));
    let mut asked: FuturesUnordered<_> =
        sources.map(|source| question(source, Duration::ZERO)).collect();
    let mut faults = HashMap::new();
    loop {
        let (source, answer) = asked.select_next_some().await;
        let fault = match answer {
            Ok(shards) => return shards,
            Err(fault) => fault,
        };
        let pause = match fault.kind {
            // The attempt goes on, and is timed only while it is awaited.
            _ if fault::is_silence(&fault) => Duration::ZERO,
            FaultKind::Outage => pause.after(source.questions),
            _ => LONG_PAUSE.after(source.questions),
        };
        faults.insert(source.connection.node.address().clone(), fault);
        asked.push(question(source, pause));
        if seeds.iter().all(|seed| faults.contains_key(seed))
            && let Some(gravest) = fault::gravest(faults.values())
        {
            on_failure(gravest);
        }
    }
}

/// Never ends.
async fn answer_rechecks(
    connector: &Arc<Connector>,
    shards: Shards,
    recheck: &Notify,
    report: impl Fn(Primaries),
) -> Shards {
    let mut nodes = candidates(connector, &shards);
    report(primaries(shards));
    let (mut idle, mut asked) = (VecDeque::<MapSource>::new(), FuturesUnordered::new());
    let (mut turn, mut must_ask, mut next_question) =
        (fastrand::usize(..1024), false, Instant::now());
    let (mut answered_at, mut refusals) = (Instant::now(), 0_u32);
    loop {
        tokio::select! {
            () = recheck.notified(), if !must_ask => must_ask = true,
            () = sleep_until(next_question), if must_ask && asked.len() < MAP_SOURCES => {
                let mut source = match idle.len() + asked.len() {
                    MAP_SOURCES.. => idle.pop_front(),
                    _ => None,
                }
                .unwrap_or_else(|| {
                    turn += 1;
                    MapSource::new(connector, nodes[turn % nodes.len()].clone())
                });
                asked.push(async move {
                    let answer = source.ask().await;
                    (source, answer)
                });
                (must_ask, next_question) = (false, Instant::now() + LONG_PAUSE.after(refusals));
            }
            Some((source, answer)) = asked.next() => match answer {
                Ok(shards) => {
                    refusals = 0;
                    nodes = candidates(connector, &shards);
                    report(primaries(shards));
                    answered_at = Instant::now();
                    idle.extend(Some(source).filter(|source| source.questions < TERM));
                }
                Err(fault) => {
                    must_ask = true;
                    refusals = refusals.saturating_add((fault.kind != FaultKind::Outage).into());
                }
            },
            () = sleep_until(answered_at + IDLE), if !idle.is_empty() => idle.clear(),
        }
    }
}

/// Every node, and the seeds in case all of those have changed.
fn candidates(connector: &Connector, shards: &Shards) -> Vec<Node> {
    let mut announced: Vec<_> = shards.iter().flat_map(|(_, nodes)| nodes).collect();
    announced.sort();
    announced.dedup();
    let seeds = connector.endpoint.addresses.iter().filter(|seed| !announced.contains(seed));
    let seeds: Vec<_> = seeds.cloned().map(Node::InUrl).collect();
    announced.into_iter().cloned().map(Node::Announced).chain(seeds).collect()
}

fn primaries(shards: Shards) -> Primaries {
    shards.into_iter().map(|(slots, mut nodes)| (slots, Node::Announced(nodes.remove(0)))).collect()
}

/// A node that is asked for the map of slots.
struct MapSource {
    connection: SideConnection,
    questions: u32,
}

impl MapSource {
    fn new(connector: &Arc<Connector>, node: Node) -> Self {
        Self {
            connection: SideConnection::new(connector.clone(), node, ConnectFor::ClusterMap),
            questions: 0,
        }
    }

    async fn ask(&mut self) -> Result<Shards, Fault> {
        self.questions = self.questions.saturating_add(1);
        self.connection.connect().await?;
        let explain = |fault: Fault| match fault.kind {
            FaultKind::Config | FaultKind::Unexplained => {
                let advice = "if it is not a Cluster node, use redis://";
                Fault::new(fault.kind, format!("{}; {advice}", fault.reason))
            }
            _ => fault,
        };
        let ranges: Vec<Vec<Value>> =
            self.connection.ask(&["CLUSTER", "SLOTS"]).await.map_err(explain)?;
        let node = self.connection.node.address();
        let shards: Shards = ranges.iter().filter_map(|range| read_range(range, node)).collect();
        if shards.is_empty() {
            return Err(Fault::new(FaultKind::Hindered, format!("{node} knows of no slots")));
        }
        Ok(shards)
    }
}

fn read_range(range: &[Value], source: &Address) -> Option<(RangeInclusive<u16>, Vec<Address>)> {
    let [first, last, nodes @ ..] = range else { return None };
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let nodes: Vec<_> = nodes.iter().map_while(|node| read_node(node, source)).collect();
    (!nodes.is_empty()).then_some((number(first)?..=number(last)?, nodes))
}

/// No host means the answering node's. `?` means that the node should announce a name and has none.
fn read_node(node: &Value, source: &Address) -> Option<Address> {
    let [host, port, rest @ ..] = node.as_sequence()? else { return None };
    let mut host = redis::from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
    if let ("?", [_id, metadata, ..]) = (&*host, rest) {
        let metadata = redis::from_redis_value_ref::<HashMap<String, String>>(metadata);
        host = metadata.ok().and_then(|mut metadata| metadata.remove("ip")).unwrap_or_default();
    }
    Some(source.neighbour(&host, redis::from_redis_value_ref(port).ok()?))
}
