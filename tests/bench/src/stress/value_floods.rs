//! Floods of remembered values and of reservations' steps, beside short leases of the same service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lock_harness::{Flow, Proxy, Server};
use lock_runtime::LockError;
use tokio::sync::Barrier;

use super::bystander::beside_leases;
use super::figure::Figure;
use super::stage::{MEGABYTE, RUNTIME, SECOND, key, memory_growth, ms, service};

const HOUR: Duration = Duration::from_secs(3600);
const LARGE: usize = 250_000;

/// 200 Mbit/s.
const LINK: Flow = Flow::Narrow(25_000_000);

/// Runs `count` tasks at once, and keeps what they give.
fn all_at_once<F: Future<Output: Send> + Send + 'static>(
    count: usize,
    task: impl Fn(usize) -> F,
) -> Vec<F::Output> {
    let tasks = Vec::from_iter((0..count).map(|index| RUNTIME.spawn(task(index))));
    tasks.into_iter().map(|task| RUNTIME.block_on(task).unwrap()).collect()
}

fn memory(growth: f64, live_bytes: usize) -> [Figure; 2] {
    let ratio = Figure::new("the same over the live values", growth / live_bytes as f64);
    [Figure::new("memory grew by, MB", growth / MEGABYTE), ratio.at_most(3.0)]
}

fn counter(server: &Server, name: &str) -> f64 {
    server.info(name).unwrap().parse().unwrap()
}

/// `callers` replay values of `bytes`, spread over `keys`.
fn replay(flow: Flow, callers: usize, keys: usize, bytes: usize) -> Vec<Figure> {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let locks = service(&proxy.url());
    let call = |index| {
        let (locks, mutex) = (locks.clone(), key(index % keys).fail_open(true));
        let body = move |_| async move {
            RUNS.fetch_add(1, Relaxed);
            Ok::<_, LockError>("x".repeat(bytes))
        };
        async move { locks.once(&mutex, 30 * SECOND, HOUR, body).await }
    };
    (0..keys).for_each(|index| drop(RUNTIME.block_on(call(index)).unwrap()));
    proxy.set(flow);
    beside_leases(&locks, || {
        let (connections, sent) = (proxy.connections(), counter(&server, "total_net_output_bytes"));
        let mut served = 0;
        let growth = memory_growth(|| {
            let values = all_at_once(callers, call);
            served = values.iter().flatten().count();
            std::thread::sleep(ms(100));
        });
        let copies = (counter(&server, "total_net_output_bytes") - sent) / bytes as f64;
        let figures = [
            Figure::new("callers served", served as f64).at_least(callers as f64),
            Figure::new("bodies run again", (RUNS.swap(0, Relaxed) - keys) as f64).at_most(0.0),
            Figure::new("values that Redis sent", copies),
            Figure::new("new connections", (proxy.connections() - connections) as f64).at_most(0.0),
        ];
        figures.into_iter().chain(memory(growth, callers * bytes)).collect()
    })
}

pub fn replays() -> Vec<Figure> {
    replay(Flow::Open, 1000, 1, LARGE)
}

pub fn many_replays() -> Vec<Figure> {
    replay(LINK, 400, 400, LARGE)
}

pub fn fills() -> Vec<Figure> {
    const BODIES: usize = 400;

    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (locks, together) = (service(&proxy.url()), Arc::new(Barrier::new(BODIES)));
    let call = |index| {
        let (locks, together) = (locks.clone(), together.clone());
        let body = move |_| async move {
            together.wait().await;
            Ok::<_, LockError>("x".repeat(LARGE))
        };
        async move { locks.once(&key(index), 30 * SECOND, HOUR, body).await.map(drop) }
    };
    proxy.set(LINK);
    beside_leases(&locks, || {
        let growth = memory_growth(|| drop(all_at_once(BODIES, call)));
        let stored = server.lock_keys().iter().filter(|name| name.contains("memo")).count();
        let sent = counter(&server, "total_net_input_bytes") / (BODIES * LARGE) as f64;
        let figures = [
            Figure::new("values stored", stored as f64).at_least(BODIES as f64),
            Figure::new("bytes sent, over the values'", sent).at_most(1.1),
        ];
        figures.into_iter().chain(memory(growth, BODIES * LARGE)).collect()
    })
}

pub fn extends() -> Vec<Figure> {
    const LENGTH: Duration = ms(4000);
    const CALLERS: usize = 50_000;

    let server = Server::start();
    let locks = service(&server.url());
    let reserve = async |index| locks.lock(&key(index), SECOND).await?.detach(HOUR).await;
    let seats = Vec::from_iter((0..CALLERS).map(|index| RUNTIME.block_on(reserve(index)).unwrap()));
    beside_leases(&locks, || {
        let end = Instant::now() + LENGTH;
        let counts = all_at_once(CALLERS, |index| {
            let (locks, seat) = (locks.clone(), seats[index].clone());
            async move {
                let mut counts = [0.0; 2];
                while Instant::now() < end {
                    let is_refused = locks.extend(&seat, HOUR).await.is_err();
                    counts[usize::from(is_refused)] += 1.0;
                    tokio::time::sleep(ms(500)).await;
                }
                counts
            }
        });
        let rate =
            |kind: usize| counts.iter().map(|it| it[kind]).sum::<f64>() / LENGTH.as_secs_f64();
        vec![
            Figure::new("extended, a second", rate(0)).at_least(1.0),
            Figure::new("refused, a second", rate(1)),
        ]
    })
}
