//! Very many locks that are held at once.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::Server;
use lock_runtime::{LockService, MutexElement};
use tokio::task::JoinSet;

use super::bystander::{beside, beside_leases};
use super::figure::Figure;
use super::stage::{Cost, RUNTIME, SECOND, key, ms, service, services, take_all, wait_up_to};
use super::tally::{Answer, Tally};

/// Their renewals must not come in a wave that has other calls refused.
pub fn distinct_keys() -> Vec<Figure> {
    const LOCKS: usize = 100_000;
    const BATCH: usize = 500;
    /// Two renewals of the default lease, and a margin.
    const LENGTH: Duration = ms(22_000);

    let server = Server::start();
    let locks = service(&server.url());
    let batch = |first| take_all(&locks, (first..first + BATCH).map(|name| key(name).shared()));
    let guards = Vec::from_iter((0..LOCKS).step_by(BATCH).flat_map(batch));
    let mut figures = beside_leases(&locks, || {
        let tally = Tally::start(&locks);
        let cost = Cost::of(&server, || _ = tally.arrive_at(1000.0, LENGTH));
        wait_up_to(5 * SECOND, || tally.live() == 0.0);
        let refused = tally.calls() - tally.total(Answer::Granted);
        vec![
            Figure::new("calls on free keys", tally.calls()),
            Figure::new("not granted", refused).at_most(0.0),
            Figure::new("longest call, ms", tally.longest_millis()),
            Figure::new("Redis's CPU, % of a core", cost.load() * 100.0),
        ]
    });
    let held = guards.iter().filter(|guard| guard.is_held()).count();
    figures.push(Figure::new("shared locks still held", held as f64).at_least(LOCKS as f64));
    // Each would wait for its release.
    std::mem::forget(guards);
    figures
}

struct Group {
    holders: usize,
    micros_for_one_more: f64,
    unrelated: [Figure; 3],
}

impl Group {
    /// The members join from ten services, for up to 8 s, and their leases need no renewal meanwhile.
    fn measure(mutex: &MutexElement, size: usize) -> Self {
        let (server, mutex) = (Server::start(), mutex.clone().ttl(600 * SECOND));
        let (fleet, began, mut guards) = (services(&server.url(), 10), Instant::now(), Vec::new());
        while guards.len() < size && began.elapsed() < 8 * SECOND {
            let mut joiners = JoinSet::new();
            for locks in fleet.iter().cycle().take((size - guards.len()).min(500)) {
                let (locks, mutex) = (locks.clone(), mutex.clone());
                joiners.spawn_on(async move { locks.lock(&mutex, SECOND).await }, RUNTIME.handle());
            }
            guards.extend(RUNTIME.block_on(joiners.join_all()).into_iter().flatten());
        }
        sleep(ms(300));

        let (newcomer, mut visits) = (service(&server.url()), 0);
        let cost = Cost::of(&server, || visits = visit(&newcomer, &mutex));
        let (_, unrelated) = beside(&service(&server.url()), || visit(&newcomer, &mutex));
        let holders = guards.len();
        // Their releases would load the machine during the next measurement.
        std::mem::forget(guards);
        Self { holders, micros_for_one_more: cost.cpu_seconds * 1e6 / visits as f64, unrelated }
    }
}

/// Joins and leaves for half a second, and returns how often.
fn visit(locks: &LockService, mutex: &MutexElement) -> usize {
    let began = Instant::now();
    let tries = (0..100_000).take_while(|_| began.elapsed() < ms(500));
    tries.filter(|_| locks.lock_blocking(mutex, SECOND).is_ok()).count()
}

pub fn group() -> Vec<Figure> {
    let (sizes, mut figures) = ([100, 10_000], Vec::new());
    for (member, mutex) in [("reader", key("hot").shared()), ("permit", key("hot").permits(20_000))]
    {
        let [small, large] = sizes.map(|size| Group::measure(&mutex, size));
        let holders = Figure::new(format!("{member}s held at once"), large.holders as f64);
        figures.push(holders.at_least(sizes[1] as f64));
        figures.extend([
            Figure::new(
                format!("Redis's CPU for one more {member} beside 100, us"),
                small.micros_for_one_more,
            ),
            Figure::new("the same beside 10,000", large.micros_for_one_more),
        ]);
        figures.extend(large.unrelated);
    }
    figures
}
