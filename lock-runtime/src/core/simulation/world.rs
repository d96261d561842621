//! Clients and a store, as a queue of timed events.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::call::{Call, Flag, Habits, State, millis};
use super::checks::KeyHistory;
use super::network::Link;
use crate::core::{Core, Settings};
use crate::model::{Identity, Time};
use crate::store::memory::Table;
use crate::store::{Fault, LaneId, Push, Reply, Request};

pub const GRACE: Duration = Duration::from_millis(500);

/// The longest that a message or a woken task takes when nothing is wrong.
pub const HOP: Duration = Duration::from_micros(300);

const CALLS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Calls are cancelled and services shut down, and nothing else goes wrong.
    Calm,
    /// For a while the store cannot see its queues, and grants nothing.
    Migrating,
    /// Messages are delayed, lost, repeated and denied; clients pause, crash and are cut off;
    /// holders are evicted; tasks go unpolled.
    Stormy,
}

impl Weather {
    pub fn of(seed: u64) -> Self {
        match seed % 8 {
            0..3 => Self::Calm,
            3 => Self::Migrating,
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
}

#[derive(Default)]
pub struct Tally {
    pub started: u64,
    pub seen: BTreeSet<Rarity>,
}

pub enum Event {
    Call(usize, CallEvent),
    Client(usize, ClientEvent),
    /// With no lane, the client has stopped waiting for the reply.
    AtStore {
        client: usize,
        request: Request,
        reply_to: Option<(LaneId, Time)>,
    },
    Evict(Arc<str>),
}

pub enum CallEvent {
    Arrive,
    Poll,
    GuardDrops,
    Cancel,
}

pub enum ClientEvent {
    Reply { lane: LaneId, request: Request, result: Result<Reply, Fault> },
    Push(Push),
    Pause(Duration),
    Partition(Duration),
    PollShutdown,
    Crash,
}

pub struct Client {
    pub core: Core,
    pub identity: Identity,
    pub link: Arc<Link>,
    pub crashed: bool,
    pub resumes: Time,
    pub shutdown: Shutdown,
}

pub enum Shutdown {
    Unasked,
    Pending(Arc<Flag>),
    Done,
}

pub struct World {
    pub rng: Rng,
    pub habits: Habits,
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
    storm_ends: Time,
    pub migration: Range<Time>,
    pub weather: Weather,
    pub now: Time,
    pub last_served: Time,
    pub store: Table,
    pub clients: Vec<Client>,
    pub calls: Vec<Call>,
    pub history: HashMap<Arc<str>, KeyHistory>,
    pub tally: Tally,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut rng, weather) = (Rng::with_seed(seed), Weather::of(seed));
        let now = Time::ZERO + Duration::from_secs(1_700_000_000);
        let (confirm_offers, saves_round_trips) = (rng.u32(..5) == 0, rng.u32(..5) != 0);
        let client = |client| {
            let identity = Identity { client, host: "host".into(), pid: 1 };
            let settings = Settings {
                identity: identity.clone(),
                grace: GRACE,
                confirm_offers,
                saves_round_trips,
            };
            let link = Arc::<Link>::default();
            let core = Core::new(settings, link.clone());
            Client {
                core,
                identity,
                link,
                crashed: false,
                resumes: now,
                shutdown: Shutdown::Unasked,
            }
        };
        let span = millis(&mut rng, &[5, 40, 600, 4000]);
        let mut world = Self {
            clients: (0..rng.u64(1..=4)).map(client).collect(),
            habits: Habits::random(&mut rng),
            rng,
            events: BTreeMap::new(),
            serial: 0,
            storm_ends: now,
            migration: now..now,
            weather,
            now,
            last_served: now,
            store: Table::default(),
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
                world.migration = begins..begins + millis(&mut world.rng, &[20, 300, 1200]);
            }
            Weather::Stormy => world.plan_storm(span),
        }
        for _ in 0..if world.habits.loops { CALLS / 2 } else { CALLS } {
            let client = world.rng.usize(..world.clients.len());
            let call = Call::random(&mut world.rng, client, world.habits);
            world.add_call(call, span);
        }
        if world.rng.u32(..8) == 0 {
            world.within(span * 2, Event::Client(0, ClientEvent::PollShutdown));
        }
        world
    }

    fn plan_storm(&mut self, span: Duration) {
        self.storm_ends = self.now + span + Duration::from_secs(3);
        for _ in 0..self.rng.u32(..6) {
            let client = self.rng.usize(..self.clients.len());
            let length = millis(&mut self.rng, &[30, 500, 3000, 7000]);
            let fault = match self.rng.u32(..7) {
                0 => Event::Client(client, ClientEvent::Crash),
                1 => Event::Evict("a".into()),
                2 | 3 => Event::Client(client, ClientEvent::Pause(length)),
                _ => Event::Client(client, ClientEvent::Partition(length)),
            };
            let span = if self.rng.bool() { span * 2 } else { self.storm_ends - self.now };
            self.within(span, fault);
        }
    }

    pub fn at(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    pub fn within(&mut self, span: Duration, event: Event) {
        let delay = span.mul_f64(self.rng.f64());
        self.at(self.now + delay, event);
    }

    pub fn mishap(&mut self, one_in: u32) -> bool {
        self.now < self.storm_ends && self.rng.u32(..one_in) == 0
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
            let tick = live
                .map(|(index, client)| (client.core.next_tick().max(client.resumes), index))
                .min();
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
            self.flush();
            if let Some(client) = client {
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
    fn dispatch(&mut self, event: Event) -> Option<usize> {
        let client = match event {
            Event::AtStore { client, request, reply_to } => {
                self.serve(client, request, reply_to);
                return None;
            }
            Event::Evict(key) => {
                self.evict(key);
                return None;
            }
            Event::Call(call, _) => self.calls[call].client,
            Event::Client(client, _) => client,
        };
        match event {
            _ if self.clients[client].crashed => {}
            _ if !self.is_awake(client) => self.at(self.clients[client].resumes, event),
            Event::Call(call, event) => self.on_call_event(call, event),
            Event::Client(_, event) => self.on_client_event(client, event),
            Event::AtStore { .. } | Event::Evict(_) => unreachable!(),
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
            ClientEvent::Partition(length) => client.link.cut(now..now + length),
            ClientEvent::Pause(length) => {
                client.resumes = now + length;
                calls.for_each(|call| call.hindered = true);
            }
            ClientEvent::PollShutdown => {
                let woken = Arc::<Flag>::default();
                if client.core.poll_shutdown(now, &Waker::from(woken.clone())).is_ready() {
                    assert!({ calls }.all(|call| call.grants().is_empty()), "shut down too soon");
                    client.shutdown = Shutdown::Done;
                } else {
                    client.shutdown = Shutdown::Pending(woken);
                }
                self.saw(Rarity::ShutDown);
            }
            ClientEvent::Crash => {
                client.crashed = true;
                calls.for_each(|call| call.state = State::Finished);
            }
        }
    }

    /// Sends what the cores want sent, and schedules the tasks that they woke.
    pub fn flush(&mut self) {
        for client in 0..self.clients.len() {
            if !self.is_awake(client) {
                continue;
            }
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
                self.within(HOP, Event::Client(client, ClientEvent::PollShutdown));
            }
        }
    }
}
