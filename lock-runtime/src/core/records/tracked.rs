//! Records of one kind, with a note of those that an event has changed.

use std::ops::{Deref, Index, IndexMut};

use slotmap::{Key, SlotMap};

/// Every way to change a record marks it, so no rule has to remember what depends on it.
pub struct Tracked<K: Key, V> {
    records: SlotMap<K, V>,
    changed: Vec<K>,
}

impl<K: Key, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { records: SlotMap::default(), changed: Vec::new() }
    }
}

impl<K: Key, V> Tracked<K, V> {
    pub fn insert(&mut self, record: V) -> K {
        let id = self.records.insert(record);
        self.mark(id);
        id
    }

    pub fn remove(&mut self, id: K) -> Option<V> {
        self.mark(id);
        self.records.remove(id)
    }

    pub fn get_mut(&mut self, id: K) -> Option<&mut V> {
        self.mark(id);
        self.records.get_mut(id)
    }

    pub fn mark(&mut self, id: K) {
        // An event mostly goes to and fro between two records, and a repeat does no harm.
        if !self.changed.iter().rev().take(2).any(|marked| *marked == id) {
            self.changed.push(id);
        }
    }

    /// A record that has changed or gone since it was last given.
    pub fn take_changed(&mut self) -> Option<K> {
        self.changed.pop()
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// For changes that need no review: the review's own, and those to a core that has failed.
    pub fn unmarked(&mut self) -> &mut SlotMap<K, V> {
        &mut self.records
    }
}

impl<K: Key, V> Deref for Tracked<K, V> {
    type Target = SlotMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.records
    }
}

impl<K: Key, V> Index<K> for Tracked<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        &self.records[id]
    }
}

impl<K: Key, V> IndexMut<K> for Tracked<K, V> {
    fn index_mut(&mut self, id: K) -> &mut V {
        self.mark(id);
        &mut self.records[id]
    }
}
