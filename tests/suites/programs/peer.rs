//! One side of a rolling deploy. `tests/scripts/released` also builds this file against the released
//! commit.
//!
//! Its callers take locks in a loop. To each empty line on stdin it says "served", once every
//! caller has made a new call and had its turn. To any other it prints its holds, and "end".

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use lock_runtime::{LockService, LockType, MutexElement};
use nix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// A lock that is handed over lasts about this long from its caller's last request, until it is
/// renewed. On a starved machine it can run out. A loss before that is the other version's doing.
const SHORTEST_LEASE: Duration = Duration::from_millis(1900);

static STOPPING: AtomicBool = AtomicBool::new(false);

#[derive(Parser)]
struct Arguments {
    url: String,
    namespace: String,
    #[arg(long)]
    services: usize,
    /// In each service.
    #[arg(long)]
    callers: usize,
    /// Dealt out to the callers in turn.
    #[arg(long, value_delimiter = ',')]
    modes: Vec<Mode>,
    #[arg(long)]
    permits: usize,
    /// The least length of a body and of `min_hold`, in milliseconds.
    #[arg(long)]
    stay: u64,
    /// No body ends until this many have begun.
    #[arg(long)]
    group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Mode {
    Exclusive,
    Shared,
    Permit,
    Keys,
    MinHold,
}

#[derive(Clone)]
struct Caller {
    locks: LockService,
    mode: Mode,
    permits: usize,
    stay: Duration,
    /// How many more bodies must begin before any may end.
    missing: watch::Sender<usize>,
}

/// Microseconds on a clock that all processes share.
fn clock() -> u128 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_micros()
}

impl Caller {
    /// Returns a line for each key of each hold: its key, mode, start, end and token.
    async fn keep_calling(self, last_served_call: watch::Sender<u128>) -> Vec<String> {
        let Self { locks, mode, permits, stay, missing } = self;
        let mut holds = Vec::new();
        while !STOPPING.load(SeqCst) {
            let mut keys = if mode == Mode::Keys { vec!["a", "b", "c"] } else { vec!["b"] };
            fastrand::shuffle(&mut keys);
            let mutex = MutexElement::many(LockType::new("T"), &keys);
            let (mutex, kind) = match mode {
                Mode::Exclusive | Mode::Keys => (mutex, "exclusive"),
                Mode::MinHold => (mutex.min_hold(stay), "exclusive"),
                Mode::Shared => (mutex.shared(), "shared"),
                Mode::Permit => (mutex.permits(permits), "permit"),
            };
            let called = clock();
            let guard = locks.lock(&mutex, Duration::MAX).await.unwrap();
            let entered = clock();
            missing.send_modify(|missing| *missing = missing.saturating_sub(1));
            missing.subscribe().wait_for(|missing| *missing == 0).await.unwrap();
            // Bodies of unequal length, so that a group never empties by chance.
            if mode != Mode::MinHold && !STOPPING.load(SeqCst) {
                tokio::time::sleep(stay.mul_f64(1.0 + fastrand::f64())).await;
            }
            // `min_hold` runs from the grant, which is no earlier than the call, in whole milliseconds.
            let kept = if mode == Mode::MinHold { called + stay.as_micros() - 2000 } else { 0 };
            let left = clock().max(kept);
            if guard.is_held() {
                holds.extend(keys.iter().map(|key| {
                    format!("{key} {kind} {entered} {left} {}", guard.fence_for(key).unwrap())
                }));
            }
            if let Err(error) = guard.unlock().await {
                assert!(clock() - called > SHORTEST_LEASE.as_micros(), "{error}");
            }
            last_served_call.send_replace(called);
        }
        holds
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { url, namespace, services, callers, modes, permits, stay, group } =
        Arguments::parse();
    let (stay, missing) = (Duration::from_millis(stay), watch::Sender::new(group));
    let builder =
        LockService::builder(url).namespace(namespace).io_timeout(Duration::from_secs(20));
    let (mut tasks, mut progress, mut modes) = (JoinSet::new(), Vec::new(), modes.iter().cycle());
    for _ in 0..services {
        let locks = builder.clone().connect().await.unwrap();
        for &mode in modes.by_ref().take(callers) {
            let caller =
                Caller { locks: locks.clone(), mode, permits, stay, missing: missing.clone() };
            let (sender, receiver) = watch::channel(0);
            tasks.spawn(caller.keep_calling(sender));
            progress.push(receiver);
        }
    }

    let mut input = BufReader::new(tokio::io::stdin()).lines();
    while input.next_line().await.unwrap().is_some_and(|line| line.is_empty()) {
        let asked = clock();
        for caller in &mut progress {
            caller.wait_for(|called| *called > asked).await.expect("a caller failed");
        }
        println!("served");
    }
    STOPPING.store(true, SeqCst);
    tasks.join_all().await.iter().flatten().for_each(|hold| println!("{hold}"));
    println!("end");
}
