//! `once` and `forget`, and what they promise.

use std::time::Duration;

use super::call::{CallState, LONGEST_TTL};
use super::call_kind::{CallKind, Question};
use super::ledger::Value;
use super::world::{Rarity, Weather, World};
use crate::core::Standing;
use crate::model::{Purpose, Time};
use crate::store::{Answer, Fault, Reply, Request, Step, ValueStep};

/// A value names the call that made it.
pub fn maker(value: &[u8]) -> usize {
    usize::from_le_bytes(value[..size_of::<usize>()].try_into().unwrap())
}

impl World {
    pub fn store_value(&mut self, index: usize, bytes: usize, span: Duration) {
        let (now, call) = (self.now, &mut self.calls[index]);
        let (key, mut value) = (call.keys[0].clone(), vec![0; bytes]);
        value[..size_of::<usize>()].copy_from_slice(&index.to_le_bytes());
        let (core, claim) = (&mut self.clients[call.client].core, call.grants()[0].claim);
        let Some(query) = core.remember(&key, claim, (call.stamp, span, value.into()), now) else {
            return self.release(index);
        };
        let CallState::Running { grants, watch } =
            std::mem::replace(&mut call.state, CallState::Finished)
        else {
            unreachable!()
        };
        call.state = CallState::Storing { grants, watch, query };
        let (stored, gone) = (Time::NEVER, Time::ZERO);
        self.values.insert(index, Value { key, made: now, span, stored, gone, confirmed: false });
        self.await_answer(index);
    }

    pub fn stored_value(&self, key: &str) -> Option<usize> {
        self.store.value(key, self.now).map(|value| maker(value))
    }

    /// Judges what a request has done to a key's value.
    pub fn check_value_change(&mut self, request: &Request, reply: &Reply, before: Option<usize>) {
        let (now, after) = (self.now, self.stored_value(&request.key));
        if let [Step::Value(ValueStep::Forget(_))] = request.steps[..] {
            self.forgotten.insert(request.key.clone(), now);
        }
        let is_written = matches!((&request.steps[..], &reply.answers[..]),
            ([Step::Value(ValueStep::Remember { value, .. })], [Answer::Done]) if after == Some(maker(value)));
        if before == after && !is_written {
            return;
        }
        if let Some(before) = before {
            self.values.get_mut(&before).unwrap().gone = now;
        }
        if let Some(after) = after {
            let value = self.values.get_mut(&after).unwrap();
            // In a grace it puts its own hold back, if that ran out and so left no trace.
            let has_reclaimed = self.grace.contains(&now) && !request.holds.is_empty();
            assert!(!value.confirmed || has_reclaimed, "a late request stored a value again");
            let (call, forgotten) = (&self.calls[after], self.forgotten.get(&request.key));
            let is_outdated = forgotten.is_some_and(|at| *at > call.notes[&request.key].started);
            assert!(
                !(is_outdated && call.terms.purpose == Purpose::Cache),
                "a fill outlived a forget"
            );
            (value.stored, value.gone) = (value.stored.min(now), now + value.span);
            let (made, link) = (value.made, &self.clients[self.calls[after].client].link);
            if link.last_fault() > made {
                self.saw(Rarity::StoredAfterFault);
            }
        } else {
            let stored = self.values[&before.unwrap()].stored;
            let mut forgets =
                self.calls.iter().filter(|call| call.kind == CallKind::Ask(Question::Forget));
            assert!(
                forgets.any(|call| call.arrived <= now && call.left >= stored),
                "a late forget took a newer value"
            );
        }
    }

    /// In a migration a call and one inside it do not replace each other's value.
    fn may_be_kept_out(&self, index: usize) -> bool {
        let has_children = || self.calls.iter().any(|call| call.parent == Some(index));
        self.weather == Weather::Migrating && (self.calls[index].parent.is_some() || has_children())
    }

    pub fn check_stored(&mut self, index: usize, result: &Result<Answer, Fault>) {
        if self.calls[index].terms.purpose == Purpose::Cache && matches!(result, Ok(Answer::Gone)) {
            self.saw(Rarity::Discarded);
        }
        let is_kept_out = self.may_be_kept_out(index);
        let value = self.values.get_mut(&index).unwrap();
        value.confirmed = matches!(result, Ok(Answer::Done));
        assert!(
            !value.confirmed || value.stored <= self.now || is_kept_out,
            "a value was said to be stored"
        );
        // The store may have forgotten it while the answer was on its way.
        value.confirmed &= value.stored >= self.grace.start;
    }

    pub fn check_replay(&mut self, index: usize, value: &[u8]) {
        self.check_deadline(index);
        let (call, value) = (&self.calls[index], &self.values[&maker(value)]);
        assert!(
            value.key == call.keys[0] && value.gone >= call.arrived,
            "a stale value was replayed"
        );
        self.saw(Rarity::Replayed);
    }

    pub fn check_forgotten(&mut self, index: usize) {
        let call = &self.calls[index];
        let left = self.stored_value(&call.keys[0]).map(|maker| &self.values[&maker]);
        let is_old = |value: &Value| value.gone < call.arrived + value.span;
        assert!(!left.is_some_and(is_old), "forget left the value");
        self.saw(Rarity::Forgotten);
    }

    /// A body runs under the lock only if there is no value, and none is still to be stored.
    pub fn check_once(&mut self, index: usize) {
        let key = self.calls[index].keys[0].clone();
        let is_evicted = self.history.get(&key).is_some_and(|history| history.has_evictions());
        let is_nested = self.calls[index].parent.is_some();
        if is_nested || is_evicted || self.standing(index, &key) != Some(Standing::Held) {
            return;
        }
        let may_be_back = self.has_forgotten() && self.grace.start >= self.calls[index].arrived;
        assert!(self.stored_value(&key).is_none() || may_be_back, "a body ran beside a value");
        let unstored =
            self.values.iter().filter(|(_, it)| it.key == key && it.stored == Time::NEVER);
        for call in unstored
            .filter(|(maker, _)| !self.may_be_kept_out(**maker))
            .map(|(maker, _)| &self.calls[*maker])
        {
            let client = &self.clients[call.client];
            let is_cut_short = call.terms.max_hold != Duration::MAX
                || call.parent.is_some()
                || call.terms.purpose == Purpose::Cache;
            let may_have_lapsed = call.terms.ttl < LONGEST_TTL
                || call.hindered
                || client.crashed
                || client.link.was_cut();
            let is_excused = is_cut_short || self.weather == Weather::Stormy && may_have_lapsed;
            assert!(is_excused, "a body ran again, because a value was not stored");
        }
    }
}
