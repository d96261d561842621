//! The promises, as assertions on a [`World`].

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, CallState, LONGEST_MIN_HOLD, LONGEST_TTL};
use super::call_kind::CallKind;
use super::timing::{ANSWER_TIMEOUT, CANCEL_DELAY, HOP, LEAD_GRACE};
use super::world::{Rarity, Shutdown, Weather, World, id_of, owner};
use crate::core::{ClaimId, Loss, Standing};
use crate::model::{BusyReason, LockError, Mode, Owner, Purpose, Time};
use crate::store::{Answer, Fault, Reply, Request, Step};

/// How long ago the store may have been seen to be away when a body starts without it.
const OUTAGE_AT_START: Duration = Duration::from_millis(100);

/// The same for a holder, which may be between two attempts to renew.
const OUTAGE_AT_LAPSE: Duration = Duration::from_millis(600);

/// How long a caller that is not polled may keep others waiting.
const UNPOLLED: Duration = Duration::from_secs(3);

impl World {
    pub fn standing(&mut self, call: usize, key: &str) -> Option<Standing> {
        let call = &self.calls[call];
        Some(self.clients[call.client].core.standing(call.grant(key)?.claim, self.now))
    }

    fn owner(&self, call: usize, key: &str) -> Option<Owner> {
        let call = &self.calls[call];
        Some(owner(call, self.clients[call.client].core.ticket_of(call.grant(key)?.claim)?))
    }

    /// An evicted holder is told late, and until then nothing is promised to it.
    pub fn evicted_at(&self, call: usize, key: &str) -> Option<Time> {
        let (owner, history) = (self.owner(call, key)?, self.history.get(key)?);
        history.evicted.iter().rfind(|(evicted, _)| *evicted == owner).map(|(_, at)| *at)
    }

    fn outer(&self, call: usize, key: &str) -> Option<(usize, ClaimId)> {
        let call = &self.calls[call];
        Some((call.client, call.notes[key].outer?))
    }

    pub fn check_holders(&mut self) {
        for index in 0..self.calls.len() {
            for grant in 0..self.calls[index].grants().len() {
                if self.is_awake(self.calls[index].client) {
                    self.check_holder(index, &self.calls[index].grants()[grant].key.clone());
                }
            }
        }
    }

    fn check_holder(&mut self, index: usize, key: &Arc<str>) {
        let standing = self.standing(index, key).unwrap();
        let (now, call) = (self.now, &self.calls[index]);
        let notes = &call.notes[key];
        match standing {
            Standing::Held => {
                let held = self.store.is_held_by(key, &self.owner(index, key).unwrap(), now);
                let excused =
                    || self.evicted_at(index, key).is_some_and(|at| now - at < LONGEST_TTL);
                assert!(held || now <= self.grace.end || excused(), "a lease outlived the store's");
                let client = &self.clients[call.client];
                let is_late = now > client.shutdown_began + LEAD_GRACE + HOP * 2;
                let lingers = call.kind == CallKind::Lead
                    && is_late
                    && call.guards == 1
                    && call.left != now
                    && !call.hindered;
                let has_children = || self.calls.iter().any(|other| other.parent == Some(index));
                assert!(!lingers || has_children(), "a leader held a shutdown up");
            }
            Standing::Degraded => {
                assert!(call.terms.fail_open, "degraded without fail_open");
                assert_eq!(self.weather, Weather::Stormy, "degraded with the store there");
                if !notes.degraded && notes.outer.is_none() {
                    let calm_for = now - self.clients[call.client].link.last_trouble();
                    assert!(calm_for <= OUTAGE_AT_LAPSE, "a holder degraded with no outage");
                    self.calls[index].notes.get_mut(key).unwrap().degraded = true;
                    self.saw(Rarity::DegradedHolder);
                }
            }
            Standing::Lost(Loss::MaxHold) if self.weather == Weather::Calm => {
                let overdue = now > notes.started + call.terms.max_hold + HOP * 4;
                let held = |ticket| self.store.is_held_by(key, &owner(call, ticket), now);
                assert!(!overdue || !notes.ticket.is_some_and(held), "a key outlived max_hold");
            }
            Standing::Lost(Loss::MaxHold) => {}
            Standing::Lost(Loss::Dismissed) => {
                let is_leader = |call: &Call| call.kind == CallKind::Lead && call.guards == 1;
                assert!(is_leader(call), "a key was taken from a guard that a leader had kept");
                self.saw(Rarity::Dismissed);
            }
            Standing::Lost(loss) => {
                assert!(self.weather == Weather::Stormy, "{loss} with nothing wrong")
            }
        }
    }

