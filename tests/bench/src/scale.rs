//! Whether time and memory stay flat with many held locks and many waiters.

use std::time::{Duration, Instant};

use lock_harness::{Process, Server};
use lock_runtime::{LockService, LockType, MutexElement};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::contender::Contender;
use crate::meter::resident_bytes;
use crate::program;
use crate::report::figure;
use crate::turn::hold_hot_key;

const TTL: Duration = Duration::from_secs(6);
const BATCH: usize = 250;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Load {
    Held(usize),
    Waiting(usize),
}

#[derive(Serialize, Deserialize)]
struct Cost {
    micros: f64,
    bytes: f64,
}

pub fn run() {
    println!("\n### Scale\n");
    println!(
        "| one service with | us each to start | bytes each | commands/s meanwhile | us each to end |"
    );
    println!("|---|--:|--:|--:|--:|");
    for load in
        [Load::Held(10_000), Load::Held(100_000), Load::Waiting(1000), Load::Waiting(10_000)]
    {
        let server = Server::start();
        let _holder = hold_hot_key(&server.url());
        let orders = (server.url(), load);
        let mut worker =
            Process::spawn(&mut program::command(Contender::Ours, "--scale-worker", &orders));
        let Cost { micros, bytes } = serde_json::from_str(&worker.line()).unwrap();

        let (began, before) = (Instant::now(), server.commands());
        std::thread::sleep(TTL + TTL / 3);
        let commands = (server.commands() - before) as f64 / began.elapsed().as_secs_f64();
        let what = match load {
            Load::Held(count) => {
                let held: Vec<String> = server.call(&["KEYS", "BENCH:order-*"]);
                assert_eq!(held.len(), count, "a lock was not renewed");
                format!("{count} locks held, all renewed")
            }
            Load::Waiting(count) => format!("{count} waiters on one key"),
        };
        worker.say("end");
        let [start, bytes, commands, end] =
            [micros, bytes, commands, worker.line().parse().unwrap()].map(figure);
        println!("| {what} | {start} | {bytes} | {commands} | {end} |");
    }
}

/// Prints the cost of starting the load, waits for a line, and prints the cost of ending it.
#[tokio::main]
pub async fn work((url, load): (String, Load)) {
    let locks = LockService::connect(url).await.unwrap();
    let (Load::Held(count) | Load::Waiting(count)) = load;
    let spawn = |tasks: &mut JoinSet<_>, name: String| {
        let (locks, mutex) =
            (locks.clone(), MutexElement::new(LockType::new("BENCH"), name).ttl(TTL));
        tasks.spawn(async move { locks.lock(&mutex, Duration::MAX).await.unwrap() });
    };
    // So that buffers and code, which do not grow with the count, are resident already.
    let mut tasks = JoinSet::new();
    (0..BATCH).for_each(|index| spawn(&mut tasks, format!("warm-up-{index}")));
    drop(tasks.join_all().await);

    let (began, before) = (Instant::now(), resident_bytes());
    let micros_each = |since: Instant| since.elapsed().as_secs_f64() * 1e6 / count as f64;
    let (mut guards, mut waiters) = (Vec::new(), JoinSet::new());
    for first in (0..count).step_by(BATCH) {
        let mut tasks = JoinSet::new();
        for index in first..first + BATCH {
            match load {
                Load::Held(_) => spawn(&mut tasks, format!("order-{index}")),
                Load::Waiting(_) => spawn(&mut waiters, "hot".to_owned()),
            }
        }
        guards.extend(tasks.join_all().await);
    }
    // Tasks that are spawned from here start in order, so this one follows the waiters' first polls.
    tokio::spawn(async {}).await.unwrap();
    let cost =
        Cost { micros: micros_each(began), bytes: (resident_bytes() - before) / count as f64 };
    let hot = MutexElement::new(LockType::new("BENCH"), "hot");
    while locks.inspect(&hot).await.unwrap().waiters < waiters.len() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    println!("{}", serde_json::to_string(&cost).unwrap());
    std::io::stdin().lines().next();

    assert!(guards.iter().all(|guard| guard.is_held()), "a lease was lost");
    let began = Instant::now();
    drop(guards);
    waiters.shutdown().await;
    locks.shutdown().await;
    println!("{}", micros_each(began));
}
