use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

use super::findings::Findings;
use crate::model::Identity;
use crate::store::Outlet;
use crate::store::redis::call::Encoder;
use crate::store::redis::job::RoutedJob;
use crate::store::redis::layout::Layout;
use crate::store::redis::net::{Address, Connector, Deployment};

pub(crate) struct RedisSettings {
    pub connector: Connector,
    pub layout: Layout,
    pub replica_acks: u32,
    /// With zero, no epoch is read or written.
    pub recovery_grace: Duration,
    pub allows_eviction: bool,
}

/// A job that a Cluster node has sent on.
pub(in crate::store::redis) struct Redirect {
    pub job: RoutedJob,
    /// `None` for wherever its key belongs.
    pub to: Option<Address>,
}

/// What all the links of a store share.
pub(in crate::store::redis) struct Context {
    pub connector: Arc<Connector>,
    pub replica_acks: u32,
    pub recovery_grace: Duration,
    pub allows_eviction: bool,
    pub outlet: Outlet,
    pub redirects: mpsc::UnboundedSender<Redirect>,
    /// Rung when the map of primaries may be out of date.
    pub recheck: Notify,
    pub findings: Findings,
    /// For the layout of the URL's deployment.
    pub encoder: Encoder,
    identity: Identity,
    encoder_by_slot: OnceLock<Encoder>,
}

impl Context {
    pub fn new(
        RedisSettings { connector, layout, replica_acks, recovery_grace, allows_eviction }: RedisSettings,
        identity: &Identity,
        outlet: &Outlet,
        redirects: mpsc::UnboundedSender<Redirect>,
    ) -> Self {
        Self {
            connector: Arc::new(connector),
            replica_acks,
            recovery_grace,
            allows_eviction,
            outlet: outlet.clone(),
            redirects,
            recheck: Notify::new(),
            findings: Findings::default(),
            encoder: Encoder::new(layout, identity),
            identity: identity.clone(),
            encoder_by_slot: OnceLock::new(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.connector.endpoint.deployment == Deployment::Cluster
    }

    /// With `by_slot`, one that names a lock's other keys so that they are in its slot.
    pub fn encoder_for(&self, by_slot: bool) -> &Encoder {
        if !by_slot {
            return &self.encoder;
        }
        let make = || Encoder::new(self.encoder.layout.by_slot(), &self.identity);
        self.encoder_by_slot.get_or_init(make)
    }
}
