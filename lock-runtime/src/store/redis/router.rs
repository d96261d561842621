//! Sends each job to the server that has its key.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, mpsc};

use super::call::Encoder;
use super::connector::Connector;
use super::flight::{Context, Detour};
use super::job::Job;
use super::layout::{Layout, SLOTS, slot_of};
use super::link::Link;
use super::url::{Address, Deployment};
use super::{cluster, sentinel};
use crate::model::{Identity, Time};
use crate::store::{
    self, Abilities, Contact, Fault, FaultKind, Host, Message, ServerId, Servers, Store,
};

pub(crate) struct RedisSettings {
    pub connector: Connector,
    pub layout: Layout,
    pub replica_acks: u32,
}

pub(crate) struct RedisStore {
    context: Arc<Context>,
    routes: Mutex<Routes>,
}

#[derive(Default)]
struct Routes {
    /// Sorted. Empty until the primaries are first found.
    ranges: Vec<(RangeInclusive<u16>, Link)>,
    links: HashMap<Address, Link>,
    /// Jobs that wait for the search for primaries.
    parked: Vec<Job>,
    /// Why the last search failed, if none has worked yet.
    lost: Option<Fault>,
}

impl RedisStore {
    pub fn start(settings: RedisSettings, identity: &Identity, host: &Host) -> Arc<Self> {
        let RedisSettings { connector, layout, replica_acks } = settings;
        let (detours, mut detoured) = mpsc::unbounded_channel();
        let encoder = Encoder::new(layout, identity);
        let context = Arc::new(Context {
            connector,
            encoder,
            replica_acks,
            host: host.clone(),
            detours,
            doubt: Notify::new(),
        });
        let router = Arc::new(Self { context, routes: Mutex::default() });

        host.spawn(router.clone().follow_primaries());
        let forwarder = router.clone();
        host.spawn(async move {
            while let Some(Detour(job, address)) = detoured.recv().await {
                forwarder.forward(job, address);
            }
        });
        router
    }

    async fn follow_primaries(self: Arc<Self>) {
        let Context { connector, doubt, .. } = &*self.context;
        let whole = |address| vec![(0..=SLOTS - 1, address)];
        match &connector.endpoint.deployment {
            Deployment::Standalone => {
                self.adopt(Ok(whole(connector.endpoint.addresses[0].clone())))
            }
            Deployment::Cluster => {
                cluster::follow(connector, doubt, |found| self.adopt(found)).await
            }
            Deployment::Sentinel { master } => {
                let is_down = || self.routes().links.values().all(Link::is_down);
                sentinel::follow(connector, master, is_down, |found| self.adopt(found.map(whole)))
                    .await;
            }
        }
    }

    /// Returns the jobs that fail at once.
    fn route(&self, jobs: impl IntoIterator<Item = Job>) -> Vec<Message> {
        let mut failed = Vec::new();
        let mut routes = self.routes();
        for job in jobs {
            if let Some(link) = routes.link_for(&job.request.key) {
                failed.extend(link.submit(job));
            } else if !routes.ranges.is_empty() {
                self.context.doubt.notify_one();
                let unserved =
                    Fault::new(FaultKind::Outage, "no Cluster node serves the key's slot");
                failed.push((job, unserved.unsent()));
            } else if let Some(fault) = &routes.lost {
                failed.push((job, fault.clone()));
            } else {
                routes.parked.push(job);
            }
        }
        failed.into_iter().map(|(job, fault)| job.finish(Err(fault))).collect()
    }

    fn forward(&self, job: Job, address: Option<Address>) {
        let Some(address) = address else { return self.context.host.deliver(self.route([job])) };
        let failed = self.link_to(&mut self.routes(), address).submit(job);
        if let Some((job, fault)) = failed {
            self.context.finish([(job, Err(fault))]);
        }
    }

    fn adopt(&self, found: Result<Vec<(RangeInclusive<u16>, Address)>, Fault>) {
        let mut routes = self.routes();
        match found {
            Ok(mut ranges) => {
                ranges.sort_by_key(|(slots, _)| *slots.start());
                routes
                    .links
                    .retain(|address, _| ranges.iter().any(|(_, primary)| primary == address));
                let linked = ranges
                    .into_iter()
                    .map(|(slots, address)| (slots, self.link_to(&mut routes, address)));
                routes.ranges = linked.collect();
            }
            Err(fault) => routes.lost = Some(fault.unsent()),
        }
        let parked = std::mem::take(&mut routes.parked);
        drop(routes);
        self.context.host.deliver(self.route(parked));
    }

    fn link_to(&self, routes: &mut Routes, address: Address) -> Link {
        let spawn = |address: &Address| Link::spawn(self.context.clone(), address.clone());
        routes.links.entry(address).or_insert_with_key(spawn).clone()
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new connection to each primary, for commands that are not about one lock.
    #[cfg(feature = "cli")]
    pub async fn open_primaries(
        &self,
    ) -> Result<Vec<(String, redis::aio::MultiplexedConnection)>, Fault> {
        let mut addresses: Vec<_> =
            self.routes().ranges.iter().map(|(_, link)| link.address.clone()).collect();
        addresses.sort_by_key(Address::to_string);
        addresses.dedup();
        let mut primaries = Vec::new();
        for address in addresses {
            let connector = &self.context.connector;
            let mut connection =
                connector.open(&address, super::connector::Purpose::Locks, drop).await?;
            connection.set_response_timeout(connector.timeout);
            primaries.push((address.to_string(), connection));
        }
        Ok(primaries)
    }
}

impl Store for RedisStore {
    fn abilities(&self) -> Abilities {
        Abilities { answers_at_once: false, offers_are_grants: self.context.replica_acks == 0 }
    }

    fn submit(&self, jobs: Vec<store::Job>, _: Time) -> Vec<Message> {
        self.route(jobs.into_iter().map(Job::new))
    }
}

impl Servers for RedisStore {
    fn server_of(&self, key: &str) -> ServerId {
        let routes = self.routes();
        let address = routes.link_for(key).map(|link| &link.address);
        let first = routes.ranges.iter().position(|(_, link)| Some(&link.address) == address);
        ServerId(first.unwrap_or(0))
    }

    fn contact(&self, ServerId(index): ServerId) -> Contact {
        self.routes().ranges.get(index).map_or(Contact::Answering, |(_, link)| link.contact())
    }
}

impl Routes {
    fn link_for(&self, key: &str) -> Option<&Link> {
        let slot = match &self.ranges[..] {
            [(_, only)] => return Some(only),
            _ => slot_of(key),
        };
        let (slots, link) =
            self.ranges.get(self.ranges.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(link)
    }
}
