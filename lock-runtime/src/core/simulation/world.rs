//! Clients, a store and the network between them, as a queue of timed events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use smallvec::SmallVec;

use super::call::{Call, Habits, State, millis};
use super::checks::KeyHistory;
use crate::core::{Acquisition, Core, Settings, Standing, Target};
use crate::model::{Identity, Time};
use crate::store::memory::Table;
use crate::store::{Fault, FaultKind, LaneId, Push, Reply, Request};

pub const GRACE: Duration = Duration::from_millis(500);
const STORE_TIMEOUT: Duration = Duration::from_millis(450);

/// The longest that a message or a woken task takes when nothing is wrong.
pub const HOP: Duration = Duration::from_micros(300);

const CALLS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Calls are cancelled, and nothing else goes wrong.
    Calm,
    /// Messages are also delayed, lost and repeated; clients pause and crash; tasks go unpolled.
    Stormy,
}

enum Event {
    Arrive(usize),
    Poll(usize),
    BodyEnds(usize),
    Cancel(usize),
    /// With no lane, the client has stopped waiting for the reply.
    AtStore {
        client: usize,
        request: Request,
        reply_to: Option<(LaneId, Time)>,
    },
    Reply {
        client: usize,
        lane: LaneId,
        request: Request,
        result: Result<Reply, Fault>,
    },
    Push(usize, Push),
    Pause(usize, Duration),
    Partition(usize, Duration),
    Crash(usize),
}

pub struct Client {
    pub core: Core,
    pub crashed: bool,
    resumes: Time,
    rejoins: Time,
}

pub struct World {
    rng: Rng,
    habits: Habits,
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
    storm_ends: Time,
    pub weather: Weather,
    pub now: Time,
    pub last_served: Time,
    pub store: Table,
    pub clients: Vec<Client>,
    pub calls: Vec<Call>,
    pub history: HashMap<Arc<str>, KeyHistory>,
    pub started: u64,
}

