//! A process that takes locks in every mode, and writes down what it saw.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use lock_runtime::{Lease, LockError, LockService, MutexElement};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::errands::{Errand, Errands};
use crate::history::{
    Ending, Grant, Hold, Journal, Key, LOCK_TYPE, Miss, Mode, Moment, PERMITS, Record, Update,
};
use crate::ledger::Ledger;

pub const TTL: Duration = Duration::from_millis(400);
pub const IO_TIMEOUT: Duration = Duration::from_millis(250);
/// A worker that is frozen or cut off beside a failover is back within this, and leaves the old primary.
const GRACE: Duration = Duration::from_millis(1200);
const HOT_CALLERS: usize = 4;
pub const CONFIRM_INTERVAL: Duration = Duration::from_millis(5);
const PAUSE_AFTER_MISS: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Orders {
    index: usize,
    seed: u64,
    url: String,
    replica_acks: u32,
    ledger_url: String,
    journal: PathBuf,
    #[command(flatten)]
    workload: Workload,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Workload {
    /// Callers in each worker, besides those on contended keys, that spread over hundreds of keys
    #[arg(long, default_value_t = 12)]
    spread_callers: u8,
    /// Further services in each worker, each with a caller that queues for one and the same key
    ///
    /// Each connection costs its proxy four threads, so the default needs a release build and an
    /// idle machine.
    #[arg(long, default_value_t = 8)]
    fleet: u8,
    /// Further callers in each worker while it is overloaded
    #[arg(long, default_value_t = 3000)]
    surge: u16,
    /// Runs the workers with no lock and no fence, to show that the checks can fail
    #[arg(long)]
    without_lock: bool,
    /// Sets recovery_grace to zero, to show that a wipe then gives overlaps
    #[arg(long)]
    without_grace: bool,
}

impl Workload {
    pub fn arguments(self) -> impl Iterator<Item = String> {
        let without_lock = self.without_lock.then(|| "--without-lock".to_owned());
        let without_grace = self.without_grace.then(|| "--without-grace".to_owned());
        without_lock.into_iter().chain(without_grace).chain([
            format!("--spread-callers={}", self.spread_callers),
            format!("--fleet={}", self.fleet),
            format!("--surge={}", self.surge),
        ])
    }
}

struct Worker {
    index: usize,
    /// The worker's own, and then the fleet's. There are none under `--without-lock`.
    services: Vec<LockService>,
    ledger: Ledger,
    journal: Journal,
}

/// Which keys a caller takes, and for how long.
#[derive(Clone, Copy)]
enum Pace {
    Hot,
    Long,
    Spread,
    /// With this service of the fleet.
    Fleet(usize),
    Surge,
}

/// One call, as chance made it.
struct Call {
    service: usize,
    mode: Mode,
    keys: Vec<Key>,
    min_hold: Option<Duration>,
    timeout: Duration,
    stay: Duration,
    /// When the call is dropped, wherever it has got to.
    cancel_after: Option<Duration>,
    awaits_release: bool,
}

/// Callers that stop together.
#[derive(Default)]
struct Shift {
    callers: JoinSet<()>,
    is_over: Arc<AtomicBool>,
}

impl Shift {
    fn start(worker: &Arc<Worker>, paces: impl Iterator<Item = Pace>, rng: &mut Rng) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let caller = |pace| worker.clone().keep_calling(pace, rng.fork(), is_over.clone());
        Self { callers: paces.map(caller).collect(), is_over }
    }

    async fn end(self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.callers.join_all().await;
    }
}

