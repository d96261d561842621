//! Sends each job to the server that has its key.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::discovery::cluster::{self, Primaries};
use super::discovery::sentinel;
use super::job::{RoutedJob, fail_all};
use super::layout::SLOTS;
use super::link::{Context, Health, Link, Redirect, RedisSettings};
use super::net::{ConnectFor, Deployment, Node, SideConnection, fault};
use super::routes::Routes;
use super::scan;
use crate::model::{Identity, Time};
use crate::store::{
    self, Abilities, Contact, Fault, FaultKind, KeyPages, KeySearch, Message, Outlet, ReplyTo,
    Request, ServerId, Servers, Step, Store,
};

/// Between two checks that meet a passing fault, as between a link's first attempts to connect.
const CONNECT_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct RedisStore {
    context: Arc<Context>,
    /// That of server 0, which is the only one unless this is a Cluster.
    first_health: Arc<Health>,
    /// Never held during a call to the [`Outlet`], other than to spawn.
    state: Mutex<RouterState>,
}

struct RouterState {
    routes: Routes,
    /// Jobs that wait for the next word on where the primaries are.
    parked: Vec<RoutedJob>,
    /// Why no primary is known, unless that is an outage, which must be seen afresh for each job.
    refusal: Option<Fault>,
}

impl RedisStore {
    pub fn start(settings: RedisSettings, identity: &Identity, outlet: &Outlet) -> Arc<Self> {
        if settings.connector.endpoint.tls.as_ref().is_some_and(|tls| tls.insecure) {
            let outlet = outlet.clone();
            let warn = || tracing::warn!("the URL ends in #insecure, so anyone can pose as Redis");
            outlet.clone().spawn(async move { outlet.log(warn) });
        }
        let (redirects, mut redirected) = mpsc::unbounded_channel();
        let context = Context::new(settings, identity, outlet, redirects);
        let first_health = Arc::<Health>::default();
        let state = RouterState {
            routes: Routes::new(first_health.clone()),
            parked: Vec::new(),
            refusal: None,
        };
        let store = Arc::new(Self { context: context.into(), first_health, state: state.into() });

        outlet.spawn(store.clone().follow_primaries());
        let forwarder = store.clone();
        outlet.spawn(async move {
            while let Some(redirect) = redirected.recv().await {
                forwarder.forward(redirect);
            }
        });
        store
    }

    /// Waits until a request has been answered or has failed. Unlike a call, it bears with a
    /// silent server for all of `connect_timeout`.
    pub async fn connect(&self) -> Result<(), Fault> {
        let (began, timeouts) = (Instant::now(), self.context.connector.timeouts);
        let request = Request::single(self.context.encoder.layout.probe().into(), Step::Check);
        loop {
            let (caller, reply) = oneshot::channel();
            let job = store::Job { request: request.clone(), reply_to: ReplyTo::Caller(caller) };
            self.context.outlet.deliver(self.route([RoutedJob::new(job)]));
            match reply.await.map_err(|_| stopped())? {
                Err(fault) if fault.kind == FaultKind::Transient || fault::is_silence(&fault) => {
                    if began.elapsed() >= timeouts.connect {
                        return Err(fault::after_connect_timeout(fault));
                    }
                    tokio::time::sleep(CONNECT_PAUSE).await;
                }
                result => return result.map(drop),
            }
        }
    }

    async fn follow_primaries(self: Arc<Self>) {
        let Context { connector, recheck, .. } = &*self.context;
        let whole = |node| vec![(0..=SLOTS - 1, node)];
        match &connector.endpoint.deployment {
            Deployment::Standalone => {
                self.adopt(Ok(whole(Node::InUrl(connector.endpoint.addresses[0].clone()))))
            }
            Deployment::Cluster => {
                cluster::follow(connector, recheck, |found| self.adopt(found)).await
            }
            Deployment::Sentinel { master } => {
                let is_down = || self.state().routes.links().all(|link| link.is_failing());
                let report =
                    |found: Result<_, _>| self.adopt(found.map(Node::Announced).map(whole));
                sentinel::follow(connector, master, is_down, report).await;
            }
        }
    }

