//! What `lockctl` may ask of one primary, beyond locks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::layout::{SLOTS, key_in};
use super::link::{Capabilities, Context, Route, try_capabilities};
use super::net::{ConnectFor, Node, SideConnection};
use crate::store::{Fault, FaultKind};

/// How far the counter in `KEYS[2]` is ahead of the clock, in milliseconds.
const COUNTER_LEAD: &str = "local time, counter = redis.call('TIME'), redis.call('MGET', KEYS[2]) \
    return math.floor(((tonumber(counter[1]) or 0) - time[1] * 1e6 - time[2]) / 1000)";

pub(crate) struct Primary {
    pub connection: SideConnection,
    context: Arc<Context>,
    route: Route,
}

impl Primary {
    pub(super) fn new(context: Arc<Context>, route: Route) -> Self {
        let connection =
            SideConnection::new(context.connector.clone(), route.node.clone(), ConnectFor::Locks);
        Self { connection, context, route }
    }

    pub fn address(&self) -> String {
        self.route.node.to_string()
    }

    /// Whether its address came from a Cluster or a sentinel, and not from the URL.
    pub fn is_announced(&self) -> bool {
        matches!(self.route.node, Node::Announced(_))
    }

    /// A key beside the locks that this primary serves, and that nothing uses.
    pub fn probe_key(&self) -> Option<&str> {
        self.route.probe_key.as_deref()
    }

    /// The channel on which this process is woken.
    pub fn channel(&self) -> String {
        self.context.encoder.channel()
    }

    /// Connects as a service does.
    pub async fn capabilities(&self) -> Result<Capabilities, Fault> {
        try_capabilities(self.context.clone(), self.route.clone()).await
    }

    /// The token counter that is furthest ahead of the server's clock, and by how much.
    pub async fn furthest_counter(
        &mut self,
        capabilities: &Capabilities,
    ) -> Result<(String, Duration), Fault> {
        let counters = self.counters(capabilities);
        let read = |(first, counter): &(String, String)| {
            redis::cmd("EVAL").arg(COUNTER_LEAD).arg(2).arg(first).arg(counter).take()
        };
        let replies =
            self.connection.exchange(&counters.iter().map(read).collect::<Vec<_>>()).await?;
        let mut furthest = (String::new(), Duration::ZERO);
        for ((_, counter), reply) in counters.into_iter().zip(replies) {
            let ahead = match self.connection.read::<i64>(reply) {
                Ok(millis) => Duration::from_millis(millis.try_into().unwrap_or(0)),
                // It is another node's.
                Err(fault) if fault.kind == FaultKind::Transient => continue,
                Err(fault) => return Err(fault),
            };
            if ahead > furthest.1 {
                furthest = (counter, ahead);
            }
        }
        Ok(furthest)
    }

    /// Each counter that there may be, after a first key that leads a script to it.
    fn counters(&self, capabilities: &Capabilities) -> BTreeSet<(String, String)> {
        let layout = &self.context.encoder_for(capabilities.is_by_slot()).layout;
        let counter_of = |key: &str| {
            let mut name = Vec::new();
            layout.counter(key, &mut name);
            String::from_utf8_lossy(&name).into_owned()
        };
        if capabilities.is_by_slot() {
            let counters = (0..SLOTS).map(|slot| counter_of(&key_in(slot)));
            return counters.map(|counter| (counter.clone(), counter)).collect();
        }
        // Behind a proxy, each server has a counter of the same name.
        let first_keys = (0..64).map(|_| format!("{}:{:x}", layout.probe(), fastrand::u64(..)));
        first_keys.map(|first| (first, counter_of(""))).collect()
    }
}
