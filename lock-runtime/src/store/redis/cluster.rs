//! Keeps track of which Cluster node has which slots.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::Value;
use tokio::sync::Notify;

use super::connector::{Connector, Purpose};
use super::url::Address;
use crate::store::{Fault, FaultKind};

const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// How many nodes are asked at once, so that a frozen one delays nothing. They take turns, so
/// that one with a stale view cannot always answer first.
const WITNESSES: usize = 2;

/// Each range of slots, with its primary first and then its replicas.
type Shards = Vec<(RangeInclusive<u16>, Vec<Address>)>;

/// Reports the primaries at the start, and again whenever `doubt` is rung.
pub(super) async fn follow(
    connector: &Connector,
    doubt: &Notify,
    report: impl Fn(Result<Vec<(RangeInclusive<u16>, Address)>, Fault>),
) {
    let seeds = &connector.endpoint.addresses;
    let (mut nodes, mut witnesses) = (seeds.clone(), seeds.len());
    for turn in 0.. {
        let asked = nodes.iter().cycle().skip(turn % nodes.len()).take(witnesses.min(nodes.len()));
        match first_answer(connector, asked).await {
            Ok(shards) => {
                (nodes, witnesses) = (seeds.clone(), WITNESSES);
                for node in shards.iter().flat_map(|(_, nodes)| nodes) {
                    if !nodes.contains(node) {
                        nodes.push(node.clone());
                    }
                }
                report(Ok(shards
                    .into_iter()
                    .map(|(slots, mut nodes)| (slots, nodes.remove(0)))
                    .collect()));
                doubt.notified().await;
            }
            Err(fault) => report(Err(fault)),
        }
        tokio::time::sleep(REFRESH_PAUSE).await;
    }
}

/// If all fail, a refusal outranks silence: a wrong password must not pass for an outage.
async fn first_answer(
    connector: &Connector,
    nodes: impl Iterator<Item = &Address>,
) -> Result<Shards, Fault> {
    let mut answers: FuturesUnordered<_> = nodes.map(|node| ask(connector, node)).collect();
    let mut worst = Fault::new(FaultKind::Outage, "no Cluster node is known");
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(shards) => return Ok(shards),
            Err(fault) if !worst.is_refusal() => worst = fault,
            Err(_) => {}
        }
    }
    Err(worst)
}

async fn ask(connector: &Connector, node: &Address) -> Result<Shards, Fault> {
    let mut connection = connector.open(node, Purpose::ClusterMap, drop).await?;
    let mut command = redis::cmd("CLUSTER");
    let ranges: Vec<Vec<Value>> =
        connector.bounded(node, command.arg("SLOTS").query_async(&mut connection)).await?;
    let shards: Shards = ranges.iter().filter_map(|range| read_range(range, node)).collect();
    if shards.is_empty() {
        return Err(Fault::new(FaultKind::Outage, format!("{node} knows of no slots")));
    }
    Ok(shards)
}

fn read_range(range: &[Value], witness: &Address) -> Option<(RangeInclusive<u16>, Vec<Address>)> {
    let [first, last, nodes @ ..] = range else { return None };
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let address = |node: &'_ Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        Some(witness.neighbour(&host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
    };
    let nodes: Vec<_> = nodes.iter().map_while(address).collect();
    (!nodes.is_empty()).then_some((number(first)?..=number(last)?, nodes))
}