/// Works until it is told to rest, and answers when its calls have ended. Its services live on until
/// the next line, so that a renewal that should have stopped would show as a key left behind.
#[tokio::main(flavor = "current_thread")]
pub async fn work(orders: Orders) {
    let builder =
        LockService::builder(&orders.url).io_timeout(IO_TIMEOUT).replica_acks(orders.replica_acks);
    let Workload { spread_callers, fleet, surge, without_lock, without_grace } = orders.workload;
    let builder = builder.recovery_grace(if without_grace { Duration::ZERO } else { GRACE });
    let services = (0..=fleet).filter(|_| !without_lock).map(|_| builder.clone().build().unwrap());
    let worker = Arc::new(Worker {
        index: orders.index,
        services: services.collect(),
        ledger: Ledger::connect(&orders.ledger_url).await,
        journal: Journal::open(&orders.journal),
    });
    let mut rng = Rng::with_seed(orders.seed);
    let counts = [(Pace::Hot, HOT_CALLERS), (Pace::Long, 1), (Pace::Spread, spread_callers.into())];
    let paces = counts.into_iter().flat_map(|(pace, count)| std::iter::repeat_n(pace, count));
    let mut regulars =
        Shift::start(&worker, paces.chain((1..=fleet.into()).map(Pace::Fleet)), &mut rng);

    for errand in [Errand::Remember, Errand::Remember, Errand::Reserve, Errand::Lead] {
        regulars.callers.spawn(worker.clone().keep_at(
            errand,
            rng.fork(),
            regulars.is_over.clone(),
        ));
    }

    let (mut input, mut extras) = (BufReader::new(tokio::io::stdin()).lines(), Shift::default());
    loop {
        let Some(order) = input.next_line().await.unwrap() else { return };
        std::mem::take(&mut extras).end().await;
        match &*order {
            "surge" => {
                let paces = std::iter::repeat_n(Pace::Surge, surge.into());
                extras = Shift::start(&worker, paces, &mut rng);
            }
            "ebb" => {}
            _ => break,
        }
    }
    regulars.end().await;
    println!("resting");
    if input.next_line().await.unwrap().is_some() {
        for locks in &worker.services {
            locks.shutdown().await;
        }
    }
}

impl Call {
    fn draw(pace: Pace, rng: &mut Rng) -> Self {
        let (keys, stay, timeout) = match pace {
            Pace::Hot => (Key::HOT, 0..3, 20..300),
            Pace::Spread => (Key::SPREAD, 0..2, 20..100),
            Pace::Fleet(_) => (Key::CROWDED, 0..3, 300..2000),
            Pace::Surge => (Key::SURGE, 0..1, 20..100),
            Pace::Long => (Key::LONG, 100..900, 500..2000),
        };
        let mode = match rng.u8(..10) {
            0..5 => Mode::Exclusive,
            5..7 => Mode::Shared,
            _ => Mode::Permit,
        };
        let count = if rng.u8(..8) == 0 { rng.usize(2..=3) } else { 1 };
        let mut keys: Vec<_> = (0..count).map(|_| Key(rng.u16(keys.clone()))).collect();
        keys.sort();
        keys.dedup();
        rng.shuffle(&mut keys);
        let stay = Duration::from_millis(rng.u64(stay));
        let mut sometimes = |one_in: u8, millis: Range<u64>| {
            (rng.u8(..one_in) == 0).then(|| Duration::from_millis(rng.u64(millis)))
        };
        Self {
            service: if let Pace::Fleet(service) = pace { service } else { 0 },
            mode,
            keys,
            stay,
            min_hold: sometimes(50, 10..40),
            cancel_after: sometimes(10, 0..stay.as_millis() as u64 + 15),
            timeout: if rng.u8(..8) == 0 {
                Duration::ZERO
            } else {
                Duration::from_millis(rng.u64(timeout))
            },
            awaits_release: rng.bool(),
        }
    }

    fn mutex(&self) -> MutexElement {
        let mutex = MutexElement::many(LOCK_TYPE, &self.keys).ttl(TTL);
        let mutex = mutex.min_hold(self.min_hold.unwrap_or_default());
        match self.mode {
            Mode::Exclusive => mutex,
            Mode::Shared => mutex.shared(),
            Mode::Permit => mutex.permits(PERMITS),
        }
    }
}

