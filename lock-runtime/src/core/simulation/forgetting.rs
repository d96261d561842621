//! A store that forgets all, or goes back to an earlier state.

use std::sync::Arc;
use std::time::Duration;

use super::timing::GRACE;
use super::world::{ClientEvent, Rarity, StoreEvent, Weather, World, WorldEvent, id_of};
use crate::model::{Identity, Owner, Time};
use crate::store::{Answer, Request, Step};

/// A service that holds a lock checks its server this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl World {
    pub fn plan_forgetting(&mut self, span: Duration) {
        let at = self.now + span.mul_f64(self.rng.f64() * 1.5);
        if self.rng.bool() {
            let lag = (at - self.now).mul_f64(self.rng.f64().powi(3));
            self.at(at - lag, WorldEvent::Store(StoreEvent::Snapshot));
        }
        self.at(at, WorldEvent::Store(StoreEvent::Forget));
    }

    pub fn forget(&mut self) {
        for key in ["a", "b", "c"].map(Arc::from) {
            let holders = self.holders_in_store(&key);
            self.absentees.extend(holders.into_iter().map(|owner| (key.clone(), owner)));
        }
        let earlier = self.snapshot.take();
        self.trace(|| format!("the store forgets; it has a snapshot: {}", earlier.is_some()));
        self.saw(if earlier.is_some() { Rarity::WentBack } else { Rarity::ForgotAll });
        (self.grace, self.last_served) = (self.now..self.now + GRACE, self.now);
        self.store.go_back_to(earlier.unwrap_or_default(), self.grace.end);

        // Nobody can put these back, and those that had ended may be there again.
        self.seats.iter_mut().for_each(|seat| seat.let_go());
        self.values
            .values_mut()
            .for_each(|value| (value.gone, value.confirmed) = (Time::NEVER, false));
        self.forgotten.clear();
        self.unaware = (0..self.clients.len()).collect();
        for client in 0..self.clients.len() {
            let delay = if self.mishap(4) { GRACE * 2 } else { CHECK_INTERVAL };
            self.within(delay, WorldEvent::Client(client, ClientEvent::Forgot));
        }
        self.at(self.grace.end, WorldEvent::Store(StoreEvent::GraceEnds));
    }

    fn holders_in_store(&self, key: &Arc<str>) -> Vec<Owner> {
        let operator = Identity { client: u64::MAX, host: "operator".into(), pid: 1 };
        let look = Request::single(key.clone(), Step::Look(None));
        let reply = self.store.clone().apply(self.now, &operator, &look, &mut Vec::new());
        let Answer::Page(page) = &reply.answers[0] else { unreachable!() };
        page.holders.iter().map(|holder| holder.0.owner.clone()).collect()
    }

    /// A client's first request after that tells it what has happened, and is sent again with its
    /// holds. A stray copy is not.
    pub fn tell_of_forgetting(&mut self, client: usize, request: &mut Request, is_awaited: bool) {
        match (self.unaware.contains(&client), is_awaited) {
            (true, true) => self.at(self.now, WorldEvent::Client(client, ClientEvent::Forgot)),
            (true, false) => request.holds.clear(),
            (false, _) => {}
        }
    }

    /// A request that its client waits for has reached the store.
    pub fn note_return(&mut self, client: usize, request: &Request) {
        for hold in request.holds.iter().filter(|_| self.grace.contains(&self.now)) {
            let owner = Owner::Ticket { client: id_of(client), ticket: hold.ticket };
            self.absentees.retain(|absentee| *absentee != (request.key.clone(), owner.clone()));
            if self.store.is_held_by(&request.key, &owner, self.now) {
                self.tally.seen.insert(Rarity::Reclaimed);
                let proof = hold.reservation.map(|(proof, _)| proof);
                let is_reserved = self.store.reservation(&request.key, self.now) == proof;
                assert!(is_reserved, "a reservation came back as another kind of hold");
            }
        }
    }

    /// Nothing is promised to a holder that a storm has kept away. Without one, none has an excuse.
    pub fn end_grace(&mut self) {
        for (key, owner) in std::mem::take(&mut self.absentees) {
            if self.weather == Weather::Stormy {
                // A request that it had given up on may have put it back.
                if self.store.is_held_by(&key, &owner, self.now) {
                    self.last_granted.insert(key.clone(), self.now);
                }
                self.history.entry(key).or_default().note_eviction(&owner, self.now);
            }
        }
    }

    pub fn has_forgotten(&self) -> bool {
        !self.grace.is_empty()
    }
}
