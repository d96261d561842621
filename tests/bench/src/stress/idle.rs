//! What services spend when they have little to do, or nothing that they can do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::{Cluster, Server};
use lock_runtime::LockService;

use super::bystander::beside;
use super::figure::Figure;
use super::stage::{RUNTIME, SECOND, key, ms, service, services};
use crate::meter::own_cpu;

/// Returns the rate that was reached, and the share of a core that this process took.
fn pace(locks: &LockService, length: Duration) -> (f64, f64) {
    let (began, before, mut granted) = (Instant::now(), own_cpu(), 0);
    let moments = (0..).map(|index| SECOND * index / 3000);
    for due in moments.take_while(|&due| due < length && began.elapsed() < length) {
        sleep(due.saturating_sub(began.elapsed()));
        granted += u32::from(locks.lock_blocking(&key("steady"), SECOND).is_ok());
    }
    let seconds = began.elapsed().as_secs_f64();
    (f64::from(granted) / seconds, (own_cpu() - before) / seconds)
}

/// A thread that polls through the gaps between calls takes a whole core, if the machine is idle.
pub fn steady() -> Vec<Figure> {
    let server = Server::start();
    let locks = service(&server.url());
    let (rate, load) = pace(&locks, 2 * SECOND);
    let (_, unrelated) = beside(&service(&server.url()), || pace(&locks, SECOND));
    let figures = [
        Figure::new("locks a second", rate),
        Figure::new("the client's CPU, % of a core", load * 100.0),
        Figure::new("the client's CPU per lock, us", load / rate * 1e6),
    ];
    figures.into_iter().chain(unrelated).collect()
}

/// Each service goes on calling ten times a second, for keys on every node.
pub fn dead_primary() -> Vec<Figure> {
    const SERVICES: usize = 50;
    const LENGTH: Duration = ms(5000);

    let mut cluster = Cluster::start();
    let (outsider, end) = (service(&cluster.url()), Instant::now() + 2 * LENGTH);
    for locks in services(&cluster.url(), SERVICES) {
        RUNTIME.spawn(async move {
            while Instant::now() < end {
                let mutex = key(fastrand::u64(..));
                let _ = tokio::join!(locks.lock(&mutex, ms(50)), tokio::time::sleep(ms(100)));
            }
        });
    }
    sleep(ms(1500));
    let dead = (cluster.owner("BENCH:unrelated") + 1) % cluster.servers.len();
    drop(cluster.servers.remove(dead));

    let connections = || -> f64 {
        let of = |server: &Server| server.info("total_connections_received")?.parse::<f64>().ok();
        cluster.servers.iter().map(|server| of(server).unwrap()).sum()
    };
    let before = connections();
    let ((), unrelated) = beside(&outsider, || sleep(LENGTH));
    // Each reading makes a connection too.
    let made = connections() - before - cluster.servers.len() as f64;
    let each = made / LENGTH.as_secs_f64() / SERVICES as f64;
    let figure = Figure::new("new connections to the other nodes, a second per service", each);
    [figure.at_most(1.0)].into_iter().chain(unrelated).collect()
}
