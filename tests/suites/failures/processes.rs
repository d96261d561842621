use std::process::Command;
use std::time::{Duration, Instant};

use lock_harness::{Flow, Process};
use lock_tests::*;

use crate::{PROMPTLY, Rig};

fn worker(url: &str, job: &[&str]) -> Process {
    Process::spawn(Command::new(env!("CARGO_BIN_EXE_worker")).arg(url).args(job))
}

fn holder(rig: &Rig, options: &[&str]) -> Process {
    let holder = worker(&rig.server.url(), &[&["hold"], options].concat());
    assert_eq!(holder.line(), "held");
    holder
}

#[tokio::test]
async fn processes_lose_no_update_but_would_without_the_lock() {
    let (rig, file) = (Rig::start().await, tempfile::NamedTempFile::new().unwrap());
    let count = |options: &[&str]| {
        std::fs::write(&file, "0").unwrap();
        let job = [&["count", file.path().to_str().unwrap(), "100"], options].concat();
        let mut workers = [(); 4].map(|()| worker(&rig.server.url(), &job));
        workers.iter().for_each(|worker| assert_eq!(worker.line(), "ready"));
        workers.iter_mut().for_each(|worker| worker.say("go"));
        assert!(workers.iter_mut().all(|worker| worker.wait().success()));
        std::fs::read_to_string(&file).unwrap().parse::<u32>().unwrap()
    };
    assert_eq!(count(&[]), 400);
    assert_eq!(rig.server.lock_keys(), [""; 0]);
    assert!(count(&["--unlocked"]) < 400);
}

#[tokio::test]
async fn a_killed_holder_blocks_for_no_longer_than_its_lease() {
    let rig = Rig::start().await;
    holder(&rig, &["--ttl", "2000"]).kill();
    assert!(rig.lease_left() <= ms(2000));
    assert_error!(rig.rival.lock(&key("a"), NOW).await, Busy);
    drop(rig.rival.lock(&key("a"), PROMPTLY).await.unwrap());
}

#[tokio::test]
async fn a_frozen_holder_is_told_and_leaves_its_successor_alone() {
    let rig = Rig::start().await;
    let mut frozen = holder(&rig, &["--ttl", "900"]);
    frozen.freeze();
    let next = rig.rival.lock(&key("a").ttl(ms(600_000)), PROMPTLY).await.unwrap();
    until("its full lease is written", async || rig.lease_left() > ms(500_000)).await;
    let value: String = rig.server.call(&["GET", "T:a"]);

    frozen.thaw();
    assert_eq!(frozen.line(), "lost");
    assert_eq!(rig.server.call::<String>(&["GET", "T:a"]), value);
    assert!(rig.lease_left() > ms(500_000));
    next.unlock().await.unwrap();
}

#[tokio::test]
async fn twenty_dead_waiters_cost_one_delay() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let doomed = [(); 20].map(|()| worker(&rig.server.url(), &["hold"]));
    await_waiters(&rig.rival, &key("a"), 20).await;
    let live = enqueue(&rig.rival, &key("a")).await;
    drop((doomed, guard));
    drop(tokio::time::timeout(PROMPTLY, live).await.unwrap().unwrap().unwrap());
}

#[tokio::test]
async fn each_reader_has_its_own_lease() {
    for (dead, live) in [("1000", 10_000), ("4000", 1000)] {
        let rig = Rig::start().await;
        let reader = rig.locks.lock(&key("a").shared().ttl(ms(live)), NOW).await.unwrap();
        holder(&rig, &["--shared", "--ttl", dead]).kill();
        let writer = enqueue(&rig.rival, &key("a")).await;
        let holders = async || rig.rival.inspect(&key("a")).await.unwrap().holders.len();
        until("the dead reader has expired", async || holders().await == 1).await;
        assert!(!writer.is_finished());
        reader.unlock().await.unwrap();
        drop(writer.await.unwrap().unwrap());
    }
}

#[tokio::test]
async fn a_dead_holders_permit_returns() {
    let (rig, mutex) = (Rig::start().await, key("a").permits(2));
    let live = rig.locks.lock(&mutex, NOW).await.unwrap();
    holder(&rig, &["--permits", "2", "--ttl", "2000"]).kill();
    assert_error!(rig.rival.lock(&mutex, NOW).await, Busy);
    let _second = rig.rival.lock(&mutex, PROMPTLY).await.unwrap();
    live.verify().await.unwrap();
}

#[tokio::test]
async fn min_hold_outlasts_a_crash_also_after_a_hand_over() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let mut job = worker(&rig.server.url(), &["hold", "--ttl", "1000", "--min-hold", "600000"]);
    await_waiters(&rig.rival, &key("a"), 1).await;
    drop(guard);
    assert_eq!(job.line(), "held");
    job.kill();
    assert!(rig.lease_left() > Duration::from_secs(500));
}

#[tokio::test]
async fn a_process_that_ends_releases_first() {
    let (rig, delay) = (Rig::start().await, ms(50));
    rig.proxy.set(Flow::Delayed(delay));
    for job in ["panic", "return"].repeat(5) {
        let (mut process, began) = (worker(&rig.proxy.url(), &[job]), Instant::now());
        assert_eq!(process.line(), "held");
        let told = Instant::now();
        process.say("end");
        assert_eq!(process.wait().success(), job == "return");
        // A lone release is written at once, so it would arrive even if nobody waited for it.
        assert!(told.elapsed() >= delay, "it did not wait for the reply");
        assert!(!rig.has_lock() && began.elapsed() < PROMPTLY);
    }
}
