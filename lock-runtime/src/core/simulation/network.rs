//! The way to the store and back.

use std::sync::Arc;
use std::time::Duration;

use super::timing::{HOP, STORE_TIMEOUT, millis};
use super::world::{ClientEvent, Rarity, Weather, World, WorldEvent};
use crate::model::{Identity, Mode, Time};
use crate::store::memory::Table;
use crate::store::{
    Answer, Fault, FaultKind, LaneId, News, Push, Reply, Request, Snapshot, Step, ValueStep,
};

/// What an overloaded store takes for a request, and for each byte of a value.
const PER_REQUEST: Duration = Duration::from_millis(6);
const PER_BYTE: Duration = Duration::from_nanos(200);

/// Whether a store may answer this without looking at the key as a whole.
fn needs_no_snapshot(request: &Request, reply: &Reply) -> bool {
    let plain = matches!(
        (&request.steps[..], &reply.answers[..]),
        ([Step::Acquire { mode: Mode::Exclusive, .. }], [Answer::Granted(_)])
            | ([Step::Renew { desc: None, .. }], [Answer::Done])
            | ([Step::Release { min_hold_left: Duration::ZERO, .. }], [Answer::Done])
    );
    let is_unwanted = |key: &Snapshot| key.waiters == 0 && key.rival_wait.is_some();
    plain && !request.contended && reply.snapshot.as_deref().is_some_and(is_unwanted)
}

impl World {
    fn transit(&mut self) -> Duration {
        if self.mishap(8) { millis(&mut self.rng, &[5, 60, 400, 2500]) } else { HOP }
    }

    /// When the store is done with a request that is sent now, and with all those before it.
    fn turn_of(&mut self, request: &Request) -> Time {
        if self.weather == Weather::Overloaded {
            let bytes = match &request.steps[..] {
                [Step::Value(ValueStep::Remember { value, .. })] => value.len(),
                [Step::Value(ValueStep::Recall { most_bytes })] => {
                    let stored = self.store.value(&request.key, self.now).map(|value| value.len());
                    stored.filter(|bytes| bytes <= most_bytes).unwrap_or(0)
                }
                _ => 0,
            };
            self.busy_until = self.busy_until.max(self.now) + PER_REQUEST + PER_BYTE * bytes as u32;
            self.slowest_request = self.slowest_request.max(self.busy_until - self.now);
        }
        self.busy_until
    }

    pub fn send(&mut self, client: usize, lane: LaneId, request: Request) {
        let cut_off = !self.clients[client].link.on_send(self.now);
        let unanswered =
            || WorldEvent::AtStore { client, request: request.clone(), reply_to: None };
        if !cut_off && !self.mishap(15) {
            if self.mishap(15) {
                self.within(Duration::from_secs(3), unanswered());
            }
            let (transit, timeout) = (self.transit().min(STORE_TIMEOUT), self.now + STORE_TIMEOUT);
            let arrival = (self.now + transit.mul_f64(self.rng.f64())).max(self.turn_of(&request));
            return self.at(
                arrival,
                WorldEvent::AtStore { client, request, reply_to: Some((lane, timeout)) },
            );
        }
        let kind = match self.rng.u32(..10) {
            _ if cut_off => FaultKind::Outage,
            0 => FaultKind::Denied,
            1..5 => FaultKind::Outage,
            _ => FaultKind::Transient,
        };
        let fault = Fault { may_have_arrived: self.rng.bool(), ..Fault::new(kind, "simulated") };
        if fault.may_have_arrived && self.rng.bool() {
            let transit = if self.rng.bool() { self.transit() } else { Duration::from_secs(3) };
            self.within(transit, unanswered());
        }
        let wait = if self.rng.bool() { HOP } else { STORE_TIMEOUT };
        let reply = ClientEvent::Reply { lane, request, result: Err(fault) };
        self.within(wait, WorldEvent::Client(client, reply));
    }

    pub fn serve(&mut self, client: usize, mut request: Request, reply_to: Option<(LaneId, Time)>) {
        self.tell_of_forgetting(client, &mut request, reply_to.is_some());
        let identity = self.clients[client].identity.clone();
        let value = self.stored_value(&request.key);
        let mut reply = if self.migration.contains(&self.now) {
            let apply = |store: &mut Table, now, pushes: &mut _| {
                store.apply_without_queue(now, &identity, &request, pushes)
            };
            self.publishing(apply)
        } else {
            self.apply(&identity, &request)
        };
        self.trace(|| {
            format!(
                "client {client} at {}: {:.300} -> {:.100}",
                request.key,
                format!("{:?}", request.steps),
                format!("{:?}", reply.answers)
            )
        });
        self.check_reply(&request, &reply);
        self.check_value_change(&request, &reply, value);
        self.check_reservation_steps(client, &request, &reply, reply_to.is_some());
        if reply.answers.iter().any(|answer| matches!(answer, Answer::Granted(_))) {
            self.last_granted.insert(request.key.clone(), self.now);
        }
        if reply.answers.contains(&Answer::Later) {
            self.saw(Rarity::Later);
        }
        if let ([Step::Stay(_)], [Answer::Blocked]) = (&request.steps[..], &reply.answers[..]) {
            self.saw(Rarity::Stayed);
        }
        if needs_no_snapshot(&request, &reply)
            && self.now >= self.grace.end
            && self.rng.u32(..4) != 0
        {
            reply.snapshot = None;
            self.saw(Rarity::NoSnapshot);
        }
        let Some((lane, timeout)) = reply_to else { return };
        self.note_return(client, &request);
        let arrival = self.now + self.transit().mul_f64(self.rng.f64());
        let result = Some(reply).filter(|_| arrival < timeout);
        let result = result.ok_or_else(|| Fault::new(FaultKind::Outage, "timeout"));
        let reply = ClientEvent::Reply { lane, request, result };
        self.at(arrival.min(timeout), WorldEvent::Client(client, reply));
    }

    fn apply(&mut self, identity: &Identity, request: &Request) -> Reply {
        self.publishing(|store, now, pushes| store.apply(now, identity, request, pushes))
    }

    fn publishing(
        &mut self,
        apply: impl FnOnce(&mut Table, Time, &mut Vec<(u64, Push)>) -> Reply,
    ) -> Reply {
        self.last_served = self.now;
        let mut pushes = Vec::new();
        let reply = apply(&mut self.store, self.now, &mut pushes);
        for (client, push) in pushes.into_iter().filter(|(client, _)| *client != 0) {
            if let News::Offer(_) = push.news {
                self.last_granted.insert(push.key.clone(), self.now);
            }
            for _ in 0..if self.mishap(5) { self.rng.u32(0..=2) } else { 1 } {
                let transit = self.transit();
                self.within(
                    transit,
                    WorldEvent::Client(client as usize - 1, ClientEvent::Push(push.clone())),
                );
            }
        }
        reply
    }

    pub fn evict(&mut self, key: Arc<str>) {
        let operator = Identity { client: u64::MAX, host: "operator".into(), pid: 1 };
        let look = self.apply(&operator, &Request::single(key.clone(), Step::Look(None)));
        if let Answer::Page(page) = &look.answers[0]
            && let Some(holder) = page.holders.last().cloned()
        {
            self.trace(|| format!("{:?} is evicted from {key}", holder.0.owner));
            self.note_eviction(&key);
            self.history.entry(key.clone()).or_default().note_eviction(&holder.0.owner, self.now);
            self.apply(&operator, &Request::single(key, Step::Evict(holder)));
            self.saw(Rarity::Evicted);
        }
    }
}