    /// Returns the jobs that fail at once.
    fn route(
        &self,
        jobs: impl IntoIterator<Item = RoutedJob, IntoIter: ExactSizeIterator>,
    ) -> Vec<Message> {
        let (jobs, mut failed) = (jobs.into_iter(), Vec::new());
        let is_alone = jobs.len() == 1;
        let RouterState { routes, parked, refusal } = &mut *self.state();
        for job in jobs {
            match routes.link_of(&job.request.key) {
                Some(link) if is_alone => link.submit_alone(job),
                Some(link) => link.submit(job),
                None if routes.is_empty() => match refusal {
                    Some(fault) => failed.push(job.finish(Err(fault.clone()))),
                    None => parked.push(job),
                },
                None => {
                    self.context.recheck.notify_one();
                    let unserved =
                        Fault::new(FaultKind::Outage, "no Cluster node serves the key's slot");
                    failed.push(job.finish(Err(unserved.unsent())));
                }
            }
        }
        failed
    }

    fn forward(&self, Redirect { job, to }: Redirect) {
        let mut state = self.state();
        let routes = &mut state.routes;
        let target = to.and_then(|to| routes.complete(to, &job.request.key));
        // It may have taken over from another, and only the map says where its epoch is.
        if !job.asking && target.as_ref().is_some_and(|address| !routes.has_slots(address)) {
            drop(state);
            let moved =
                Fault::new(FaultKind::Transient, "the key's slot has moved to a new primary");
            return self.context.outlet.deliver(vec![job.finish(Err(moved))]);
        }
        match target.and_then(|address| routes.link_to(&address, &self.context)) {
            Some(link) => link.submit(job),
            None => {
                drop(state);
                self.context.outlet.deliver(self.route([RoutedJob { asking: false, ..job }]));
            }
        }
    }

    fn adopt(&self, found: Result<Primaries, Fault>) {
        let mut state = self.state();
        let parked = std::mem::take(&mut state.parked);
        let fault = match found {
            Ok(primaries) => {
                state.routes.replace(primaries, &self.context);
                None
            }
            // Once there are links, they speak for themselves.
            Err(fault) => Some(fault.unsent()).filter(|_| state.routes.is_empty()),
        };
        state.refusal = fault.clone().filter(|fault| fault.kind != FaultKind::Outage);
        drop(state);
        self.context.outlet.deliver(match fault {
            None => self.route(parked),
            Some(fault) => {
                let is_outage = fault.kind == FaultKind::Outage;
                self.first_health.tell(if is_outage { Contact::Down } else { Contact::Answering });
                fail_all(parked, &fault).collect()
            }
        });
    }

    fn state(&self) -> MutexGuard<'_, RouterState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn stopped() -> Fault {
    Fault::new(FaultKind::Outage, "the service has failed")
}

#[cfg(feature = "cli")]
impl RedisStore {
    /// The primaries that are known so far.
    pub fn primaries(&self) -> Vec<super::Primary> {
        let mut routes: Vec<_> = self.state().routes.links().map(|it| it.route.clone()).collect();
        routes.sort_by(|a, b| a.node.address().cmp(b.node.address()));
        routes.into_iter().map(|route| super::Primary::new(self.context.clone(), route)).collect()
    }
}

impl Store for RedisStore {
    fn abilities(&self) -> Abilities {
        Abilities { answers_at_once: false, offers_are_grants: self.context.replica_acks == 0 }
    }

    fn submit(&self, jobs: Vec<store::Job>, _: Time) -> Vec<Message> {
        self.route(jobs.into_iter().map(RoutedJob::new))
    }

    fn list(&self, search: KeySearch) -> KeyPages {
        let Context { connector, .. } = &*self.context;
        let connection = |link: &Link| {
            SideConnection::new(connector.clone(), link.route.node.clone(), ConnectFor::Locks)
        };
        let primaries = self.state().routes.links().map(connection).collect();
        scan::pages(primaries, &self.context, search)
    }

    #[cfg(feature = "metrics")]
    fn is_failing(&self) -> bool {
        let routes = &self.state().routes;
        routes.is_empty() || routes.links().any(Link::is_failing)
    }
}

impl Servers for RedisStore {
    fn server_of(&self, key: &str) -> ServerId {
        if !self.context.is_cluster() {
            return ServerId(0);
        }
        self.state().routes.server_of(key).unwrap_or_default()
    }

    fn contact(&self, server: ServerId) -> Contact {
        if server == ServerId(0) {
            return self.first_health.contact();
        }
        self.state().routes.health(server).map_or(Contact::Answering, Health::contact)
    }
}
