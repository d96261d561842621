//! Many services that each wait for many keys.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::Server;
use lock_runtime::{Lease, LockGuard, LockService};
use tokio::task::JoinSet;

use super::bystander::{beside, beside_leases};
use super::figure::Figure;
use super::stage::{Cost, RUNTIME, SECOND, key, ms, service, services, wait_up_to};

fn hold(server: &Server, keys: usize) -> Vec<LockGuard> {
    let locks = service(&server.url());
    (0..keys).map(|name| locks.lock_blocking(&key(name), SECOND).unwrap()).collect()
}

fn waiters(locks: &LockService, name: usize) -> usize {
    RUNTIME.block_on(locks.inspect(&key(name))).map_or(0, |status| status.waiters)
}

struct Pairs {
    micros_each: f64,
    figures: Vec<Figure>,
}

impl Pairs {
    fn measure(keys: usize) -> Self {
        const FLEET: usize = 50;

        let server = Server::start();
        let (fleet, outsider) = (services(&server.url(), FLEET), service(&server.url()));
        let holders = hold(&server, keys);
        let idle = Cost::of(&server, || sleep(SECOND)).load();
        let (served, began) = (Arc::new(Mutex::new(vec![Vec::new(); keys])), Instant::now());
        for (place, locks) in fleet.iter().enumerate() {
            for name in 0..keys {
                let (locks, served) = (locks.clone(), served.clone());
                RUNTIME.spawn(async move {
                    if let Ok(_guard) = locks.lock(&key(name), 90 * SECOND).await {
                        served.lock().unwrap()[name].push(place);
                    }
                });
            }
            // One service joins after another, so that the order is beyond doubt.
            wait_up_to((20 * SECOND).saturating_sub(began.elapsed()), || {
                waiters(&outsider, keys - 1) > place
            });
            sleep(ms(50));
        }
        sleep(SECOND);
        let waiting = Cost::of(&server, || sleep(3 * SECOND)).load();
        let count = || served.lock().unwrap().iter().map(Vec::len).sum::<usize>();
        let mut figures = beside_leases(&outsider, || {
            let serve = || {
                sleep(SECOND);
                drop(holders);
                wait_up_to(20 * SECOND, || count() == FLEET * keys);
            };
            beside(&outsider, serve).1.into()
        });
        let disorder =
            |places: &Vec<usize>| places.windows(2).filter(|pair| pair[0] > pair[1]).count();
        let out_of_order: usize = served.lock().unwrap().iter().map(disorder).sum();
        figures.extend([
            Figure::new("served within 20 s", count() as f64).at_least((FLEET * keys) as f64),
            Figure::new("served out of order", out_of_order as f64).at_most(0.0),
            Figure::new("Redis's CPU while they wait, % of a core", waiting * 100.0),
        ]);
        Self { micros_each: (waiting - idle) * 1e6 / (FLEET * keys) as f64, figures }
    }
}

pub fn pairs() -> Vec<Figure> {
    let [few, mut many] = [10, 200].map(Pairs::measure);
    many.figures.extend([
        Figure::new("Redis's CPU per pair, us a second, at 500", few.micros_each),
        Figure::new("the same at 10,000", many.micros_each),
    ]);
    many.figures
}

pub fn standbys() -> Vec<Figure> {
    const STANDBYS: usize = 20;
    const KEYS: usize = 1000;
    static REIGNS: AtomicUsize = AtomicUsize::new(0);

    let campaign = |locks: &LockService| {
        for name in 0..KEYS {
            let locks = locks.clone();
            let reign = async |lease: Lease| {
                REIGNS.fetch_add(1, Relaxed);
                lease.stopping().await;
            };
            RUNTIME.spawn(async move { locks.lead(&key(name), reign).await });
        }
    };
    let server = Server::start();
    let (leader, fleet) = (service(&server.url()), services(&server.url(), STANDBYS));
    campaign(&leader);
    wait_up_to(10 * SECOND, || REIGNS.load(Relaxed) == KEYS);
    beside_leases(&fleet[0], || {
        fleet.iter().for_each(campaign);
        wait_up_to(20 * SECOND, || {
            [0, KEYS / 2, KEYS - 1].iter().all(|name| waiters(&leader, *name) == STANDBYS)
        });
        sleep(2 * SECOND);
        let (waiting, unrelated) = beside(&fleet[1], || Cost::of(&server, || sleep(3 * SECOND)));
        let (leader, began) = (leader.clone(), Instant::now());
        RUNTIME.spawn(async move { leader.shutdown().await });
        wait_up_to(20 * SECOND, || REIGNS.load(Relaxed) >= 2 * KEYS);
        let figures = [
            Figure::new("every key has a new leader after, s", began.elapsed().as_secs_f64()),
            Figure::new("Redis's CPU while they wait, % of a core", waiting.load() * 100.0),
        ];
        figures.into_iter().chain(unrelated).collect()
    })
}

/// Fifty services share ten busy keys, and for a while also wait for far more than Redis can carry.
pub fn swamped() -> Vec<Figure> {
    static BODIES: AtomicUsize = AtomicUsize::new(0);

    let server = Server::start();
    // Three times the pairs that fill Redis's core, or the one that it shares with the fleet.
    let keys = if std::thread::available_parallelism().unwrap().get() == 1 { 1800 } else { 3000 };
    let (fleet, _holders) = (services(&server.url(), 50), hold(&server, keys));
    for (locks, name) in
        fleet.iter().flat_map(|locks| (0..10).map(move |name| (locks.clone(), name)))
    {
        let (mutex, body) = (key(format!("busy-{name}")), |_| tokio::time::sleep(ms(100)));
        RUNTIME.spawn(async move {
            while locks.run(&mutex, Duration::MAX, body).await.is_ok() {
                BODIES.fetch_add(1, Relaxed);
            }
        });
    }
    let rate = |length: Duration| {
        let (before, began) = (BODIES.load(Relaxed), Instant::now());
        sleep(length);
        (BODIES.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
    };
    let connections =
        || server.info("total_connections_received").map_or(f64::NAN, |it| it.parse().unwrap());
    sleep(SECOND);
    let peak = rate(3 * SECOND);
    beside_leases(&fleet[0], || {
        let (before, mut load) = (connections(), JoinSet::new());
        for locks in &fleet {
            for name in 0..keys {
                let locks = locks.clone();
                load.spawn_on(
                    async move { locks.lock(&key(name), Duration::MAX).await },
                    RUNTIME.handle(),
                );
            }
            sleep(ms(600));
        }
        sleep(10 * SECOND);
        let mut loaded = 0.0;
        let cost = Cost::of(&server, || loaded = rate(6 * SECOND));
        load.abort_all();
        let ended = Instant::now();
        wait_up_to(20 * SECOND, || rate(SECOND) > 0.9 * peak);
        vec![
            Figure::new("grants, % of their peak", loaded / peak * 100.0),
            Figure::new("Redis's CPU, % of a core", cost.load() * 100.0),
            Figure::new(
                "a second at 90% of the peak has ended after, s",
                ended.elapsed().as_secs_f64(),
            ),
            // Each of the three later readings makes one too.
            Figure::new("new connections", connections() - before - 3.0),
        ]
    })
}
