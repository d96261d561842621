//! What simulated callers do with their core.

use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::call::{Call, CallState, Pace};
use super::call_kind::{CallKind, Question};
use super::timing::{ANSWER_TIMEOUT, CANCEL_DELAY, HOP, millis};
use super::world::{CallEvent, Rarity, Weather, World, WorldEvent};
use crate::core::{Acquired, Acquisition, Standing, WantedKey};

/// Where callers that loop stop.
const MOST_CALLS: usize = 70;

/// A full window of large values takes a good part of this.
const SHORTEST_TTL_IN_A_FLOOD: Duration = Duration::from_millis(1000);

impl World {
    pub fn random_call(&mut self, client: usize) -> Call {
        let kind = CallKind::random(&mut self.rng, self.habits.kinds);
        Call::random(&mut self.rng, client, self.habits).of_kind(kind, &mut self.rng)
    }

    pub fn has_room_for_calls(&self) -> bool {
        self.calls.len() < MOST_CALLS
    }

    pub fn add_call(&mut self, mut call: Call, span: Duration) {
        if self.weather == Weather::Overloaded {
            call.terms.ttl = call.terms.ttl.max(SHORTEST_TTL_IN_A_FLOOD);
        }
        if self.mishap(if call.parent.is_some() { 6 } else { 40 }) {
            // Only a deadline ends the wait of a caller that always misses its turn.
            call.timeout = call.timeout.min(Duration::from_secs(5));
            (call.pace, call.hindered) = (Pace::Every(millis(&mut self.rng, &[2200, 9000])), true);
        }
        self.within(span, WorldEvent::Call(self.calls.len(), CallEvent::Arrive));
        self.calls.push(call);
    }

    pub fn on_call_event(&mut self, index: usize, event: CallEvent) {
        let Call { client, kind, keys, parent, .. } = &self.calls[index];
        self.trace(|| {
            format!(
                "call {index}, {kind:?} of {keys:?} on client {client}, inside {parent:?}: {event:?}"
            )
        });
        match event {
            CallEvent::Arrive => self.arrive(index),
            CallEvent::Poll => self.poll(index),
            CallEvent::GuardDrops => self.drop_guard(index),
            CallEvent::Cancel => {
                self.cut_short(index);
                self.cancel(index);
            }
        }
    }

    pub fn schedule_woken(&mut self) {
        for index in 0..self.calls.len() {
            let call = &mut self.calls[index];
            if call.woken.take() && !std::mem::replace(&mut call.poll_due, true) {
                let neglected = self.mishap(30);
                self.calls[index].hindered |= neglected;
                let delay = if neglected { Duration::from_secs(5) } else { HOP };
                self.within(delay, WorldEvent::Call(index, CallEvent::Poll));
            }
        }
    }

    fn arrive(&mut self, index: usize) {
        let call = &self.calls[index];
        let outer = |key: &str| Some(self.calls[call.parent?].grant(key)?.claim);
        if call.parent.is_some_and(|parent| self.calls[parent].grants().is_empty()) {
            self.calls[index].state = CallState::Finished;
            return;
        }
        if let CallKind::Ask(question) = call.kind {
            self.calls[index].arrived = self.now;
            self.ask(index, question);
            return self.await_answer(index);
        }
        let targets = call.keys.iter().map(|key| WantedKey { key: key.clone(), outer: outer(key) });
        let acquisition =
            Acquisition::new(targets, call.terms.clone(), call.timeout, call.parent.is_some());
        (self.calls[index].state, self.calls[index].arrived) =
            (CallState::Acquiring(Box::new(acquisition)), self.now);
        self.await_answer(index);
    }

    /// Polls a caller that has begun to wait, and that may not wait to the end.
    pub fn await_answer(&mut self, index: usize) {
        if self.rng.u32(..6) == 0 {
            let span = millis(&mut self.rng, &[1, 3, 100, 2000]);
            self.within(span, WorldEvent::Call(index, CallEvent::Cancel));
        }
        self.poll(index);
    }

