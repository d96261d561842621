//! Clients and a store, as a queue of timed events.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::call::{Call, CallState, Habits};
use super::call_kind::CallKinds;
use super::connection::Connection;
use super::ledger::{KeyHistory, Seat, Value};
use super::parts::{Woken, settings};
use super::timing::{GRACE, HOP, millis};
use crate::core::{Core, Settings, WINDOW};
use crate::model::{Identity, Mode, Owner, TicketNumber, Time};
use crate::store::memory::Table;
use crate::store::{Fault, LaneId, Push, Reply, Request};

/// Since 1970, as a store counts.
const START: Duration = Duration::from_secs(1_700_000_000);

const CALLS: usize = 30;

/// A flood's calls and keys, and a window that is as small beside them as a real one.
const FLOOD: (usize, u32) = (90, 40);
const NARROW: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Calls are cancelled and services shut down, and nothing else goes wrong.
    Calm,
    /// For a while the store cannot see its queues, and grants nothing.
    Migrating,
    /// The store takes its time over each request and each byte, and gets more than it can serve.
    Overloaded,
    /// The store forgets, once or twice, and every client hears of it in time.
    Forgetful,
    /// Messages are delayed, lost, repeated and denied; clients pause, crash and are cut off;
    /// holders are evicted; tasks go unpolled; the store may forget.
    Stormy,
}

impl Weather {
    pub fn of(seed: u64) -> Self {
        match seed % 16 {
            0..4 => Self::Calm,
            4 | 5 => Self::Migrating,
            6 => Self::Overloaded,
            7 | 8 => Self::Forgetful,
            _ => Self::Stormy,
        }
    }
}

/// What only some histories have. They are counted, so that none drops out unnoticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rarity {
    NoSnapshot,
    Later,
    Denied,
    Evicted,
    ShutDown,
    SecondGuard,
    PassedOn,
    LatePoll,
    DegradedStart,
    DegradedHolder,
    Replayed,
    Forgotten,
    StoredAfterFault,
    Resumed,
    LateResume,
    Dismissed,
    Verified,
    Shed,
    Discarded,
    Redeemed,
    SeveralSeats,
    Stayed,
    CutShort,
    ForgotAll,
    WentBack,
    Reclaimed,
}

#[derive(Default)]
pub struct Tally {
    pub started: u64,
    pub seen: BTreeSet<Rarity>,
}

pub enum WorldEvent {
    Call(usize, CallEvent),
    Client(usize, ClientEvent),
    /// With no lane, the client has stopped waiting for the reply.
    AtStore {
        client: usize,
        request: Request,
        reply_to: Option<(LaneId, Time)>,
    },
    Store(StoreEvent),
}

pub enum StoreEvent {
    Evict(Arc<str>),
    /// The state that it will go back to.
    Snapshot,
    Forget,
    GraceEnds,
}

#[derive(Debug)]
pub enum CallEvent {
    Arrive,
    Poll,
    GuardDrops,
    Cancel,
}

pub enum ClientEvent {
    Reply { lane: LaneId, request: Request, result: Result<Reply, Fault> },
    Push(Push),
    Forgot,
    Pause(Duration),
    Partition(Duration),
    PollShutdown,
    Crash,
}

pub struct Client {
    pub core: Core,
    pub identity: Identity,
    pub link: Arc<Connection>,
    pub crashed: bool,
    pub resumes: Time,
    pub shutdown: Shutdown,
    pub shutdown_began: Time,
}

impl Client {
    fn needed_at(&self) -> Time {
        self.resumes.max(if self.core.can_send() { Time::ZERO } else { self.core.next_tick() })
    }
}

/// What the store calls a client. To it, 0 is nobody.
pub fn id_of(client: usize) -> u64 {
    client as u64 + 1
}

pub fn owner(call: &Call, ticket: TicketNumber) -> Owner {
    Owner::Ticket { client: id_of(call.client), ticket }
}

