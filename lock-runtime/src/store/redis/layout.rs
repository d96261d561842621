//! The names of the keys and channels beside a lock.

use std::sync::LazyLock;

use crate::model::LockError;

/// Those of Redis Cluster.
pub(super) const SLOTS: u16 = 16384;

/// Each slot has a number below this whose digits hash to it.
const TAGS: u32 = 109_758;

/// For each Cluster slot, the least number whose digits hash to it.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; usize::from(SLOTS)];
    for tag in (0..TAGS).rev() {
        tags[usize::from(slot_of(itoa::Buffer::new().format(tag)))] = tag;
    }
    tags
});

#[derive(Clone)]
pub(crate) struct Layout {
    /// No type name has a `~`, so no key under a default prefix starts with this.
    prefix: String,
    cluster: bool,
}

impl Layout {
    pub fn new(namespace: &str, cluster: bool) -> Result<Self, LockError> {
        if namespace.contains('{') && hash_tag(namespace).is_none() {
            return Err(LockError::config(
                "a `{` in the namespace must open a whole hash tag, as in `{shop}:`",
            ));
        }
        if cluster {
            LazyLock::force(&SLOT_TAGS);
        }
        Ok(Self { prefix: format!("{namespace}~bl"), cluster })
    }

    /// The same namespace, with the names that a Cluster needs.
    pub fn by_slot(&self) -> Self {
        Self { cluster: true, ..self.clone() }
    }

    /// The names that the same endpoint would get if it began, or ceased, to answer `CROSSSLOT`.
    /// With a hash tag in the namespace it never does.
    pub fn other(&self) -> Option<Self> {
        hash_tag(&self.prefix).is_none().then(|| Self { cluster: !self.cluster, ..self.clone() })
    }

    pub fn is_by_slot(&self) -> bool {
        self.cluster
    }

    /// The front of the queue, which is all of it in format 1.
    pub fn queue(&self, key: &str, name: &mut Vec<u8>) {
        self.side_key(":queue:", key, name);
    }

    pub fn back(&self, key: &str, name: &mut Vec<u8>) {
        self.side_key(":back:", key, name);
    }

    pub fn memo(&self, key: &str, name: &mut Vec<u8>) {
        self.side_key(":memo:", key, name);
    }

    /// A key that is never written.
    pub fn absent(&self, key: &str, name: &mut Vec<u8>) {
        self.beside(key, name);
        name.extend_from_slice(b":absent");
    }

    pub fn counter(&self, key: &str, name: &mut Vec<u8>) {
        self.beside(key, name);
        name.extend_from_slice(b":fence");
    }

    pub fn is_side_key(&self, key: &str) -> bool {
        key.strip_prefix(&self.prefix).is_some_and(|rest| rest.starts_with([':', '{']))
    }

    /// A client's channel is this and its id.
    pub fn channel_prefix(&self) -> String {
        format!("{}:wake:", self.prefix)
    }

    /// The key of the epoch of a primary that serves these slots, if it has any of the namespace's.
    /// Every client with the same map finds the same one, and few changes of the map change it.
    pub fn epoch(&self, serves: impl Fn(u16) -> bool) -> Option<String> {
        if !self.cluster {
            return Some(format!("{}:epoch", self.prefix));
        }
        let tags = if hash_tag(&self.prefix).is_some() { 1 } else { TAGS };
        let mut names = (0..tags).map(|tag| format!("{}{{{tag}}}:epoch", self.prefix));
        names.find(|name| serves(slot_of(name)))
    }

    /// A key that health checks can use without touching anyone's lock.
    pub fn probe(&self) -> String {
        format!("{}:probe", self.prefix)
    }

    fn side_key(&self, kind: &str, key: &str, name: &mut Vec<u8>) {
        self.beside(key, name);
        name.extend_from_slice(kind.as_bytes());
        name.extend_from_slice(key.as_bytes());
    }

    /// The start of a name that is in the same slot as `key`.
    fn beside(&self, key: &str, name: &mut Vec<u8>) {
        name.extend_from_slice(self.prefix.as_bytes());
        if self.cluster {
            let tag = SLOT_TAGS[usize::from(slot_of(key))];
            name.push(b'{');
            name.extend_from_slice(itoa::Buffer::new().format(tag).as_bytes());
            name.push(b'}');
        }
    }
}

/// Some key of that slot.
#[cfg(feature = "cli")]
pub(super) fn key_in(slot: u16) -> String {
    SLOT_TAGS[usize::from(slot)].to_string()
}

fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

pub(super) fn slot_of(key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key).as_bytes()) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS {
            assert_eq!(slot_of(&SLOT_TAGS[usize::from(slot)].to_string()), slot);
        }
    }

    #[test]
    fn cluster_names_are_those_of_format_1() {
        let (layout, mut queue, mut counter) =
            (Layout::new("n:", true).unwrap(), Vec::new(), Vec::new());
        layout.queue("n:T:a", &mut queue);
        layout.counter("n:T:a", &mut counter);
        assert_eq!(
            [queue, counter],
            ["n:~bl{12984}:queue:n:T:a".as_bytes(), b"n:~bl{12984}:fence"]
        );
    }

    #[test]
    fn side_keys_share_the_slot_of_their_lock() {
        for namespace in ["", "shop:", "{shop}:", "}"] {
            let layout = Layout::new(namespace, true).unwrap();
            for key in ["a", "{", "}", "{}", "}{x}", "{}{x}", "a{b}c", "锁"] {
                let key = format!("{namespace}T:{key}");
                for name_of in [Layout::queue, Layout::counter, Layout::back, Layout::absent] {
                    let mut name = Vec::new();
                    name_of(&layout, &key, &mut name);
                    assert_eq!(slot_of(str::from_utf8(&name).unwrap()), slot_of(&key), "{key}");
                }
            }
        }
    }
}