    fn poll(&mut self, index: usize) {
        let parent = self.calls[index].parent;
        let inside = parent.is_some_and(|parent| !self.calls[parent].grants().is_empty());
        let (now, call) = (self.now, &mut self.calls[index]);
        let (core, waker) = (&mut self.clients[call.client].core, Waker::from(call.woken.clone()));
        (call.poll_due, call.polled_inside) = (false, inside.then_some(now));
        match &mut call.state {
            CallState::Acquiring(acquisition) => {
                let Poll::Ready(result) = acquisition.poll(core, now, &waker) else {
                    return self.stay_pending(index);
                };
                acquisition.receipts.drain(..).for_each(|receipt| core.discard(receipt));
                call.state = CallState::Finished;
                match result {
                    Ok(Acquired::Value(value)) => self.check_replay(index, &value),
                    Ok(Acquired::Keys(grants, stamp)) => {
                        call.stamp = stamp;
                        call.state = CallState::Running { grants, watch: core.new_watch() };
                        self.begin_body(index);
                    }
                    Err(error) => self.check_refusal(index, &error),
                }
            }
            CallState::Running { .. } if call.outlives_loss => {}
            CallState::Running { grants, watch } => {
                let mut standings = grants.iter().map(|grant| core.standing(grant.claim, now));
                if standings.any(|standing| matches!(standing, Standing::Lost(_))) {
                    self.cut_short(index);
                    return self.release(index);
                }
                if grants.iter().any(|grant| core.is_dismissed(grant.claim)) {
                    self.saw(Rarity::Dismissed);
                    return self.dismiss(index);
                }
                grants.iter().for_each(|grant| core.watch(grant.claim, *watch, &waker));
            }
            CallState::Storing { query, .. } => {
                if let Poll::Ready(result) = core.poll_query(*query, now, &waker) {
                    self.check_stored(index, &result);
                    self.release(index);
                }
            }
            CallState::Asking(query) => {
                if let Poll::Ready(result) = core.poll_query(*query, now, &waker) {
                    self.check_answer(index, &result);
                    self.cancel(index);
                }
            }
            CallState::Detaching(detachment) => {
                if let Poll::Ready(result) = detachment.poll(core, &waker) {
                    self.on_detached(index, result);
                }
            }
            CallState::Releasing { receipts, since } => {
                if receipts.iter().all(|receipt| core.poll_receipt(*receipt, &waker).is_ready()) {
                    // It is waited for as long as the store answers other requests.
                    let due = *since
                        + if call.kind.seat().is_some() || call.parent.is_some() {
                            CANCEL_DELAY
                        } else {
                            Duration::ZERO
                        };
                    let silent_since = self.clients[call.client].link.last_answer().max(due);
                    let timely = call.hindered || now - silent_since <= ANSWER_TIMEOUT + HOP;
                    assert!(timely, "a release outlasted the I/O timeout");
                    self.cancel(index);
                }
            }
            CallState::Unborn | CallState::Finished => {}
        }
    }

    fn stay_pending(&mut self, index: usize) {
        let call = &mut self.calls[index];
        if self.now > call.arrived + call.timeout + ANSWER_TIMEOUT {
            let asked_again = *call.asked_again.get_or_insert(self.now);
            let is_excused = call.hindered && self.now <= asked_again + ANSWER_TIMEOUT;
            assert!(is_excused, "a poll past the deadline got no answer");
        }
        if let Pace::Every(period) = call.pace {
            call.poll_due = true;
            self.at(self.now + period, WorldEvent::Call(index, CallEvent::Poll));
            self.saw(Rarity::LatePoll);
        }
    }

    fn begin_body(&mut self, index: usize) {
        self.check_start(index);
        let call = &mut self.calls[index];
        call.outlives_loss |= matches!(call.kind, CallKind::Redeem(..));
        if call.is_droppable_body() {
            let core = &mut self.clients[call.client].core;
            call.grants().iter().for_each(|held| core.set_aborts(held.claim, true));
        }
        let Call { client, body, ref keys, parent, .. } = self.calls[index];
        let key = keys[0].clone();
        self.at(self.now + body, WorldEvent::Call(index, CallEvent::GuardDrops));
        if self.rng.u32(..12) == 0 {
            let (call, core) = (&mut self.calls[index], &mut self.clients[client].core);
            assert!(call.grants().iter().all(|grant| core.add_guard(grant.claim)));
            call.guards += 1;
            self.within(body * 2, WorldEvent::Call(index, CallEvent::GuardDrops));
            self.saw(Rarity::SecondGuard);
        }
        let children = match (parent, self.rng.u32(..8)) {
            (None, 0) => 3,
            (Some(_), 0) => 1,
            _ => 0,
        };
        for _ in 0..children {
            let kind = match CallKind::random(&mut self.rng, self.habits.kinds) {
                kind @ CallKind::Once(..) => kind,
                _ if self.rng.u32(..6) == 0 => CallKind::Ask(Question::Verify),
                _ => CallKind::Lock,
            };
            let child =
                Call::random(&mut self.rng, client, self.habits).of_kind(kind, &mut self.rng);
            self.add_call(Call { parent: Some(index), keys: vec![key.clone()], ..child }, body);
        }
        self.poll(index);
    }

