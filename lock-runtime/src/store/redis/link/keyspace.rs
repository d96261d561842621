//! Finds out by trying whether one address stands for several servers.
//!
//! A proxy that sends a script to the server of its first key would run a batch of locks on a
//! server where most of them do not belong, and so grant them twice. The trial has one script
//! leave a mark, and many with other first keys look for it.

use redis::{Cmd, Value};

use crate::store::redis::net::fault::Meaning;

/// A server with a tenth of the keys is missed once in a thousand trials, and one with half never.
const LOOKS: usize = 64;

/// A script whose first write is `DEL` may go on writing when memory is full.
const MARK: &str = "redis.call('DEL',KEYS[2]) redis.call('SET',KEYS[2],'1','PX',10000) return 1";
const LOOK: &str = "return redis.call('PTTL',KEYS[2])";
const CLEAN: &str = "return redis.call('DEL',KEYS[2])";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keyspace {
    /// Every script sees every key.
    One,
    /// A script sees the server of its first key.
    ByFirstKey,
    /// A script's keys must be in one slot.
    BySlot,
    /// The trial met an error, so it is to be made again.
    Unknown,
}

pub(super) struct Trial {
    replies: Vec<Value>,
}

impl Trial {
    /// The keys start with `stem`, and are random because some proxies hash similar keys alike.
    pub fn start(stem: &str, mut send: impl FnMut(&Cmd)) -> Self {
        let random_key = || format!("{stem}:{:x}", fastrand::u64(..));
        let (home, mark) = (random_key(), random_key());
        let mut call = |script, first: &str| {
            send(redis::cmd("EVAL").arg(script).arg(2).arg(first).arg(&mark));
        };
        call(MARK, &home);
        (0..LOOKS).for_each(|_| call(LOOK, &random_key()));
        call(CLEAN, &home);
        Self { replies: Vec::new() }
    }

    /// Takes the next reply, and gives the result with the last.
    pub fn read(&mut self, reply: Value) -> Option<Keyspace> {
        self.replies.push(reply);
        (self.replies.len() == LOOKS + 2).then(|| self.result())
    }

    fn result(&self) -> Keyspace {
        let is_cross_slot = |reply: &Value| matches!(reply, Value::ServerError(error) if Meaning::of(error) == Meaning::CrossSlot);
        let looks = &self.replies[1..=LOOKS];
        if self.replies.iter().any(is_cross_slot) {
            Keyspace::BySlot
        } else if !self.replies.iter().all(|reply| matches!(reply, Value::Int(_))) {
            Keyspace::Unknown
        } else if looks.iter().all(|left| matches!(left, Value::Int(0..))) {
            Keyspace::One
        } else {
            Keyspace::ByFirstKey
        }
    }
}
