//! Keeps one server connected, and feeds it the jobs that are routed to it.

use std::sync::Arc;
use std::time::Duration;

use redis::{PushInfo, PushKind, Value};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, sleep};

use super::connector::Purpose;
use super::flight::{Context, Session, Stall};
use super::format::read_push;
use super::job::Job;
use super::url::Address;
use crate::store::{Contact, Fault, FaultKind, Message};

/// The most jobs in one round trip. Their keys stay far below what Lua can `unpack`.
const BATCH: usize = 256;

/// The most jobs under way at once, because a round trip's timeout runs while it waits behind
/// others. Jobs that come meanwhile share the next one.
const ROOM: usize = 4 * BATCH;

/// The room that even a small round trip takes, which limits their number.
const LEAST_SHARE: usize = 64;

const PING_INTERVAL: Duration = Duration::from_secs(5);

/// The pause between attempts to connect, while jobs wait and while none does.
const RECONNECT_EAGER: Duration = Duration::from_millis(10);
const RECONNECT_IDLE: Duration = Duration::from_millis(200);

/// The link closes when its last handle drops.
#[derive(Clone)]
pub(super) struct Link {
    pub address: Address,
    jobs: mpsc::UnboundedSender<Job>,
    outage: watch::Receiver<Option<Fault>>,
    stall: Arc<Stall>,
}

struct Worker {
    context: Arc<Context>,
    address: Address,
    jobs: mpsc::UnboundedReceiver<Job>,
    outage: watch::Sender<Option<Fault>>,
    stall: Arc<Stall>,
    /// Jobs that are off the channel and wait for a connection.
    backlog: Vec<Job>,
}

impl Link {
    pub fn spawn(context: Arc<Context>, address: Address) -> Self {
        let (job_sender, jobs) = mpsc::unbounded_channel();
        let (outage, outage_receiver) = watch::channel(None);
        let stall = Arc::<Stall>::default();
        context.host.clone().spawn(
            Worker {
                context,
                address: address.clone(),
                jobs,
                outage,
                stall: stall.clone(),
                backlog: Vec::new(),
            }
            .run(),
        );
        Self { address, jobs: job_sender, outage: outage_receiver, stall }
    }

    pub fn is_down(&self) -> bool {
        self.outage.borrow().is_some()
    }

    pub fn contact(&self) -> Contact {
        match self.outage.borrow().clone().or_else(|| self.stall.fault()) {
            Some(fault) if fault.kind == FaultKind::Outage => Contact::Down,
            _ => Contact::Answering,
        }
    }

    /// Gives the job back if it fails at once.
    pub fn submit(&self, job: Job) -> Option<(Job, Fault)> {
        self.jobs.send(job).err().map(|returned| (returned.0, retired(&self.address)))
    }
}

fn retired(address: &Address) -> Fault {
    Fault::new(FaultKind::Passing, format!("{address} is no longer a primary")).unsent()
}

impl Worker {
    async fn run(mut self) {
        while !self.jobs.is_closed() {
            let began = Instant::now();
            match self.connect().await {
                Ok((session, broken)) => {
                    if self.outage.send_replace(None).is_some() {
                        let server = self.address.clone();
                        self.context
                            .host
                            .log(move || tracing::info!(%server, "connected to Redis again"));
                    }
                    // A connection that merely closed says nothing yet about the server.
                    match self.serve(session, broken).await {
                        Some(fault) if fault.kind != FaultKind::Passing => self.report(fault),
                        _ => {}
                    }
                }
                Err(fault) => {
                    self.report(fault.clone());
                    self.fail_all(&fault.unsent());
                    let next_job = self.jobs.recv_many(&mut self.backlog, BATCH);
                    let _ = tokio::time::timeout_at(began + RECONNECT_IDLE, next_job).await;
                }
            }
            if let Some(pause) = RECONNECT_EAGER.checked_sub(began.elapsed()) {
                sleep(pause).await;
            }
        }
        self.fail_all(&retired(&self.address));
    }

    fn report(&self, fault: Fault) {
        if self.outage.send_replace(Some(fault.clone().unsent())).is_none() {
            self.context
                .host
                .log(move || tracing::warn!(error = %fault.to_error(), "cannot use Redis"));
        }
        self.context.doubt.notify_one();
    }

    fn fail_all(&mut self, fault: &Fault) {
        let mut jobs = std::mem::take(&mut self.backlog);
        jobs.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
        self.context.finish(jobs.into_iter().map(|job| (job, Err(fault.clone()))));
    }

    async fn connect(&self) -> Result<(Arc<Session>, mpsc::UnboundedReceiver<Fault>), Fault> {
        let (context, address) = (self.context.clone(), self.address.clone());
        let (broken, breakage) = mpsc::unbounded_channel();
        let (host, closed) = (context.host.clone(), broken.clone());
        let on_push = move |push: PushInfo| match (push.kind, &push.data[..]) {
            (PushKind::Message, [_, Value::BulkString(message)]) => {
                host.deliver(read_push(message).map(Message::Push).into_iter().collect());
            }
            (PushKind::Disconnection, _) => {
                drop(closed.send(Fault::new(FaultKind::Passing, "disconnected")))
            }
            _ => {}
        };
        let mut connection = context.connector.open(&address, Purpose::Locks, on_push).await?;
        let subscription = connection.subscribe(context.encoder.channel());
        let subscribed = match context.connector.bounded(&address, subscription).await {
            Ok(()) => true,
            Err(fault) if fault.is_refusal() => {
                let error = fault.to_error();
                context
                    .host
                    .log(move || tracing::warn!(%error, "cannot subscribe, so waiters will poll"));
                false
            }
            Err(fault) => return Err(Fault { kind: FaultKind::Outage, ..fault }),
        };
        let (cached, stall) = (Default::default(), self.stall.clone());
        Ok((
            Arc::new(Session { context, address, connection, subscribed, stall, cached, broken }),
            breakage,
        ))
    }

    /// Returns what broke the connection, or `None` if the link was closed.
    async fn serve(
        &mut self,
        session: Arc<Session>,
        mut broken: mpsc::UnboundedReceiver<Fault>,
    ) -> Option<Fault> {
        // WAIT blocks its connection, so a second flight would only use up its timeout behind one.
        let room =
            Arc::new(Semaphore::new(if self.context.replica_acks > 0 { BATCH } else { ROOM }));
        let mut pings = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let next_batch = async {
                let share = room.clone().acquire_many_owned(BATCH as u32).await.ok()?;
                let open = !self.backlog.is_empty()
                    || self.jobs.recv_many(&mut self.backlog, BATCH).await > 0;
                open.then_some(share)
            };
            let session = session.clone();
            tokio::select! {
                biased;
                fault = broken.recv() => return fault,
                share = next_batch => {
                    let mut share = share.filter(|_| !self.jobs.is_closed())?;
                    let jobs = std::mem::take(&mut self.backlog);
                    drop(share.split(BATCH.saturating_sub(jobs.len().max(LEAST_SHARE))));
                    self.context.host.spawn(async move {
                        session.fly(jobs).await;
                        drop(share);
                    });
                }
                _ = pings.tick() => self.context.host.spawn(async move { session.ping().await }),
            }
        }
    }
}
