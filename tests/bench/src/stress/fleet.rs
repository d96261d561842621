//! Many services on a few keys.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::Server;
use lock_runtime::{LockService, MutexElement};
use tokio::task::JoinSet;

use super::bystander::{Leases, beside};
use super::figure::Figure;
use super::stage::{Cost, RUNTIME, SECOND, key, ms, service, services, wait_up_to};

const BODY: Duration = ms(100);

struct Queue {
    served: usize,
    out_of_order: usize,
    load: f64,
    micros_per_waiter: f64,
    micros_per_hand_over: f64,
    bystanders: Vec<Figure>,
}

impl Queue {
    fn measure(length: usize) -> Self {
        let server = Server::start();
        let (fleet, outsider) = (services(&server.url(), length), service(&server.url()));
        let holder = service(&server.url()).lock_blocking(&key("hot"), SECOND).unwrap();
        let leases = Leases::hold(&outsider, 1);
        let idle = Cost::of(&server, || sleep(SECOND)).load();

        // Each joins once the one before it is in the queue, so that network delay has no say in
        // the order. If that takes too long, the rest do not wait.
        let (served, began) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let waiters = || RUNTIME.block_on(outsider.inspect(&key("hot"))).map(|it| it.waiters);
        for (place, locks) in fleet.iter().enumerate() {
            let (locks, served) = (locks.clone(), served.clone());
            RUNTIME.spawn(async move {
                if let Ok(_guard) = locks.lock(&key("hot"), 60 * SECOND).await {
                    served.lock().unwrap().push(place);
                }
            });
            sleep(ms(2));
            while began.elapsed() < 12 * SECOND && !waiters().is_ok_and(|count| count > place) {
                sleep(ms(1));
            }
        }
        let ((), unrelated) = beside(&outsider, || sleep(SECOND));
        let waiting = Cost::of(&server, || sleep(2 * SECOND));
        let serving = Cost::of(&server, || {
            drop(holder);
            wait_up_to(12 * SECOND, || served.lock().unwrap().len() == length);
        });

        let served = served.lock().unwrap().clone();
        Self {
            served: served.len(),
            out_of_order: served.windows(2).filter(|pair| pair[0] > pair[1]).count(),
            load: waiting.load(),
            micros_per_waiter: (waiting.load() - idle) * 1e6 / length as f64,
            micros_per_hand_over: serving.cpu_seconds * 1e6 / served.len() as f64,
            bystanders: unrelated.into_iter().chain([leases.lost()]).collect(),
        }
    }
}

/// A cost at a small size, at a large one, and their ratio.
fn growth(what: &str, sizes: [usize; 2], [small, large]: [f64; 2]) -> [Figure; 3] {
    [
        Figure::new(format!("{what}, at {}", sizes[0]), small),
        Figure::new(format!("the same at {}", sizes[1]), large),
        Figure::new("their ratio", large / small).at_most(2.0),
    ]
}

pub fn queue() -> Vec<Figure> {
    let sizes = [50, 1000];
    let [short, long] = sizes.map(Queue::measure);
    let mut figures = vec![
        Figure::new("served within 12 s", long.served as f64).at_least(sizes[1] as f64),
        Figure::new("served out of order", long.out_of_order as f64).at_most(0.0),
    ];
    let per_waiter = [short.micros_per_waiter, long.micros_per_waiter];
    figures.extend(growth("Redis's CPU per waiter, us a second", sizes, per_waiter));
    let per_hand_over = [short.micros_per_hand_over, long.micros_per_hand_over];
    figures.extend(growth("Redis's CPU per hand-over, us", sizes, per_hand_over));
    figures.extend(long.bystanders);
    figures
}

pub fn crowd() -> Vec<Figure> {
    let queue = Queue::measure(600);
    vec![
        Figure::new("served within 12 s", queue.served as f64).at_least(600.0),
        Figure::new("served out of order", queue.out_of_order as f64).at_most(0.0),
        Figure::new("Redis's CPU while they wait, % of a core", queue.load * 100.0),
    ]
}

/// Each service has a caller for each of `mutexes`, and `places` bodies can run at once.
fn share(fleet: usize, mutexes: &[MutexElement], timeout: Duration, places: u32) -> Vec<Figure> {
    const WARM_UP: Duration = ms(4000);
    const LENGTH: Duration = ms(4000);

    let server = Server::start();
    let (outsider, bodies) = (service(&server.url()), Arc::new(AtomicUsize::new(0)));
    let (leases, fleet) = (Leases::hold(&outsider, 1), services(&server.url(), fleet));
    let end = Instant::now() + 2 * (WARM_UP + LENGTH);
    for (locks, mutex) in fleet.iter().flat_map(|locks| mutexes.iter().map(move |it| (locks, it))) {
        let (locks, mutex, bodies) = (locks.clone(), mutex.clone(), bodies.clone());
        RUNTIME.spawn(async move {
            while Instant::now() < end {
                match locks.run(&mutex, timeout, |_| tokio::time::sleep(BODY)).await {
                    Ok(()) => drop(bodies.fetch_add(1, Relaxed)),
                    Err(_) => tokio::time::sleep(ms(1)).await,
                }
            }
        });
    }
    sleep(WARM_UP);
    let mut per_second = 0.0;
    let (cost, unrelated) = beside(&outsider, || {
        Cost::of(&server, || {
            let (before, began) = (bodies.load(Relaxed), Instant::now());
            sleep(LENGTH);
            per_second = (bodies.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64();
        })
    });
    let ideal = f64::from(places) / BODY.as_secs_f64();
    let figures = [
        Figure::new("grants, % of the ideal", per_second / ideal * 100.0).at_least(90.0),
        Figure::new("Redis's CPU, % of a core", cost.load() * 100.0),
    ];
    figures.into_iter().chain(unrelated).chain([leases.lost()]).collect()
}

pub fn permits() -> Vec<Figure> {
    share(30, &vec![key("hot").permits(50); 100], 2 * SECOND, 50)
}

pub fn rush<const SERVICES: usize, const PERMITS: usize>() -> Vec<Figure> {
    share(SERVICES, &vec![key("hot").permits(PERMITS); 80], 2 * SECOND, PERMITS as u32)
}

pub fn ten_keys() -> Vec<Figure> {
    share(100, &Vec::from_iter((0..10).map(key)), 60 * SECOND, 10)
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
        let costs = [small.micros_for_one_more, large.micros_for_one_more];
        figures.extend(growth(&format!("Redis's CPU for one more {member}, us"), sizes, costs));
        figures.extend(large.unrelated);
    }
    figures
}
