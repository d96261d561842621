//! An ordered map that allocates only for its second entry. Most lanes have one of everything,
//! and some have a hundred thousand.

use std::collections::BTreeMap;

pub struct SmallMap<K, V> {
    /// The least entry. It is `None` only if `rest` is empty too.
    first: Option<(K, V)>,
    #[allow(clippy::box_collection, reason = "the box keeps every lane small")]
    rest: Option<Box<BTreeMap<K, V>>>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<K: Ord + Copy, V: Copy> SmallMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let spilled = match self.first {
            Some((first, _)) if first < key => Some((key, value)),
            _ => self.first.replace((key, value)).filter(|(earlier, _)| *earlier != key),
        };
        if let Some((key, value)) = spilled {
            self.rest.get_or_insert_default().insert(key, value);
        }
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let (first, value) = self.first?;
        if first != key {
            return self.rest.as_mut()?.remove(&key);
        }
        self.first = self.rest.as_mut().and_then(|rest| rest.pop_first());
        Some(value)
    }

    pub fn first(&self) -> Option<(K, V)> {
        self.first
    }

    pub fn get(&self, key: K) -> Option<V> {
        let first = self.first.filter(|(first, _)| *first == key);
        first.map(|(_, value)| value).or_else(|| self.rest.as_ref()?.get(&key).copied())
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        // Most readers stop at the first entry, and need not open the tree.
        let (mut first, mut rest) = (self.first, None);
        std::iter::from_fn(move || {
            first.take().or_else(|| {
                let tree = self.rest.as_ref()?;
                rest.get_or_insert_with(|| tree.iter()).next().map(|(key, value)| (*key, *value))
            })
        })
    }

    pub fn last(&self) -> Option<(K, V)> {
        let last = self.rest.as_ref().and_then(|rest| rest.last_key_value());
        last.map(|(key, value)| (*key, *value)).or(self.first)
    }

    pub fn values(&self) -> impl Iterator<Item = V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_tree_does() {
        let (mut rng, mut small, mut tree) =
            (fastrand::Rng::with_seed(1), SmallMap::default(), BTreeMap::new());
        for value in 0..5000 {
            let key = rng.u8(..4);
            if rng.bool() {
                small.insert(key, value);
                tree.insert(key, value);
            } else {
                assert_eq!(small.remove(key), tree.remove(&key));
            }
            assert_eq!((small.len(), small.get(1)), (tree.len(), tree.get(&1).copied()));
            assert_eq!(
                (small.first(), small.is_empty()),
                (tree.clone().pop_first(), tree.is_empty())
            );
            assert_eq!(small.last(), tree.clone().pop_last());
            assert!(small.iter().eq(tree.clone()));
        }
    }
}