impl World {
    pub fn new(seed: u64, weather: Weather) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = Time::ZERO + Duration::from_secs(1_700_000_000);
        let confirm_offers = rng.u32(..5) == 0;
        let client = |client| {
            let identity = Identity { client, host: "host".into(), pid: 1 };
            let core =
                Core::new(Settings { identity, grace: GRACE, confirm_offers, passes_on: true });
            Client { core, crashed: false, resumes: now, rejoins: now }
        };
        let span = millis(&mut rng, &[5, 40, 600, 4000]);
        let mut world = Self {
            clients: (0..rng.u64(1..=4)).map(client).collect(),
            habits: Habits::random(&mut rng),
            rng,
            events: BTreeMap::new(),
            serial: 0,
            storm_ends: if weather == Weather::Stormy {
                now + span + Duration::from_secs(3)
            } else {
                now
            },
            weather,
            now,
            last_served: now,
            store: Table::default(),
            calls: Vec::new(),
            history: HashMap::new(),
            started: 0,
        };
        for _ in 0..CALLS {
            let client = world.rng.usize(..world.clients.len());
            let call = Call::random(&mut world.rng, client, world.habits);
            world.add_call(call, span);
        }
        for _ in 0..if weather == Weather::Stormy { world.rng.u32(..5) } else { 0 } {
            let (client, length) =
                (world.rng.usize(..world.clients.len()), millis(&mut world.rng, &[30, 500, 3000]));
            let fault = match world.rng.u32(..5) {
                0 => Event::Crash(client),
                1 | 2 => Event::Pause(client, length),
                _ => Event::Partition(client, length),
            };
            world.within(span * 2, fault);
        }
        world
    }

    fn add_call(&mut self, call: Call, span: Duration) {
        self.within(span, Event::Arrive(self.calls.len()));
        self.calls.push(call);
    }

    fn at(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    fn within(&mut self, span: Duration, event: Event) {
        let delay = span.mul_f64(self.rng.f64());
        self.at(self.now + delay, event);
    }

    fn mishap(&mut self, one_in: u32) -> bool {
        self.now < self.storm_ends && self.rng.u32(..one_in) == 0
    }

    fn transit(&mut self) -> Duration {
        if self.mishap(8) { millis(&mut self.rng, &[5, 60, 400, 2500]) } else { HOP }
    }

    /// Returns how many bodies started.
    pub fn run(mut self) -> u64 {
        let limit = self.now + Duration::from_secs(600);
        loop {
            let live = self.clients.iter().enumerate().filter(|(_, client)| !client.crashed);
            let tick = live
                .map(|(index, client)| (client.core.next_tick().max(client.resumes), index))
                .min();
            let next_event = self.events.first_key_value().map_or(Time::NEVER, |((at, _), _)| *at);
            if let Some((at, client)) = tick.filter(|(at, _)| *at < next_event) {
                self.now = self.now.max(at);
                self.clients[client].core.tick(self.now);
            } else if let Some(((at, _), event)) = self.events.pop_first() {
                self.now = at;
                self.dispatch(event);
            } else {
                break;
            }
            assert!(self.now < limit, "the history never ends");
            self.check_leases();
            self.flush();
        }
        self.check_nothing_is_left();
        self.started
    }

    fn dispatch(&mut self, event: Event) {
        let client = match event {
            Event::AtStore { client, request, reply_to } => {
                return self.serve(client, request, reply_to);
            }
            Event::Arrive(call)
            | Event::Poll(call)
            | Event::BodyEnds(call)
            | Event::Cancel(call) => self.calls[call].client,
            Event::Reply { client, .. } | Event::Push(client, _) => client,
            Event::Pause(client, _) | Event::Partition(client, _) | Event::Crash(client) => client,
        };
        let (now, Client { core, crashed, resumes, rejoins }) =
            (self.now, &mut self.clients[client]);
        match event {
            _ if *crashed => {}
            _ if *resumes > now => self.at(self.clients[client].resumes, event),
            Event::Arrive(call) => self.arrive(call),
            Event::Poll(call) => self.poll(call),
            Event::BodyEnds(call) => self.end_body(call),
            Event::Cancel(call) => self.cancel(call),
            Event::Reply { lane, request, result, .. } => {
                core.on_reply(lane, &request, result, now)
            }
            Event::Push(_, push) => core.on_push(push, now),
            Event::Partition(_, length) => *rejoins = now + length,
            Event::Pause(_, length) => {
                *resumes = now + length;
                self.calls
                    .iter_mut()
                    .filter(|call| call.client == client)
                    .for_each(|call| call.hindered = true);
            }
            Event::Crash(_) => {
                *crashed = true;
                self.calls
                    .iter_mut()
                    .filter(|call| call.client == client)
                    .for_each(|call| call.state = State::Finished);
            }
            Event::AtStore { .. } => unreachable!(),
        }
    }

    /// Sends what the cores want sent, and schedules the tasks that they woke.
    fn flush(&mut self) {
        for client in 0..self.clients.len() {
            if self.clients[client].crashed || self.clients[client].resumes > self.now {
                continue;
            }
            while let Some((lane, request)) = self.clients[client].core.next_request(self.now) {
                self.send(client, lane, request);
            }
            let wakers = std::mem::take(&mut self.clients[client].core.effects).wakers;
            if wakers.is_empty() {
                continue;
            }
            wakers.into_iter().for_each(Waker::wake);
            for index in 0..self.calls.len() {
                let call = &mut self.calls[index];
                if call.woken.0.swap(false, Ordering::Relaxed)
                    && !std::mem::replace(&mut call.poll_due, true)
                {
                    let neglected = self.mishap(30);
                    self.calls[index].hindered |= neglected;
                    self.within(
                        if neglected { Duration::from_secs(5) } else { HOP },
                        Event::Poll(index),
                    );
                }
            }
        }
    }

    fn send(&mut self, client: usize, lane: LaneId, request: Request) {
        let cut_off = self.clients[client].rejoins > self.now;
        if self.mishap(15) {
            let copy = Event::AtStore { client, request: request.clone(), reply_to: None };
            self.within(Duration::from_secs(3), copy);
        }
        if cut_off || self.mishap(15) {
            let kind =
                if cut_off || self.rng.bool() { FaultKind::Outage } else { FaultKind::Passing };
            let fault = Fault { in_doubt: self.rng.bool(), ..Fault::new(kind, "simulated") };
            if fault.in_doubt && self.rng.bool() {
                let transit = self.transit();
                self.within(
                    transit,
                    Event::AtStore { client, request: request.clone(), reply_to: None },
                );
            }
            let wait = if self.rng.bool() { HOP } else { STORE_TIMEOUT };
            return self.within(wait, Event::Reply { client, lane, request, result: Err(fault) });
        }
        let transit = self.transit().min(STORE_TIMEOUT);
        self.within(
            transit,
            Event::AtStore { client, request, reply_to: Some((lane, self.now + STORE_TIMEOUT)) },
        );
    }

    fn serve(&mut self, client: usize, request: Request, reply_to: Option<(LaneId, Time)>) {
        self.last_served = self.now;
        let mut pushes = Vec::new();
        let reply = self.store.apply(
            self.now,
            &self.clients[client].core.settings.identity,
            &request,
            &mut pushes,
        );
        for (client, push) in pushes {
            let copies = if self.mishap(5) { self.rng.u32(0..=2) } else { 1 };
            for _ in 0..copies {
                let transit = self.transit();
                self.within(transit, Event::Push(client as usize, push.clone()));
            }
        }
        let Some((lane, timeout)) = reply_to else { return };
        let arrival = self.now + self.transit().mul_f64(self.rng.f64());
        let result = if arrival < timeout {
            Ok(reply)
        } else {
            Err(Fault::new(FaultKind::Outage, "timeout"))
        };
        self.at(arrival.min(timeout), Event::Reply { client, lane, request, result });
    }

    fn arrive(&mut self, index: usize) {
        let call = &self.calls[index];
        let outer = |key: &str| Some(self.calls[call.parent?].grant(key)?.claim);
        if call.parent.is_some_and(|parent| self.calls[parent].grants().is_empty()) {
            self.calls[index].state = State::Finished;
            return;
        }
        let targets = call.keys.iter().map(|key| Target { key: key.clone(), outer: outer(key) });
        let acquisition =
            Acquisition::new(targets, call.terms.clone(), call.timeout, call.parent.is_some());
        (self.calls[index].state, self.calls[index].arrived) =
            (State::Acquiring(Box::new(acquisition)), self.now);
        if self.rng.u32(..6) == 0 {
            let span = millis(&mut self.rng, &[1, 3, 100, 2000]);
            self.within(span, Event::Cancel(index));
        }
        self.poll(index);
    }

    fn poll(&mut self, index: usize) {
        let (now, call) = (self.now, &mut self.calls[index]);
        let (core, waker) = (&mut self.clients[call.client].core, Waker::from(call.woken.clone()));
        call.poll_due = false;
        match &mut call.state {
            State::Acquiring(acquisition) => {
                let Poll::Ready(result) = acquisition.poll(core, now, &waker) else { return };
                acquisition.receipts.drain(..).for_each(|receipt| core.discard(receipt));
                call.state = State::Finished;
                match result {
                    Ok(grants) => {
                        call.state = State::Running { grants, watch: core.new_watch() };
                        self.begin_body(index);
                    }
                    Err(error) => self.check_refusal(index, &error),
                }
            }
            State::Running { grants, watch } => {
                if grants
                    .iter()
                    .any(|grant| matches!(core.standing(grant.claim, now), Standing::Lost(_)))
                {
                    return self.release(index);
                }
                grants.iter().for_each(|grant| core.watch(grant.claim, *watch, &waker));
            }
            State::Releasing { receipts, since } => {
                if receipts.iter().all(|receipt| core.poll_receipt(*receipt, &waker).is_ready()) {
                    assert!(
                        call.hindered || now - *since <= GRACE + HOP,
                        "a release outlasted the I/O timeout"
                    );
                    self.cancel(index);
                }
            }
            State::Unborn | State::Finished => {}
        }
    }

    fn begin_body(&mut self, index: usize) {
        self.check_start(index);
        let Call { client, body, ref keys, parent, .. } = self.calls[index];
        let key = keys[0].clone();
        self.at(self.now + body, Event::BodyEnds(index));
        for _ in 0..if parent.is_none() && self.rng.u32(..8) == 0 { 3 } else { 0 } {
            let child = Call::random(&mut self.rng, client, self.habits);
            self.add_call(Call { parent: Some(index), keys: vec![key.clone()], ..child }, body);
        }
        self.poll(index);
    }

    fn end_body(&mut self, index: usize) {
        let call = &self.calls[index];
        let core = &mut self.clients[call.client].core;
        let lost = call
            .grants()
            .iter()
            .any(|grant| matches!(core.standing(grant.claim, self.now), Standing::Lost(_)));
        self.flush();
        assert!(!lost || self.calls[index].poll_due, "a holder was not woken for its loss");
        self.release(index);
    }

    fn release(&mut self, index: usize) {
        let (now, call) = (self.now, &mut self.calls[index]);
        let core = &mut self.clients[call.client].core;
        let State::Running { grants, watch } = &call.state else { return };
        grants.iter().for_each(|grant| core.unwatch(grant.claim, *watch));
        let receipts: SmallVec<_> =
            grants.iter().filter_map(|grant| core.close(grant.claim, now)).collect();
        call.state = State::Releasing { receipts, since: now };
        self.poll(index);
    }

    fn cancel(&mut self, index: usize) {
        self.release(index);
        let call = &mut self.calls[index];
        let core = &mut self.clients[call.client].core;
        let receipts = match std::mem::replace(&mut call.state, State::Finished) {
            State::Acquiring(mut acquisition) => {
                acquisition.retreat(core, 0, self.now);
                acquisition.receipts
            }
            State::Releasing { receipts, .. } => receipts,
            _ => return,
        };
        receipts.into_iter().for_each(|receipt| core.discard(receipt));
    }
}