    fn drop_guard(&mut self, index: usize) {
        let call = &mut self.calls[index];
        let core = &mut self.clients[call.client].core;
        if call.guards > 1 {
            (call.guards, call.left) = (call.guards - 1, self.now);
            return call.grants().iter().for_each(|grant| {
                assert!(core.close(grant.claim, self.now).is_none(), "one guard of two released");
            });
        }
        if !matches!(call.state, CallState::Running { .. }) {
            return;
        }
        let mut standings = call.grants().iter().map(|grant| core.standing(grant.claim, self.now));
        let untold =
            standings.any(|standing| matches!(standing, Standing::Lost(_))) && !call.outlives_loss;
        self.flush();
        assert!(!untold || self.calls[index].poll_due, "a holder was not woken for its loss");
        match self.calls[index].kind {
            CallKind::Once(bytes, span) => self.store_value(index, bytes, span),
            CallKind::Redeem(seat, true) => self.redeem(index, seat),
            CallKind::Resume(seat, None) => self.unlock_resumed(index, seat),
            CallKind::Reserve(span) | CallKind::Resume(_, Some(span)) => self.detach(index, span),
            _ => self.release(index),
        }
    }

    /// Its body, if it has one that is running, is dropped.
    fn cut_short(&mut self, index: usize) {
        let call = &self.calls[index];
        if matches!(call.state, CallState::Running { .. }) && call.is_droppable_body() {
            self.note_cut_short(index);
            let call = &self.calls[index];
            let core = &mut self.clients[call.client].core;
            call.grants().iter().for_each(|grant| core.cut_short(grant.claim, self.now));
        }
    }

    /// A leader's body is dropped. A guard that it has moved elsewhere lives on.
    fn dismiss(&mut self, index: usize) {
        self.cut_short(index);
        let call = &mut self.calls[index];
        let core = &mut self.clients[call.client].core;
        call.grants().iter().for_each(|grant| core.stop_leading(grant.claim));
        (call.kind, call.outlives_loss) = (CallKind::Lock, true);
        self.drop_guard(index);
    }

    pub fn release(&mut self, index: usize) {
        let (now, call) = (self.now, &mut self.calls[index]);
        let core = &mut self.clients[call.client].core;
        if let CallState::Storing { query, .. } = call.state {
            core.drop_query(query, now);
        }
        let (CallState::Running { grants, watch } | CallState::Storing { grants, watch, .. }) =
            &call.state
        else {
            return;
        };
        grants.iter().for_each(|grant| core.stop_leading(grant.claim));
        grants.iter().for_each(|grant| core.unwatch(grant.claim, *watch));
        let shares = (0..call.guards).flat_map(|_| grants);
        let receipts: SmallVec<[_; 2]> =
            shares.filter_map(|grant| core.close(grant.claim, now)).collect();
        call.state = CallState::Releasing { receipts, since: now };
        if self.habits.loops && call.parent.is_none() && self.has_room_for_calls() {
            let again = self.random_call(self.calls[index].client);
            self.add_call(again, HOP);
        }
        self.poll(index);
    }

    pub fn cancel(&mut self, index: usize) {
        self.release(index);
        let call = &mut self.calls[index];
        let core = &mut self.clients[call.client].core;
        let receipts = match std::mem::replace(&mut call.state, CallState::Finished) {
            CallState::Acquiring(mut acquisition) => {
                acquisition.retreat(core, 0, self.now);
                acquisition.receipts
            }
            CallState::Releasing { receipts, .. } => receipts,
            CallState::Detaching(detachment) => detachment.undo(core, self.now),
            CallState::Asking(query) => {
                call.left = self.now;
                return core.drop_query(query, self.now);
            }
            _ => return,
        };
        receipts.into_iter().for_each(|receipt| core.discard(receipt));
    }
}