    /// No key is renewed for nobody.
    pub fn check_request(&mut self, client: usize, request: &Request) {
        assert!(!request.steps.is_empty(), "a request has no step");
        let wants = |call: &Call| {
            let alive = call.polled_inside.is_none_or(|at| self.now - at <= UNPOLLED);
            // A value is stored, and a question asked, whatever becomes of its caller.
            let has_query = matches!(call.kind, CallKind::Once(..) | CallKind::Ask(_))
                && call.keys[0] == request.key;
            call.grant(&request.key).is_some()
                || call.is_acquiring(&request.key) && alive
                || has_query
        };
        assert!(
            !request.steps.iter().any(|step| matches!(step, Step::Renew { .. }))
                || self.calls.iter().any(|call| call.client == client && wants(call)),
            "a key was renewed for nobody"
        );
    }

    /// Only a holder or a waiter keeps a reader out.
    pub fn check_reply(&self, request: &Request, reply: &Reply) {
        let Some(key) = reply.snapshot.as_ref().filter(|key| key.waiters == 0) else { return };
        let refused = request.steps.iter().zip(&reply.answers).any(|pair| {
            matches!(pair, (Step::Acquire { mode: Mode::Shared, .. }, Answer::Blocked))
        });
        let readers = key.blocker.iter().all(|holder| holder.0.mode == Mode::Shared);
        assert!(!(refused && readers), "a try kept a reader out");
    }

    /// A body is dropped, so the keys that it may be writing under are to stay taken.
    pub fn note_cut_short(&mut self, index: usize) {
        let Call { terms, keys, .. } = &self.calls[index];
        if terms.mode != Mode::Exclusive || terms.purpose == Purpose::Cache {
            return;
        }
        for key in keys.clone() {
            // A lease that runs out takes the key with it, and a resumed one is not extended for this.
            let is_long =
                |call: &Call| call.kind.seat().is_none() || call.terms.ttl > CANCEL_DELAY * 2;
            let is_sure = self.weather != Weather::Stormy && self.calls.iter().all(is_long);
            let dropped_at = match self.standing(index, &key) {
                Some(Standing::Held) if is_sure => self.now,
                Some(Standing::Lost(Loss::MaxHold)) if is_sure => {
                    self.calls[index].notes[&key].started
                }
                _ => continue,
            };
            let history = self.history.entry(key).or_default();
            history.kept_until = history.kept_until.max(dropped_at + CANCEL_DELAY);
            self.saw(Rarity::CutShort);
        }
    }

    /// Remembers the holder that a call waits behind. Only a ticket's second reply shows that
    /// the call was still there for the first.
    pub fn note_reply(&mut self, client: usize, request: &Request, result: &Result<Reply, Fault>) {
        let Ok(reply) = result else { return };
        let (now, key) = (self.now, &request.key);
        let blocked = match (&request.steps[..], &reply.answers[..], &reply.snapshot) {
            (
                &[Step::Acquire { ticket, waiters: 1, .. } | Step::Stay(ticket)],
                [Answer::Blocked],
                Some(snapshot),
            ) => {
                let ours = |owner: &Owner| matches!(owner, Owner::Ticket { client: whose, .. } if *whose == id_of(client));
                let rival = snapshot.blocker.as_ref().filter(|holder| !ours(&holder.0.owner));
                rival.map(|_| (ticket, now + snapshot.last_expiry))
            }
            _ => None,
        };
        let calls = self.calls.iter_mut().filter(|call| call.client == client);
        let mut calls: Vec<_> = calls.filter(|call| call.is_acquiring(key)).collect();
        let is_queued =
            |pair| matches!(pair, (&Step::Acquire { waiters: 1.., .. }, &Answer::Blocked));
        if request.steps.iter().zip(&reply.answers).any(is_queued) {
            let has_claim = |call: &Call| matches!(&call.state, CallState::Acquiring(it) if it.claims().next().is_some());
            calls.iter_mut().filter(|it| has_claim(it)).for_each(|it| {
                _ = it.notes.entry(key.clone()).or_default().queued.get_or_insert(now)
            });
        }
        match (&mut calls[..], blocked) {
            ([call], Some((ticket, until))) if call.parent.is_none() => {
                let notes = call.notes.entry(key.clone()).or_default();
                notes.taken_until = match notes.blocked.replace((ticket, until)) {
                    Some((same, earlier)) if same == ticket => until.min(earlier),
                    _ => Time::ZERO,
                };
            }
            _ => calls.into_iter().for_each(|call| call.forget_holder(key)),
        }
    }