pub enum Shutdown {
    Unasked,
    Pending(Arc<Woken>),
    Done,
}

pub struct World {
    pub rng: Rng,
    pub habits: Habits,
    events: BTreeMap<(Time, u64), WorldEvent>,
    serial: u64,
    storm_ends: Time,
    pub migration: Range<Time>,
    pub weather: Weather,
    pub now: Time,
    pub last_served: Time,
    /// Until when an overloaded store is at work on earlier requests.
    pub busy_until: Time,
    /// The longest that it has kept a request waiting, which to a client is network delay.
    pub slowest_request: Duration,
    pub last_granted: HashMap<Arc<str>, Time>,
    pub store: Table,
    pub snapshot: Option<Table>,
    /// The latest, or an empty range.
    pub grace: Range<Time>,
    /// The clients that have not heard of that.
    pub unaware: BTreeSet<usize>,
    /// The holders that the store has forgotten, and that have not come back yet.
    pub absentees: Vec<(Arc<str>, Owner)>,
    /// By the call that made each.
    pub values: BTreeMap<usize, Value>,
    pub seats: Vec<Seat>,
    /// When the store last applied a `Forget` to each key.
    pub forgotten: HashMap<Arc<str>, Time>,
    pub clients: Vec<Client>,
    pub calls: Vec<Call>,
    pub history: HashMap<Arc<str>, KeyHistory>,
    pub tally: Tally,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut rng, weather) = (Rng::with_seed(seed), Weather::of(seed));
        let now = Time::ZERO + START;
        let (confirm_offers, saves_round_trips) = (rng.u32(..5) == 0, rng.u32(..5) != 0);
        let has_rush = rng.u32(..16) == 0;
        let client = |client| {
            let window = if weather == Weather::Overloaded { NARROW } else { WINDOW };
            let settings =
                Settings { confirm_offers, saves_round_trips, window, ..settings(id_of(client)) };
            let identity = settings.identity.clone();
            let link = Arc::<Connection>::default();
            let core = Core::new(settings, link.clone());
            Client {
                core,
                identity,
                link,
                crashed: false,
                resumes: now,
                shutdown: Shutdown::Unasked,
                shutdown_began: Time::NEVER,
            }
        };
        let span = millis(&mut rng, &[5, 40, 600, 4000]);
        let mut world = Self {
            clients: (0..rng.usize(1..=4)).map(client).collect(),
            habits: Habits::random(&mut rng),
            rng,
            events: BTreeMap::new(),
            serial: 0,
            storm_ends: now,
            migration: now..now,
            weather,
            now,
            last_served: now,
            busy_until: now,
            slowest_request: Duration::ZERO,
            last_granted: HashMap::new(),
            store: Table::default(),
            snapshot: None,
            grace: now..now,
            unaware: BTreeSet::new(),
            absentees: Vec::new(),
            values: BTreeMap::new(),
            seats: Vec::new(),
            forgotten: HashMap::new(),
            calls: Vec::new(),
            history: HashMap::new(),
            tally: Tally::default(),
        };
        match weather {
            Weather::Calm => {}
            Weather::Migrating => {
                world.habits =
                    Habits { keys: 1, rarity: 100, quick: true, loops: true, ..world.habits };
                let begins = now + span.mul_f64(world.rng.f64() / 2.0);
                world.migration = begins..begins + millis(&mut world.rng, &[20, 300, 1200, 2500]);
            }
            Weather::Overloaded => world.plan_flood(span),
            Weather::Forgetful => {
                world.plan_forgetting(span);
                if world.rng.u32(..3) == 0 {
                    world.plan_forgetting(span + GRACE * 2);
                }
            }
            Weather::Stormy => world.plan_storm(span),
        }
        if has_rush {
            world.plan_rush(span);
        }
        for _ in 0..if world.habits.loops { CALLS / 2 } else { CALLS } {
            let client = world.rng.usize(..world.clients.len());
            let call = world.random_call(client);
            world.add_call(call, span);
        }
        if world.habits.kinds.leaders || world.rng.u32(..8) == 0 {
            let span = if world.habits.kinds.leaders { Duration::from_secs(2) } else { span };
            world.within(span * 2, WorldEvent::Client(0, ClientEvent::PollShutdown));
        }
        world
    }

    fn plan_flood(&mut self, span: Duration) {
        let kinds = CallKinds { values: true, ..self.habits.kinds };
        self.habits = Habits { kinds, loops: true, ..self.habits };
        self.clients.truncate(2);
        for _ in 0..FLOOD.0 {
            let key = self.rng.u32(..FLOOD.1).to_string().into();
            let call = Call { keys: vec![key], ..self.random_call(0) };
            self.add_call(call, span / 10);
        }
    }

    /// More callers for permits than can be served in time.
    fn plan_rush(&mut self, span: Duration) {
        for _ in 0..CALLS {
            let client = self.rng.usize(..self.clients.len().min(2));
            let mut call = Call::random(&mut self.rng, client, self.habits);
            (call.keys, call.terms.mode) = (vec!["a".into()], Mode::Permits(2));
            (call.timeout, call.body) = (span / 3, span / 4);
            self.add_call(call, span);
        }
    }

    fn plan_storm(&mut self, span: Duration) {
        self.storm_ends = self.now + span + Duration::from_secs(3);
        if self.rng.u32(..4) == 0 {
            self.plan_forgetting(span);
        }
        for _ in 0..self.rng.u32(..6) {
            let client = self.rng.usize(..self.clients.len());
            let length = millis(&mut self.rng, &[30, 500, 3000, 7000]);
            let fault = match self.rng.u32(..7) {
                0 => WorldEvent::Client(client, ClientEvent::Crash),
                1 => WorldEvent::Store(StoreEvent::Evict("a".into())),
                2 | 3 => WorldEvent::Client(client, ClientEvent::Pause(length)),
                _ => WorldEvent::Client(client, ClientEvent::Partition(length)),
            };
            let span = if self.rng.bool() { span * 2 } else { self.storm_ends - self.now };
            self.within(span, fault);
        }
    }

    pub fn at(&mut self, at: Time, event: WorldEvent) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    pub fn within(&mut self, span: Duration, event: WorldEvent) {
        let delay = span.mul_f64(self.rng.f64());
        self.at(self.now + delay, event);
    }

    pub fn mishap(&mut self, one_in: u32) -> bool {
        self.now < self.storm_ends && self.rng.u32(..one_in) == 0
    }

    /// Tells the story of a history that runs alone.
    pub fn trace(&self, line: impl FnOnce() -> String) {
        static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SIM_SEED").is_some());
        if *IS_WANTED {
            println!("{:?} {}", self.now - Time::ZERO - START, line());
        }
    }

    pub fn saw(&mut self, rarity: Rarity) {
        self.tally.seen.insert(rarity);
    }

    pub fn is_awake(&self, client: usize) -> bool {
        !self.clients[client].crashed && self.clients[client].resumes <= self.now
    }

    pub fn run(mut self) -> Tally {
        let limit = self.now + Duration::from_secs(600);
        loop {
            let live = self.clients.iter().enumerate().filter(|(_, client)| !client.crashed);
            let tick = live.map(|(index, client)| (client.needed_at(), index)).min();
            let next_event = self.events.first_key_value().map_or(Time::NEVER, |((at, _), _)| *at);
            let client = if let Some((at, client)) = tick.filter(|(at, _)| *at < next_event) {
                self.move_to(at);
                self.clients[client].core.tick(self.now);
                Some(client)
            } else if let Some(((at, _), event)) = self.events.pop_first() {
                self.move_to(at);
                self.dispatch(event)
            } else {
                break;
            };
            assert!(self.now < limit, "the history never ends");
            self.check_holders();
            self.check_seats();
            self.flush();
            if let Some(client) = client {
                self.clients[client].core.review(self.now);
                self.clients[client].core.check_invariants(self.now);
            }
        }
        self.check_nothing_is_left();
        self.tally
    }

    fn move_to(&mut self, at: Time) {
        self.now = self.now.max(at);
        self.clients.iter().for_each(|client| client.link.observe(client.resumes, self.now));
    }

    /// Returns the client whose core it was for.
    fn dispatch(&mut self, event: WorldEvent) -> Option<usize> {
        let client = match event {
            WorldEvent::AtStore { client, request, reply_to } => {
                self.serve(client, request, reply_to);
                return None;
            }
            WorldEvent::Store(event) => {
                match event {
                    StoreEvent::Evict(key) => self.evict(key),
                    StoreEvent::Snapshot => self.snapshot = Some(self.store.clone()),
                    StoreEvent::Forget => self.forget(),
                    StoreEvent::GraceEnds => self.end_grace(),
                }
                return None;
            }
            WorldEvent::Call(call, _) => self.calls[call].client,
            WorldEvent::Client(client, _) => client,
        };
        match event {
            _ if self.clients[client].crashed => {}
            _ if !self.is_awake(client) => self.at(self.clients[client].resumes, event),
            WorldEvent::Call(call, event) => self.on_call_event(call, event),
            WorldEvent::Client(_, event) => self.on_client_event(client, event),
            WorldEvent::AtStore { .. } | WorldEvent::Store(_) => unreachable!(),
        }
        Some(client)
    }

    fn on_client_event(&mut self, index: usize, event: ClientEvent) {
        let (now, client) = (self.now, &mut self.clients[index]);
        let calls = self.calls.iter_mut().filter(|call| call.client == index);
        match event {
            ClientEvent::Reply { lane, request, result } => {
                client.link.on_reply(&result, now);
                self.note_reply(index, &request, &result);
                self.clients[index].core.on_reply(lane, &request, result, now);
            }
            ClientEvent::Push(push) => {
                calls.for_each(|call| call.forget_holder(&push.key));
                client.core.on_push(push, now);
            }
            ClientEvent::Forgot if self.unaware.remove(&index) => client.core.on_forgot(now),
            ClientEvent::Forgot => {}
            ClientEvent::Partition(length) => client.link.cut(now..now + length),
            ClientEvent::Pause(length) => {
                client.resumes = now + length;
                calls.for_each(|call| call.hindered = true);
            }
            ClientEvent::PollShutdown => {
                let woken = Arc::<Woken>::default();
                client.shutdown_began = client.shutdown_began.min(now);
                if client.core.poll_shutdown(now, &Waker::from(woken.clone())).is_ready() {
                    client.shutdown = Shutdown::Done;
                    self.check_shutdown(index);
                } else {
                    client.shutdown = Shutdown::Pending(woken);
                }
                self.saw(Rarity::ShutDown);
            }
            ClientEvent::Crash => {
                client.crashed = true;
                calls.for_each(|call| call.state = CallState::Finished);
            }
        }
    }

    /// Sends what the cores want sent, and schedules the tasks that they woke.
    pub fn flush(&mut self) {
        for client in 0..self.clients.len() {
            if !self.is_awake(client) {
                continue;
            }
            self.clients[client].core.review(self.now);
            while let Some((lane, request)) = self.clients[client].core.next_request(self.now) {
                self.check_request(client, &request);
                self.send(client, lane, request);
            }
            let wakers = std::mem::take(&mut self.clients[client].core.effects).wakers;
            if wakers.is_empty() {
                continue;
            }
            wakers.into_iter().for_each(Waker::wake);
            self.schedule_woken();
            if matches!(&self.clients[client].shutdown, Shutdown::Pending(woken) if woken.take()) {
                self.within(HOP, WorldEvent::Client(client, ClientEvent::PollShutdown));
            }
        }
    }
}
