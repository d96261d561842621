//! Makes a connection ready for locks, and learns how they have to be run on it.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use redis::Value;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::epoch::{Epoch, EpochPlace};
use super::eviction::refuse_eviction;
use super::keyspace::{self, Keyspace, Trial};
use crate::store::redis::net::{
    Activity, Awaiting, ConnectFor, Deployment, Dialect, Node, Wire, fault,
};
use crate::store::redis::script_call::check_command;
use crate::store::{Fault, FaultKind};

/// The way to a primary.
#[derive(Clone)]
pub(in crate::store::redis) struct Route {
    pub node: Node,
    /// A key that it serves and that never exists. `None` if it has none of the namespace's keys.
    pub probe_key: Option<Arc<str>>,
    /// `None` for the same reason.
    pub epoch: Option<EpochPlace>,
}

impl Route {
    pub fn epoch_key(&self) -> Option<&str> {
        self.epoch.as_ref().map(|place| &*place.key)
    }
}

/// What the handshake found that an endpoint can do.
#[derive(Clone)]
pub(crate) struct Capabilities {
    pub(super) keyspace: Keyspace,
    dialect: Dialect,
    /// Messages and replies can come on one connection.
    is_shared: bool,
    /// Why there is no subscription.
    pub(super) unsubscribed: Option<Fault>,
}

impl Capabilities {
    /// Whether one script may take many locks. What does not greet as Redis does is a proxy, and
    /// may have more servers tomorrow than the trial met.
    pub fn is_batched(&self) -> bool {
        self.keyspace == Keyspace::One && self.dialect == Dialect::Resp3
    }

    /// Whether a lock's other keys are named for its slot.
    pub fn is_by_slot(&self) -> bool {
        self.keyspace == Keyspace::BySlot
    }

    /// Why waiters cannot count on being woken.
    pub fn why_polling(&self) -> Option<Fault> {
        const APART: &str = "a script publishes only on the server that the proxy sends it to";
        let apart = || Fault::new(FaultKind::Config, APART);
        self.unsubscribed.clone().or_else(|| self.polls().then(apart))
    }

    /// Redis 8 refuses a subscription while its memory is full.
    pub(super) fn may_subscribe_later(&self) -> bool {
        self.is_shared
            && self.unsubscribed.as_ref().is_some_and(|fault| fault.kind == FaultKind::Outage)
    }

    /// A proxy that splits scripts between servers and has no pub/sub, such as Envoy, may send a
    /// `SCAN` to only one of them.
    pub(super) fn hides_servers(&self) -> bool {
        let lacks_pub_sub = self.unsubscribed.as_ref().is_some_and(Fault::blames_setup);
        self.keyspace == Keyspace::ByFirstKey || self.keyspace != Keyspace::One && lacks_pub_sub
    }

    pub fn polls(&self) -> bool {
        self.unsubscribed.is_some() || self.keyspace == Keyspace::ByFirstKey
    }
}

pub(super) struct Ready {
    pub wire: Wire,
    /// Brings the messages, where `wire` cannot.
    pub subscription: Option<Wire>,
    pub capabilities: Capabilities,
    pub epoch: Option<Epoch>,
}

pub(super) async fn handshake(
    context: Arc<Context>,
    route: Route,
    activity: Arc<Activity>,
) -> Result<Ready, Fault> {
    let opened = context.connector.open(&route.node, ConnectFor::Locks, &activity).await?;
    let (prepared, balanced) =
        (pin!(prepare(&context, &route, opened)), pin!(is_balanced(&context, &route.node)));
    let (mut ready, is_balanced) = match select(prepared, balanced).await {
        Either::Left((ready, balanced)) => {
            // Locks need only the one connection, so they do not wait long for the others.
            let limit = context.connector.timeouts.silence / 10;
            (ready?, timeout(limit, balanced).await.unwrap_or(false))
        }
        Either::Right((is_balanced, prepared)) => (prepared.await?, is_balanced),
    };
    if is_balanced {
        return Err(keyspace::scatters(&ready.wire.address));
    }
    let Some(place) = route.epoch.clone() else { return Ok(ready) };
    if !context.allows_eviction {
        refuse_eviction(&mut ready.wire, ready.capabilities.dialect, &place.key).await?;
    }
    if !context.recovery_grace.is_zero() {
        let epoch = ready.epoch.insert(Epoch::meet(&context, place, &mut ready.wire).await?);
        // Only now that the key is there, or a new process would take it for lost.
        if epoch.is_known() && !ready.capabilities.polls() {
            let listener = ready.subscription.as_mut().unwrap_or(&mut ready.wire);
            listener.ask(redis::cmd("SUBSCRIBE").arg(epoch.channel(&context))).await?;
        }
    }
    Ok(ready)
}

/// Whether the URL's address is seen to give each connection a server of its own. That takes two
/// more connections, so it is tried only until the service first connects.
async fn is_balanced(context: &Context, node: &Node) -> bool {
    let is_discovered = context.connector.endpoint.deployment != Deployment::Standalone;
    if is_discovered || context.findings.has_connected() {
        return false;
    }
    let (activity, stem) = (Arc::default(), context.encoder.layout.probe());
    let open = || context.connector.open(node, ConnectFor::Locks, &activity);
    let Ok(((mut one, _), (mut other, _))) = tokio::try_join!(open(), open()) else { return false };
    keyspace::are_apart(&stem, &mut one, &mut other).await.unwrap_or(false)
}