    pub fn check_start(&mut self, index: usize) {
        self.tally.started += 1;
        self.check_deadline(index);
        for key in self.calls[index].keys.clone() {
            let call = &mut self.calls[index];
            let (claim, core) = (
                call.grant(&key).expect("a key is missing").claim,
                &self.clients[call.client].core,
            );
            let notes = call.notes.entry(key).or_default();
            (notes.started, notes.outer) = (self.now, core.claims[claim].outer());
            notes.ticket = core.ticket_of(claim).filter(|_| notes.outer.is_none());
        }
        let grants = self.calls[index].grants().iter();
        for (key, fence) in grants.map(|grant| (grant.key.clone(), grant.fence)).collect::<Vec<_>>()
        {
            let standing = self.standing(index, &key).unwrap();
            assert!(!matches!(standing, Standing::Lost(_)), "a body started on a lost lease");
            self.check_exclusion(index, &key, standing);
            if let Some((client, outer)) = self.outer(index, &key) {
                let inherited = self.clients[client].core.claims[outer].run().map(|run| run.fence);
                assert!(inherited == Some(fence), "a nested call has its own token");
            } else if standing == Standing::Degraded {
                assert_eq!(fence, 0, "a degraded call has a token");
                self.check_opening(index, &key);
            } else if self.evicted_at(index, &key).is_none() {
                self.check_grant(index, &key, fence);
                self.check_first_lease(index, &key);
            }
        }
        if let CallKind::Once(..) = self.calls[index].kind {
            self.check_once(index);
        }
    }

    /// Only a plain caller that has waited starts on a short lease.
    fn check_first_lease(&self, index: usize, key: &str) {
        let call = &self.calls[index];
        let is_plain = call.grants().len() == 1 && !call.terms.purpose.wants_value();
        if self.weather == Weather::Calm && (!is_plain || call.timeout.is_zero()) {
            let later = self.now + call.terms.ttl / 2;
            let is_held = self.store.is_held_by(key, &self.owner(index, key).unwrap(), later);
            assert!(is_held, "a body started on a short lease");
        }
    }

    fn check_opening(&mut self, index: usize, key: &str) {
        let call = &mut self.calls[index];
        let calm_for = self.now - self.clients[call.client].link.last_trouble();
        assert!(calm_for <= OUTAGE_AT_START, "a lock opened while the store answers");
        let notes = call.notes.get_mut(key).unwrap();
        assert!(self.now >= notes.taken_until, "a lock opened beside a holder that was seen");
        notes.degraded = true;
        self.saw(Rarity::DegradedStart);
    }

    fn check_grant(&mut self, index: usize, key: &Arc<str>, fence: i64) {
        let Call { ref terms, arrived, .. } = self.calls[index];
        let history = self.history.entry(key.clone()).or_default();
        let mut rivals = history.fences.iter().filter(|(mode, _)| !mode.mixes_with(terms.mode));
        assert!(fence > 0 && rivals.all(|(_, earlier)| *earlier < fence), "a token did not rise");
        assert!(
            self.now >= history.kept_until,
            "a key was free before its min_hold or cancel delay"
        );
        history.fences.push((terms.mode, fence));
        if terms.mode == Mode::Exclusive {
            history.kept_until = arrived + terms.min_hold;
        }
        let passed_on = fence % 1024 != 0;
        if self.is_ordered() {
            self.check_order(index);
        }
        if passed_on {
            self.saw(Rarity::PassedOn);
        }
    }

    /// The store keeps its own holders apart, and a service its own callers, degraded or not.
    fn check_exclusion(&mut self, index: usize, key: &str, standing: Standing) {
        let (mut in_store, mut in_service) = (Vec::new(), Vec::new());
        for other in (0..self.calls.len()).filter(|other| *other != index) {
            if !self.is_awake(self.calls[other].client) {
                continue;
            }
            let Some(theirs @ (Standing::Held | Standing::Degraded)) = self.standing(other, key)
            else {
                continue;
            };
            if self.outer(other, key) == self.outer(index, key) {
                let evicted =
                    [index, other].iter().any(|call| self.evicted_at(*call, key).is_some());
                let (call, other) = (&self.calls[index], &self.calls[other]);
                let leased = [standing, theirs] == [Standing::Held; 2] && !evicted;
                in_store.extend(leased.then_some(other.terms.mode));
                in_service.extend((other.client == call.client).then_some(other.terms.mode));
            }
        }
        let mode = self.calls[index].terms.mode;
        for others in [in_store, in_service] {
            // A permit holder with a higher limit may have been granted after this one, yet run first.
            let most =
                others.iter().map(|other| other.capacity()).fold(mode.capacity(), usize::max);
            let fits = others.iter().all(|other| other.mixes_with(mode)) && others.len() < most;
            assert!(fits, "{mode:?} started beside {others:?}");
        }
    }

