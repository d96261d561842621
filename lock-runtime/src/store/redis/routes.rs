//! Which link serves which slots.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::layout::slot_of;
use super::link::{Context, EpochPlace, Health, Link, Route};
use super::net::{Address, Node};
use crate::store::ServerId;

/// A primary with a hundredth of the slots serves none of these once in 20,000 times.
const PROBE_CANDIDATES: u32 = 1000;

pub(super) struct Routes {
    /// Sorted. Empty until the primaries are first found.
    ranges: Vec<(RangeInclusive<u16>, ServerId)>,
    /// By [`ServerId`]. A primary keeps its number, and a new one takes the lowest that is free.
    servers: Vec<Server>,
    ids: HashMap<Address, ServerId>,
}

#[derive(Default)]
struct Server {
    health: Arc<Health>,
    link: Option<Link>,
}

impl Routes {
    /// `first` is the health of server 0, whichever that is at the time.
    pub fn new(first: Arc<Health>) -> Self {
        let servers = vec![Server { health: first, link: None }];
        Self { ranges: Vec::new(), servers, ids: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn server_of(&self, key: &str) -> Option<ServerId> {
        let slot = match &self.ranges[..] {
            [(_, only)] => return Some(*only),
            _ => slot_of(key),
        };
        let (slots, id) =
            self.ranges.get(self.ranges.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(*id)
    }

    pub fn link_of(&self, key: &str) -> Option<&Link> {
        self.link(self.server_of(key)?)
    }

    fn link(&self, id: ServerId) -> Option<&Link> {
        self.servers.get(id.0)?.link.as_ref()
    }

    pub fn has_slots(&self, address: &Address) -> bool {
        self.ids.get(address).is_some_and(|id| self.ranges.iter().any(|(_, owner)| owner == id))
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.servers.iter().filter_map(|server| server.link.as_ref())
    }

    pub fn health(&self, id: ServerId) -> Option<&Health> {
        self.servers.get(id.0).map(|server| &*server.health)
    }

    /// Where a redirection of `key` leads. One that names no host means the primary with that
    /// port, or else the host of the key's present owner.
    pub fn complete(&self, target: Address, key: &str) -> Option<Address> {
        let Address::Tcp { host, port } = &target else { return None };
        let has_port =
            |known: &&Address| matches!(known, Address::Tcp { port: p, .. } if p == port);
        let owner = self.link_of(key)?.route.node.address();
        let others: Vec<_> = self.ids.keys().filter(has_port).filter(|it| *it != owner).collect();
        Some(match (&**host, &others[..]) {
            ("" | "?", [only]) => (*only).clone(),
            _ => owner.neighbour(host, *port),
        })
    }

    /// Closes the links of servers that are no longer primaries.
    pub fn replace(
        &mut self,
        mut primaries: Vec<(RangeInclusive<u16>, Node)>,
        context: &Arc<Context>,
    ) {
        primaries.sort_by_key(|(slots, _)| *slots.start());
        let is_gone = |address: &Address, _: &mut _| {
            !primaries.iter().any(|(_, primary)| primary.address() == address)
        };
        for (_, id) in self.ids.extract_if(is_gone) {
            self.servers[id.0].link = None;
        }
        let mut placed = HashMap::new();
        let ranges = primaries.iter().map(|(slots, node)| {
            if let Some(&id) = placed.get(node.address()) {
                return (slots.clone(), id);
            }
            let serves = |slot| {
                let mut own = primaries.iter().filter(|(_, it)| it.address() == node.address());
                own.any(|(slots, _)| slots.contains(&slot))
            };
            let epoch_key = context.encoder.layout.epoch(serves);
            let route = || Route {
                node: node.clone(),
                probe_key: probe_key(context, serves),
                epoch: epoch_key
                    .as_deref()
                    .map(|key| EpochPlace::new(key, node, &primaries, context)),
            };
            let id = self.add(node.address(), route, context);
            // The slot of its epoch has moved, so it starts afresh with another.
            let server = &mut self.servers[id.0];
            if server.link.take_if(|link| link.route.epoch_key() != epoch_key.as_deref()).is_some()
            {
                server.link = Some(Link::spawn(context, route(), server.health.clone()));
            }
            placed.insert(node.address(), id);
            (slots.clone(), id)
        });
        self.ranges = ranges.collect();
    }

    /// The link to a node that a redirection names, which may have no slots yet.
    pub fn link_to(&mut self, address: &Address, context: &Arc<Context>) -> Option<&Link> {
        let route =
            || Route { node: Node::Announced(address.clone()), probe_key: None, epoch: None };
        let id = self.add(address, route, context);
        self.link(id)
    }

    /// Starts a link, unless there is one.
    fn add(
        &mut self,
        address: &Address,
        route: impl FnOnce() -> Route,
        context: &Arc<Context>,
    ) -> ServerId {
        *self.ids.entry(address.clone()).or_insert_with(|| {
            let free = self.servers.iter().position(|server| server.link.is_none());
            let index = free.unwrap_or_else(|| {
                self.servers.push(Server::default());
                self.servers.len() - 1
            });
            let server = &mut self.servers[index];
            server.link = Some(Link::spawn(context, route(), server.health.clone()));
            ServerId(index)
        })
    }
}

fn probe_key(context: &Context, serves: impl Fn(u16) -> bool) -> Option<Arc<str>> {
    let stem = context.encoder.layout.probe();
    let mut keys = (0..PROBE_CANDIDATES).map(|number| format!("{stem}:{number}"));
    keys.find(|key| serves(slot_of(key))).map(Arc::from)
}
