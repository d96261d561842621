//! Finds out by trying where an endpoint sends a script, since one address may stand for several
//! servers.
//!
//! One script leaves a mark, and many look for it. If a look under the mark's own name misses it,
//! one key reaches several servers, and no lock is safe there. If only looks under other first
//! keys miss it, a script must not take a batch of locks, most of which belong elsewhere.

use std::fmt::Display;

use redis::{Cmd, ServerError, Value};

use crate::store::redis::net::Wire;
use crate::store::redis::net::fault::{self, Meaning};
use crate::store::{Fault, FaultKind};

/// Of each kind. A server with a tenth of the scripts is missed once in a thousand trials.
const LOOKS: usize = 64;

/// A script whose first write is `DEL` may go on writing when memory is full. The mark lasts for
/// the default `connect_timeout`.
const MARK: &str = "redis.call('DEL',KEYS[1]) redis.call('SET',KEYS[1],'1','PX',10000) return 1";
/// It is a write, so that a replica refuses it.
const LOOK: &str = "return redis.call('PEXPIRE',KEYS[#KEYS],10000)";
const CLEAN: &str = "return redis.call('DEL',KEYS[1])";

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
    pub fn start(stem: &str, mut send: impl FnMut(&Cmd)) -> Self {
        let mark = random_key(stem);
        send(&script(MARK, &[&mark]));
        (0..LOOKS).for_each(|_| send(&script(LOOK, &[&mark])));
        (0..LOOKS).for_each(|_| send(&script(LOOK, &[&random_key(stem), &mark])));
        send(&script(CLEAN, &[&mark]));
        Self { replies: Vec::new() }
    }

    /// Takes the next reply, and gives the result with the last.
    pub fn read(&mut self, reply: Value, server: &dyn Display) -> Result<Option<Keyspace>, Fault> {
        self.replies.push(reply);
        match &self.replies[..] {
            [marked, looks @ .., _cleaned] if looks.len() == 2 * LOOKS => {
                let (own, others) = looks.split_at(LOOKS);
                check_one_server(marked, own, server)?;
                Ok(Some(self.keyspace(others)))
            }
            _ => Ok(None),
        }
    }

    fn keyspace(&self, looks: &[Value]) -> Keyspace {
        if errors(looks).any(|error| Meaning::of(error) == Meaning::CrossSlot) {
            Keyspace::BySlot
        } else if !self.replies.iter().all(|reply| matches!(reply, Value::Int(_))) {
            Keyspace::Unknown
        } else if looks.iter().any(is_miss) {
            Keyspace::ByFirstKey
        } else {
            Keyspace::One
        }
    }
}

/// `looks` all had the mark as their only key, so one server would have answered them alike.
fn check_one_server(marked: &Value, looks: &[Value], server: &dyn Display) -> Result<(), Fault> {
    match errors(looks).next() {
        _ if *marked == Value::Int(1) && looks.iter().any(is_miss) => Err(scatters(server)),
        // The server that failed may be a second one, which would be used once it is back.
        Some(error) if errors(looks).count() < looks.len() => {
            const PROBLEM: &str = "only some scripts for one key met this, so the endpoint may send them to several servers";
            let reason = fault::of_reply(error, server).reason;
            Err(Fault::new(FaultKind::Hindered, format!("{reason}; {PROBLEM}")))
        }
        _ => Ok(()),
    }
}

/// Whether two connections meet different servers, as behind a balancer that knows no Redis.
pub(super) async fn are_apart(stem: &str, one: &mut Wire, other: &mut Wire) -> Result<bool, Fault> {
    let mark = random_key(stem);
    let clean = script(CLEAN, &[&mark]);
    // The last step shows that the mark was not lost in between.
    Ok(one.ask(&script(MARK, &[&mark])).await? == Value::Int(1)
        && other.ask(&clean).await? == Value::Int(0)
        && one.ask(&clean).await? == Value::Int(1))
}

pub(super) fn scatters(server: &dyn Display) -> Fault {
    const PROBLEM: &str = "it sends one key to several servers, which would each grant its lock; \
                           connect to one server, or have the proxy choose the server by the key, \
                           as Envoy does with lb_policy: RING_HASH";
    fault::mistake(server, PROBLEM)
}

/// Random, because some proxies hash similar keys alike.
fn random_key(stem: &str) -> String {
    format!("{stem}:{:x}", fastrand::u64(..))
}

fn script(source: &str, keys: &[&str]) -> Cmd {
    redis::cmd("EVAL").arg(source).arg(keys.len()).arg(keys).take()
}

fn is_miss(look: &Value) -> bool {
    *look == Value::Int(0)
}

fn errors(replies: &[Value]) -> impl Iterator<Item = &ServerError> {
    replies.iter().filter_map(|reply| match reply {
        Value::ServerError(error) => Some(error),
        _ => None,
    })
}
