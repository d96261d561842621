//! What the program and its tests share.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};

/// The replicas' `default_ttl`. The recipes name none.
pub const TTL: Duration = Duration::from_secs(2);

/// The tenant whose export never ends, so that it fills every buffer on its way to a client.
pub const ENDLESS_TENANT: u64 = 0;

/// Which code a replica runs. `build.rs` has the differences.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Written,
    Short,
    /// With `cancel_delay` at zero.
    ShortWithNoDelay,
    Weakened,
}

impl Version {
    pub fn named(name: &str) -> Self {
        let all = [Self::Written, Self::Short, Self::ShortWithNoDelay, Self::Weakened];
        all.into_iter().find(|version| format!("{version:?}") == name).unwrap()
    }
}

/// Something that a replica did to the outside world.
#[derive(Debug)]
pub struct Effect {
    pub replica: String,
    pub name: String,
    pub detail: String,
}

/// The outside world: a file of all the effects, in order. It is locked while this lives.
pub struct Journal {
    file: File,
    pub effects: Vec<Effect>,
}

impl Journal {
    pub fn open(path: &Path) -> Self {
        let mut file = File::options().read(true).append(true).create(true).open(path).unwrap();
        flock(&file, FlockOperation::LockExclusive).unwrap();
        let mut text = String::new();
        file.read_to_string(&mut text).unwrap();
        let parse = |line: &str| {
            let mut fields = line.split('\t').map(String::from);
            Some(Effect { replica: fields.next()?, name: fields.next()?, detail: fields.next()? })
        };
        Self { file, effects: text.lines().map(|line| parse(line).unwrap()).collect() }
    }

    pub fn add(&mut self, replica: &str, name: &str, detail: &str) {
        self.file.write_all(format!("{replica}\t{name}\t{detail}\n").as_bytes()).unwrap();
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Effect> {
        self.effects.iter().filter(move |effect| effect.name == name)
    }

    pub fn count(&self, name: &str) -> usize {
        self.named(name).count()
    }

    pub fn count_by(&self, replica: &str, name: &str) -> usize {
        self.named(name).filter(|effect| effect.replica == replica).count()
    }

    pub fn distinct(&self, name: &str) -> BTreeSet<&str> {
        self.named(name).map(|effect| &*effect.detail).collect()
    }

    /// The values of the effects whose detail is `key=value`, oldest first.
    pub fn values(&self, name: &str, key: &str) -> impl Iterator<Item = &str> {
        self.named(name).filter_map(move |it| it.detail.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn latest(&self, name: &str, key: &str) -> Option<i64> {
        self.values(name, key).last().map(|value| value.parse().unwrap())
    }
}
