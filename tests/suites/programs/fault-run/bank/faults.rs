//! What befalls the bank. The seed alone decides.

use std::thread::{scope, sleep};
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use lock_harness::{Sentinels, eventually};

use super::staff::Staff;
use super::teller::{Point, TTL};

/// A way in which Redis loses locks that are held.
#[derive(Clone, Copy, ValueEnum)]
pub enum Loss {
    Flushed,
    RestartedEmpty,
    Evicted,
    /// The replica is promoted while the primary still grants locks.
    FailedOverBesideThePrimary,
    /// The primary dies with writes that its replica never got.
    FailedOverToAStaleReplica,
}

pub struct Round {
    pub freeze: Option<Point>,
    pub loss: Option<Loss>,
    teller: usize,
    /// From half a lease to well beyond one.
    length: Duration,
}

impl Round {
    /// A freeze, a loss, and both at once, without end.
    pub fn schedule(mut rng: Rng) -> impl Iterator<Item = Self> {
        let (mut points, mut losses) = (shuffled(rng.fork()), shuffled(rng.fork()));
        [(true, false), (false, true), (true, true)].into_iter().cycle().map(
            move |(freezes, loses)| Self {
                freeze: freezes.then(|| points.next()).flatten(),
                loss: loses.then(|| losses.next()).flatten(),
                teller: rng.usize(..),
                length: TTL.mul_f64(0.5 + 2.0 * rng.f64()),
            },
        )
    }

    pub fn inflict(&self, staff: &mut Staff, redis: &mut Sentinels) {
        scope(|scope| {
            if let Some(point) = self.freeze {
                scope.spawn(move || staff.freeze(self.teller, point, self.length));
                sleep(self.length / 4);
            }
            if let Some(loss) = self.loss {
                // A busy machine can start a failover by itself.
                redis.settle();
                lose(loss, redis, self.length);
                redis.settle();
            }
        });
    }
}

/// Every kind in a random order, again and again, so that a short run meets them all.
fn shuffled<T: ValueEnum>(mut rng: Rng) -> impl Iterator<Item = T> {
    let deal = move || {
        let mut kinds = T::value_variants().to_vec();
        rng.shuffle(&mut kinds);
        kinds
    };
    std::iter::repeat_with(deal).flatten()
}

fn lose(loss: Loss, redis: &mut Sentinels, length: Duration) {
    let (primary, replica) = (redis.primary(), 1 - redis.primary());
    let servers = &mut redis.servers;
    match loss {
        Loss::Flushed => servers[primary].run(&["FLUSHALL"]),
        Loss::RestartedEmpty => servers[primary].restart(),
        Loss::Evicted => {
            let (server, count) = (&servers[primary], || servers[primary].info("evicted_keys"));
            let before = count();
            server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]);
            eventually("keys are evicted", || {
                server.run(&["CONFIG", "SET", "maxmemory", "1"]);
                let has_evicted = count() != before;
                server.run(&["CONFIG", "SET", "maxmemory", "0"]);
                has_evicted
            });
        }
        Loss::FailedOverBesideThePrimary => {
            redis.force_failover();
            sleep(length / 2);
        }
        Loss::FailedOverToAStaleReplica => {
            servers[replica].process.freeze();
            servers[primary].run(&["CLIENT", "KILL", "TYPE", "replica"]);
            sleep(length / 4);
            servers[primary].process.kill();
            servers[replica].process.thaw();
            eventually("the replica takes over", || redis.primary() == replica);
            redis.servers[primary].restart();
        }
    }
}