impl Worker {
    async fn keep_at(self: Arc<Self>, errand: Errand, mut rng: Rng, is_over: Arc<AtomicBool>) {
        let Some((locks, other)) = self.services.first().zip(self.services.last()) else { return };
        let errands = Errands { worker: self.index, locks, other, journal: &self.journal };
        while !is_over.load(Ordering::Relaxed) {
            errands.run(errand, &mut rng).await;
        }
    }

    async fn keep_calling(self: Arc<Self>, pace: Pace, mut rng: Rng, is_over: Arc<AtomicBool>) {
        while !is_over.load(Ordering::Relaxed) {
            let call = Call::draw(pace, &mut rng);
            let mut hold = None;
            let attempt = self.attempt(&call, &mut hold);
            let result = match call.cancel_after {
                Some(limit) => tokio::time::timeout(limit, attempt).await.ok(),
                None => Some(attempt.await),
            };
            let record = match (hold, result) {
                (Some(hold), None) => Record::Hold(hold),
                (Some(hold), Some(Ok(ending))) => Record::Hold(Hold { ending, ..hold }),
                (Some(hold), Some(Err(LockError::Lost { .. }))) => {
                    Record::Hold(Hold { ending: Ending::Lost, ..hold })
                }
                (None, Some(Err(LockError::Busy { .. }))) => Record::Miss(Miss::Busy),
                (None, Some(Err(LockError::Unavailable { .. }))) => Record::Miss(Miss::Unavailable),
                (None, None) => Record::Miss(Miss::Cancelled),
                (_, Some(other)) => Record::Error(format!("{other:?}")),
            };
            self.journal.write(&record);
            if !matches!(record, Record::Hold(_)) {
                sleep(PAUSE_AFTER_MISS).await;
            }
        }
    }

    /// Keeps `hold` up to date as it goes, since it may be dropped at any point.
    async fn attempt(&self, call: &Call, hold: &mut Option<Hold>) -> Result<Ending, LockError> {
        let asked = Moment::now();
        let guard = match self.services.get(call.service) {
            Some(locks) => Some(locks.lock(&call.mutex(), call.timeout).await?),
            None => None,
        };
        let lease = guard.as_deref();
        let grant = |&key| Grant {
            key,
            fence: lease.map_or(0, |lease| lease.fence_for(key).unwrap()),
            update: Update::Unknown,
        };
        let hold = hold.insert(Hold {
            worker: self.index,
            mode: call.mode,
            grants: call.keys.iter().map(grant).collect(),
            min_hold: call.min_hold,
            asked,
            entered: Moment::now(),
            confirmed: None,
            ending: Ending::Cancelled,
        });
        let ending = self.body(call, lease, hold).await;
        if let Some(guard) = guard.filter(|_| call.awaits_release) {
            guard.unlock().await?;
        }
        Ok(ending)
    }

    /// Writes even when it knows that its lease is lost, which leaves the counters to the fence.
    async fn body(&self, call: &Call, lease: Option<&Lease>, hold: &mut Hold) -> Ending {
        let confirm = |hold: &mut Hold| {
            let before = Moment::now();
            let is_held = lease.is_none_or(Lease::is_held);
            hold.confirmed = is_held.then_some(before).or(hold.confirmed);
            is_held
        };
        confirm(hold);
        let mut values = Vec::new();
        if call.mode == Mode::Exclusive && !Key::SURGE.contains(&call.keys[0].0) {
            for grant in &hold.grants {
                values.push(self.ledger.read(grant.key, grant.fence).await);
            }
        }
        let leave = Instant::now() + call.stay;
        while let Some(left) = leave.checked_duration_since(Instant::now()) {
            sleep(left.min(CONFIRM_INTERVAL)).await;
            confirm(hold);
        }
        for (grant, value) in hold.grants.iter_mut().zip(values) {
            let written = match value {
                Some(value) => self.ledger.write(grant.key, grant.fence, value + 1).await,
                None => None,
            };
            grant.update = written.map_or(Update::FencedOut, Update::Acknowledged);
        }
        if confirm(hold) { Ending::Finished } else { Ending::Lost }
    }
}
