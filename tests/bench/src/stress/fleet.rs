//! A fleet that waits in line for one key.

use std::sync::{Arc, Mutex};
use std::thread::sleep;

use lock_harness::Server;

use super::bystander::{Leases, beside};
use super::figure::Figure;
use super::stage::{Cost, RUNTIME, SECOND, key, service, services, wait_up_to};

pub fn queue() -> Vec<Figure> {
    const FLEET: usize = 100;

    let server = Server::start();
    let (fleet, outsider) = (services(&server.url(), FLEET), service(&server.url()));
    let holder = service(&server.url()).lock_blocking(&key("hot"), SECOND).unwrap();
    let (leases, served) = (Leases::hold(&outsider, 1), Arc::new(Mutex::new(Vec::new())));
    let waiters = || RUNTIME.block_on(outsider.inspect(&key("hot"))).map_or(0, |it| it.waiters);
    for (place, locks) in fleet.iter().enumerate() {
        let (locks, served) = (locks.clone(), served.clone());
        RUNTIME.spawn(async move {
            if let Ok(_guard) = locks.lock(&key("hot"), 60 * SECOND).await {
                served.lock().unwrap().push(place);
            }
        });
        // One joins after another, so that network delay has no say in the order.
        wait_up_to(SECOND, || waiters() > place);
    }
    let ((), unrelated) = beside(&outsider, || sleep(SECOND));
    let waiting = Cost::of(&server, || sleep(2 * SECOND));
    let serving = Cost::of(&server, || {
        drop(holder);
        wait_up_to(12 * SECOND, || served.lock().unwrap().len() == FLEET);
    });

    let served = served.lock().unwrap().clone();
    let out_of_order = served.windows(2).filter(|pair| pair[0] > pair[1]).count();
    let figures = [
        Figure::new("served within 12 s", served.len() as f64).at_least(FLEET as f64),
        Figure::new("served out of order", out_of_order as f64).at_most(0.0),
        Figure::new("Redis's CPU while they wait, % of a core", waiting.load() * 100.0),
        Figure::new(
            "Redis's CPU per hand-over, us",
            serving.cpu_seconds * 1e6 / served.len() as f64,
        ),
    ];
    figures.into_iter().chain(unrelated).chain([leases.lost()]).collect()
}