    pub fn check_deadline(&self, index: usize) {
        let call = &self.calls[index];
        let latest = call.arrived + call.timeout + ANSWER_TIMEOUT + HOP * 2;
        let late = self.now - latest;
        assert!(call.hindered || late.is_zero(), "a call outlasted its deadline by {late:?}");
    }

    pub fn check_refusal(&mut self, index: usize, error: &LockError) {
        self.check_deadline(index);
        let call = &self.calls[index];
        let overdue = self.now >= call.arrived + call.timeout;
        let justified = match error {
            LockError::Busy { .. } | LockError::Lost { .. }
                if let Some(seat) = call.kind.seat() =>
            {
                self.may_refuse_resume(index, seat, error)
            }
            LockError::Unavailable { .. } if self.weather == Weather::Overloaded => true,
            LockError::Busy { reason: BusyReason::TooManyWaiters, .. } => {
                call.terms.max_waiters != u32::MAX
            }
            LockError::Busy { reason: BusyReason::Held, .. } => call.timeout.is_zero(),
            LockError::Busy { .. } => overdue && !call.timeout.is_zero(),
            LockError::Unavailable { .. } => {
                self.weather != Weather::Calm
                    && (overdue
                        || call.parent.is_some()
                        || call.terms.max_waiters == 0
                        || call.terms.purpose == Purpose::Cache)
            }
            LockError::WouldDeadlock { .. } | LockError::Lost { .. } => call.parent.is_some(),
            LockError::Denied { .. } => self.weather == Weather::Stormy,
            LockError::ShutDown => !matches!(self.clients[call.client].shutdown, Shutdown::Unasked),
            _ => false,
        };
        let waited = self.now - call.arrived;
        assert!(justified, "refused without cause after {waited:?} of {:?}: {error}", call.timeout);
        if let LockError::Denied { .. } = error {
            self.saw(Rarity::Denied);
        } else if error.to_string().contains("overloaded") {
            self.saw(Rarity::Shed);
        }
    }

    /// While the store answers, a shutdown waits for every release, even one that nobody else does.
    pub fn check_shutdown(&self, client: usize) {
        let mut calls = self.calls.iter().filter(|call| call.client == client);
        assert!(calls.clone().all(|call| call.grants().is_empty()), "shut down too soon");
        let is_quiet = !calls.any(|call| matches!(call.state, CallState::Acquiring(_)));
        // A waiter that leaves during a migration cannot reach its entry, which may be handed the key.
        let holds = self.store.has_holder_of(id_of(client), self.now);
        assert!(
            !(holds && is_quiet)
                || self.has_forgotten()
                || matches!(self.weather, Weather::Stormy | Weather::Migrating),
            "a shutdown left a key locked"
        );
    }

    pub fn check_nothing_is_left(&mut self) {
        let finished = |call: &Call| {
            matches!(call.state, CallState::Finished) || self.clients[call.client].crashed
        };
        assert_eq!(self.calls.iter().position(|call| !finished(call)), None, "a call hangs");
        for client in self.clients.iter_mut().filter(|client| !client.crashed) {
            assert!(!matches!(client.shutdown, Shutdown::Pending(_)), "a shutdown hangs");
            client.core.check_is_empty();
        }
        // Only a crash or a late request may leave a key to expire.
        let linger = if self.weather == Weather::Calm { LONGEST_MIN_HOLD } else { LONGEST_TTL };
        let (at, is_stormy) =
            (self.last_served + linger, self.weather == Weather::Stormy || self.has_forgotten());
        for key in self.store.locked_keys(at) {
            let reservation = self.store.reservation(&key, at);
            assert!(
                reservation.is_some_and(|proof| is_stormy || self.is_given_out(proof)),
                "the store has something left"
            );
        }
    }
}
