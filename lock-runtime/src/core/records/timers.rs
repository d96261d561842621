//! Deadlines, at most one for each record. Nearly all are cancelled before they come, so that is
//! cheap: the heap keeps the entry until it is on top, and only the one that `current` names counts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slotmap::{Key, SecondaryMap};

use crate::model::Time;

/// How many cancelled entries may lie in the heap beyond twice the live ones, so that a small
/// heap is seldom swept.
const SLACK: usize = 256;

#[derive(Default)]
pub struct Timers<K: Key> {
    heap: BinaryHeap<Reverse<(Time, K)>>,
    current: SecondaryMap<K, Time>,
}

impl<K: Key> Timers<K> {
    /// Makes a timer fire by `at`. One that fires early does no harm, so none is ever put back.
    pub fn fire_by(&mut self, key: K, at: Time) {
        if at >= self.fires_at(key) {
            return;
        }
        self.current.insert(key, at);
        self.heap.push(Reverse((at, key)));
        if self.heap.len() > 2 * self.current.len() + SLACK {
            self.heap.retain(|Reverse((at, key))| self.current.get(*key) == Some(at));
        }
    }

    pub fn fires_at(&self, key: K) -> Time {
        self.current.get(key).copied().unwrap_or(Time::NEVER)
    }

    pub fn cancel(&mut self, key: K) {
        self.current.remove(key);
        // One that stayed on top would wake the service's thread for nothing.
        while self.heap.peek().is_some_and(|&Reverse((at, key))| self.fires_at(key) != at) {
            self.heap.pop();
        }
    }

    /// When the earliest timer fires.
    pub fn next(&self) -> Time {
        self.heap.peek().map_or(Time::NEVER, |Reverse((at, _))| *at)
    }

    /// Takes the earliest timer that is due.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        let &Reverse((_, key)) = self.heap.peek().filter(|Reverse((at, _))| *at <= now)?;
        self.cancel(key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_the_earliest_deadline_fires_and_cancelled_ones_do_not_pile_up() {
        let (mut keys, mut timers) = (slotmap::SlotMap::new(), Timers::default());
        let (at, kept) = (|seconds| Time::ZERO + Duration::from_secs(seconds), keys.insert(()));
        [7, 5, 9].into_iter().for_each(|seconds| timers.fire_by(kept, at(seconds)));
        for _ in 0..10 * SLACK {
            let key = keys.insert(());
            timers.fire_by(key, at(6));
            timers.cancel(key);
        }
        assert!(timers.heap.len() < 2 * SLACK);
        assert_eq!((timers.next(), timers.pop_due(at(9))), (at(5), Some(kept)));
        assert_eq!((timers.next(), timers.pop_due(at(9))), (Time::NEVER, None));
    }
}