async fn prepare(
    context: &Context,
    Route { node, probe_key, .. }: &Route,
    (mut wire, mut dialect): (Wire, Dialect),
) -> Result<Ready, Fault> {
    let activity = wire.activity.clone();
    let open = || context.connector.open(node, ConnectFor::Locks, &activity);
    // One connection does both jobs if it can, and only trying shows that.
    let mut shared = None;
    if dialect == Dialect::Resp3 {
        if let Ok(answer) = subscribe(context, &mut wire).await {
            match try_scripts(context, &mut wire, probe_key.clone()).await {
                Err(fault) if fault.blames_setup() => {}
                tried => shared = Some((tried?, answer)),
            }
        }
        if shared.is_none() {
            (wire, dialect) = open().await?;
        }
    }
    let (keyspace, subscribed) = match shared {
        Some((keyspace, answer)) => (keyspace, Some(answer)),
        None => {
            const FIX: &str = "locks need a server that runs Lua scripts";
            let tried = try_scripts(context, &mut wire, probe_key.clone()).await;
            (tried.map_err(|fault| dialect.explain(fault, &wire, "EVAL", FIX))?, None)
        }
    };
    if context.replica_acks > 0 {
        try_wait(&mut wire, dialect).await?;
    }
    let (is_shared, mut subscription) = (subscribed.is_some(), None);
    let subscribed = match subscribed {
        Some(answer) => answer,
        None if keyspace == Keyspace::ByFirstKey => Ok(()),
        None => {
            let (mut second, _) = open().await?;
            let answer = subscribe(context, &mut second).await.and_then(|answer| answer);
            subscription = answer.is_ok().then_some(second);
            answer
        }
    };
    let capabilities =
        Capabilities { keyspace, dialect, is_shared, unsubscribed: subscribed.err() };
    Ok(Ready { wire, subscription, capabilities, epoch: None })
}

/// The inner fault is the server's refusal. After the outer one the wire is of no more use.
async fn subscribe(context: &Context, wire: &mut Wire) -> Result<Result<(), Fault>, Fault> {
    let command = redis::cmd("SUBSCRIBE").arg(context.encoder.channel()).take();
    let (silence, round_trip) = (context.connector.timeouts.silence, wire.round_trip);
    let (activity, address) = (wire.activity.clone(), wire.address.clone());
    // A server that was slow to greet gets longer, before it is taken for one that ignores this.
    let ignored = async {
        sleep(silence).await;
        activity.enter(Awaiting::Subscription);
        sleep((3 * round_trip).saturating_sub(silence)).await;
        Err(fault::mistake(&address, "it does not answer SUBSCRIBE"))
    };
    let answer = tokio::select! {
        biased;
        answer = wire.ask(&command) => answer,
        ignored = ignored => ignored,
    };
    activity.enter(Awaiting::Server);
    match answer? {
        Value::ServerError(error) => Ok(Err(fault::of_reply(&error, &wire.address))),
        _ => Ok(Ok(())),
    }
}

/// A server whose writes are paused holds every script back, so it does not pass for ready.
async fn try_scripts(
    context: &Context,
    wire: &mut Wire,
    probe_key: Option<Arc<str>>,
) -> Result<Keyspace, Fault> {
    if let Some(key) = probe_key
        && let Value::ServerError(error) = wire.ask(&check_command(&context.encoder, key)).await?
    {
        // Whatever else it is, the jobs will meet it and report it.
        let fault = fault::of_reply(&error, &wire.address);
        if fault.is_refusal() || fault.blames_setup() {
            return Err(fault);
        }
    }
    if context.is_cluster() {
        return Ok(Keyspace::BySlot);
    }
    let mut trial = Trial::start(&context.encoder.layout.probe(), |command| wire.queue(command));
    loop {
        if let Some(keyspace) = trial.read(wire.reply().await?, &wire.address)? {
            return Ok(keyspace);
        }
    }
}

async fn try_wait(wire: &mut Wire, dialect: Dialect) -> Result<(), Fault> {
    const FIX: &str = "replica_acks needs WAIT";
    // It must not block: Kvrocks can answer twice if a replica acknowledges as the time runs out.
    let answer = wire.ask(redis::cmd("WAIT").arg(0).arg(1)).await;
    match answer.map_err(|fault| dialect.explain(fault, wire, "WAIT", FIX))? {
        // Kvrocks refuses to wait for no replica, which shows that it knows the command.
        Value::ServerError(error) if fault::wording(&error).contains("numreplicas") => Ok(()),
        Value::ServerError(error) => match fault::of_reply(&error, &wire.address) {
            fault if fault.is_refusal() || fault.blames_setup() => {
                Err(Fault::new(fault.kind, format!("{}; {FIX}", fault.reason)))
            }
            fault => Err(fault),
        },
        _ => Ok(()),
    }
}

/// How a service would run its locks on `node`.
#[cfg(feature = "cli")]
pub(in crate::store::redis) async fn try_capabilities(
    context: Arc<Context>,
    route: Route,
) -> Result<Capabilities, Fault> {
    let (limit, silence) = (context.connector.timeouts.connect, fault::silence(&route.node));
    let ready = timeout(limit, handshake(context, route, Arc::default())).await;
    Ok(ready.map_err(|_| silence)??.capabilities)
}
