//! The way to the store and back.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::call::millis;
use super::world::{ClientEvent, Event, HOP, Rarity, World};
use crate::model::{Identity, Mode, Time};
use crate::store::memory::Table;
use crate::store::{
    Answer, Contact, Fault, FaultKind, LaneId, Push, Reply, Request, ServerId, Servers, Snapshot,
    Step,
};

const STORE_TIMEOUT: Duration = Duration::from_millis(450);

/// Less silence than this is no reason for anything: a third of the shortest lease.
const NOTICEABLE: Duration = Duration::from_millis(33);

/// A client's connection, which knows of outages what a real one would.
#[derive(Default)]
pub struct Link(Mutex<LinkState>);

#[derive(Default)]
struct LinkState {
    cut: Range<Time>,
    owed: usize,
    owed_since: Time,
    contact: Option<Contact>,
    last_trouble: Time,
}

impl Link {
    pub fn cut(&self, span: Range<Time>) {
        self.0.lock().unwrap().cut = span;
    }

    /// Brings the link up to `now`. It learns nothing while its process is paused.
    pub fn observe(&self, awake_since: Time, now: Time) {
        let link = &mut *self.0.lock().unwrap();
        let silence = now - link.owed_since.max(awake_since);
        link.contact =
            if link.cut.contains(&now) && now - link.cut.start.max(awake_since) > STORE_TIMEOUT {
                Some(Contact::Down)
            } else {
                (link.owed > 0 && silence >= NOTICEABLE).then_some(Contact::Silent(silence))
            };
        if link.contact.is_some() {
            link.last_trouble = now;
        }
    }

    /// Says whether the request gets through.
    fn on_send(&self, now: Time) -> bool {
        let link = &mut *self.0.lock().unwrap();
        if link.owed == 0 {
            link.owed_since = now;
        }
        link.owed += 1;
        !link.cut.contains(&now)
    }

    pub fn on_reply(&self, result: &Result<Reply, Fault>, now: Time) {
        let link = &mut *self.0.lock().unwrap();
        (link.owed, link.owed_since) = (link.owed - 1, now);
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::Outage) {
            link.last_trouble = now;
        }
    }

    /// When the client last had a reason to think that the store was away.
    pub fn last_trouble(&self) -> Time {
        self.0.lock().unwrap().last_trouble
    }
}

impl Servers for Link {
    fn server_of(&self, _: &str) -> ServerId {
        ServerId::default()
    }

    fn contact(&self, _: ServerId) -> Contact {
        self.0.lock().unwrap().contact.unwrap_or(Contact::Answering)
    }
}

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

    pub fn send(&mut self, client: usize, lane: LaneId, request: Request) {
        let cut_off = !self.clients[client].link.on_send(self.now);
        let unanswered = || Event::AtStore { client, request: request.clone(), reply_to: None };
        if self.mishap(15) {
            self.within(Duration::from_secs(3), unanswered());
        }
        if !cut_off && !self.mishap(15) {
            let (transit, timeout) = (self.transit().min(STORE_TIMEOUT), self.now + STORE_TIMEOUT);
            let reply_to = Some((lane, timeout));
            return self.within(transit, Event::AtStore { client, request, reply_to });
        }
        let kind = match self.rng.u32(..10) {
            _ if cut_off => FaultKind::Outage,
            0 => FaultKind::Denied,
            1..5 => FaultKind::Outage,
            _ => FaultKind::Passing,
        };
        let fault = Fault { in_doubt: self.rng.bool(), ..Fault::new(kind, "simulated") };
        if fault.in_doubt && self.rng.bool() {
            let transit = self.transit();
            self.within(transit, unanswered());
        }
        let wait = if self.rng.bool() { HOP } else { STORE_TIMEOUT };
        let reply = ClientEvent::Reply { lane, request, result: Err(fault) };
        self.within(wait, Event::Client(client, reply));
    }

    pub fn serve(&mut self, client: usize, request: Request, reply_to: Option<(LaneId, Time)>) {
        let identity = self.clients[client].identity.clone();
        let mut reply = if self.migration.contains(&self.now) {
            let apply = |store: &mut Table, now, pushes: &mut _| {
                store.apply_without_queue(now, &identity, &request, pushes)
            };
            self.publishing(apply)
        } else {
            self.apply(&identity, &request)
        };
        self.check_reply(&request, &reply);
        if reply.answers.contains(&Answer::Later) {
            self.saw(Rarity::Later);
        }
        if needs_no_snapshot(&request, &reply) && self.rng.u32(..4) != 0 {
            reply.snapshot = None;
            self.saw(Rarity::NoSnapshot);
        }
        let Some((lane, timeout)) = reply_to else { return };
        let arrival = self.now + self.transit().mul_f64(self.rng.f64());
        let result = Some(reply).filter(|_| arrival < timeout);
        let result = result.ok_or_else(|| Fault::new(FaultKind::Outage, "timeout"));
        let reply = ClientEvent::Reply { lane, request, result };
        self.at(arrival.min(timeout), Event::Client(client, reply));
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
        for (client, push) in pushes {
            for _ in 0..if self.mishap(5) { self.rng.u32(0..=2) } else { 1 } {
                let transit = self.transit();
                self.within(
                    transit,
                    Event::Client(client as usize, ClientEvent::Push(push.clone())),
                );
            }
        }
        reply
    }

    pub fn evict(&mut self, key: Arc<str>) {
        let operator = Identity { client: u64::MAX, host: "operator".into(), pid: 1 };
        let look = self.apply(&operator, &Request::single(key.clone(), Step::Look));
        if let Some(holder) = look.snapshot.and_then(|mut key| key.holders.pop()) {
            self.history.entry(key.clone()).or_default().note_eviction(&holder.0.owner, self.now);
            self.apply(&operator, &Request::single(key, Step::Evict(holder)));
            self.saw(Rarity::Evicted);
        }
    }
}
