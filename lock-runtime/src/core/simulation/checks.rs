//! The promises, as assertions on a [`World`].

use std::time::Duration;

use super::call::{Call, LONGEST_MIN_HOLD, LONGEST_TTL, State};
use super::world::{GRACE, HOP, Weather, World};
use crate::core::{Grant, Loss, Standing};
use crate::model::{BusyReason, LockError, Mode, Owner, Time};

/// Arrivals closer together than this may be served in either order: a millisecond, plus the
/// round trip that a request may have to wait for and its own way to the store.
const SIMULTANEOUS: Duration = Duration::from_millis(1).saturating_add(HOP.saturating_mul(4));

#[derive(Default)]
pub struct KeyHistory {
    fences: Vec<(Mode, i64)>,
    /// The end of the last exclusive holder's `min_hold`, at the earliest.
    kept_until: Time,
}

impl World {
    fn standing(&mut self, call: usize, key: &str) -> Option<Standing> {
        let call = &self.calls[call];
        Some(self.clients[call.client].core.standing(call.grant(key)?.claim, self.now))
    }

    /// Whoever believes that it holds a key does.
    pub fn check_leases(&mut self) {
        for call in &self.calls {
            let core = &mut self.clients[call.client].core;
            for Grant { key, claim, .. } in call.grants() {
                match core.standing(*claim, self.now) {
                    Standing::Held => {
                        let owner = Owner::Ticket {
                            client: call.client as u64,
                            ticket: core.ticket_of(*claim).unwrap(),
                        };
                        assert!(
                            self.store.is_held_by(key, &owner, self.now),
                            "a lease outlived the store's"
                        );
                    }
                    Standing::Lost(Loss::MaxHold) => {}
                    other => {
                        assert!(self.weather == Weather::Stormy, "{other:?} with nothing wrong")
                    }
                }
            }
        }
    }

    pub fn check_start(&mut self, index: usize) {
        self.started += 1;
        self.check_deadline(index);
        let keys: Vec<_> = self.calls[index]
            .grants()
            .iter()
            .map(|grant| (grant.key.clone(), grant.fence))
            .collect();
        assert!(
            self.calls[index].keys.iter().all(|key| self.calls[index].grant(key).is_some()),
            "a key is missing"
        );
        for (key, fence) in keys {
            let standing = self.standing(index, &key).unwrap();
            assert!(!matches!(standing, Standing::Lost(_)), "a body started on a lost lease");
            assert!(
                standing == Standing::Held || self.calls[index].terms.fail_open,
                "degraded without fail_open"
            );
            self.check_exclusion(index, &key, standing);

            let Call { parent, ref terms, arrived, .. } = self.calls[index];
            if let Some(parent) = parent {
                let inherited = self.calls[parent].grant(&key).map(|grant| grant.fence);
                assert!(
                    inherited.is_none_or(|outer| outer == fence),
                    "a nested call has its own token"
                );
            } else if standing == Standing::Held {
                let history = self.history.entry(key.clone()).or_default();
                let mut rivals =
                    history.fences.iter().filter(|(mode, _)| !mode.mixes_with(terms.mode));
                assert!(
                    fence > 0 && rivals.all(|(_, earlier)| *earlier < fence),
                    "a token did not rise"
                );
                assert!(self.now >= history.kept_until, "min_hold was cut short");
                history.fences.push((terms.mode, fence));
                if terms.mode == Mode::Exclusive {
                    history.kept_until = arrived + terms.min_hold;
                }
                self.check_order(index);
            } else {
                assert_eq!(fence, 0, "a degraded call has a token");
            }
        }
    }

    /// The store keeps its own holders apart, and a service its own callers, degraded or not.
    fn check_exclusion(&mut self, index: usize, key: &str, standing: Standing) {
        let (mut in_store, mut in_service) = (Vec::new(), Vec::new());
        for other in (0..self.calls.len()).filter(|other| *other != index) {
            let Some(theirs @ (Standing::Held | Standing::Degraded)) = self.standing(other, key)
            else {
                continue;
            };
            let (call, other) = (&self.calls[index], &self.calls[other]);
            if other.parent == call.parent {
                in_store.extend(
                    ([standing, theirs] == [Standing::Held; 2]).then_some(other.terms.mode),
                );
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

    fn check_order(&self, index: usize) {
        let call = &self.calls[index];
        let overtaken = |other: &Call| {
            matches!(other.state, State::Acquiring(_))
                && other.parent.is_none()
                && other.keys == call.keys
                && other.keys.len() == 1
                && !other.terms.mode.mixes_with(call.terms.mode)
                && other.arrived + SIMULTANEOUS < call.arrived
                && other.arrived + other.timeout > self.now
                && other.terms.max_waiters == u32::MAX
        };
        assert!(
            self.weather == Weather::Stormy || !self.calls.iter().any(overtaken),
            "a waiter was overtaken"
        );
    }

    fn check_deadline(&self, index: usize) {
        let call = &self.calls[index];
        let latest = call.arrived + call.timeout + GRACE + HOP * 2;
        assert!(
            call.hindered || self.now <= latest,
            "a call outlasted its deadline by {:?}",
            self.now - latest
        );
    }

    pub fn check_refusal(&self, index: usize, error: &LockError) {
        self.check_deadline(index);
        let call = &self.calls[index];
        let overdue = self.now >= call.arrived + call.timeout;
        let justified = match error {
            LockError::Busy { reason: BusyReason::TooManyWaiters, .. } => {
                call.terms.max_waiters != u32::MAX
            }
            LockError::Busy { .. } => overdue,
            LockError::Unavailable { .. } => {
                self.weather == Weather::Stormy
                    && (overdue || call.parent.is_some() || call.terms.max_waiters == 0)
            }
            LockError::WouldDeadlock { .. } | LockError::Lost { .. } => call.parent.is_some(),
            _ => false,
        };
        assert!(
            justified,
            "refused without cause after {:?} of {:?}: {error}",
            self.now - call.arrived,
            call.timeout
        );
    }

    pub fn check_nothing_is_left(&mut self) {
        assert!(
            self.calls.iter().all(|call| matches!(call.state, State::Finished)),
            "a call hangs"
        );
        for core in self.clients.iter().filter(|client| !client.crashed).map(|client| &client.core)
        {
            let counts =
                [core.claims.len(), core.tickets.len(), core.lanes.len(), core.lane_of.len()];
            let more = [core.receipts.len(), core.watchers.len(), core.timers.len(), core.duties];
            assert_eq!((counts, more), ([0; 4], [0; 4]), "a client has something left");
        }
        // Only a crash or a late request may leave a key to expire.
        let linger = if self.weather == Weather::Calm { LONGEST_MIN_HOLD } else { LONGEST_TTL };
        assert_eq!(
            self.store.live_keys(self.last_served + linger),
            0,
            "the store has something left"
        );
    }
}
