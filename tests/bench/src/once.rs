//! What `remember` costs, in round trips to a Redis whose replies are delayed.

use std::time::{Duration, Instant};

use lock_harness::{Flow, Proxy, Server};
use lock_runtime::{LockError, LockService, LockType, MutexElement};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

const DELAY: Duration = Duration::from_millis(10);
const WAITERS: usize = 1000;
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::main]
pub async fn run() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let locks = LockService::connect(proxy.url()).await.unwrap();
    proxy.set(Flow::Delayed(DELAY));
    let mutex = MutexElement::new(LockType::new("BENCH"), "replay");
    let round_trip = median(async || locks.ping().await.unwrap()).await;
    let replay = median(async || assert_eq!(call(&locks, &mutex).await.0, 0)).await;

    println!("\n### `remember`, at a round trip of {round_trip:.1?}\n");
    println!("| | round trips |\n|---|--:|");
    println!("| a replay | {:.2} |", replay.div_duration_f64(round_trip));
    for services in [1, 10, 100] {
        let trips = fill(&locks, &proxy.url(), services).await.div_duration_f64(round_trip);
        println!(
            "| from a fill's end until 1,000 waiters in {services} other services have it | {trips:.1} |"
        );
    }
}

async fn median(work: impl AsyncFn()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..51 {
        let began = Instant::now();
        work().await;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    times[times.len() / 2]
}

/// Gives 0 if its own body ran, and when it returned.
async fn call(locks: &LockService, mutex: &MutexElement) -> (u32, Instant) {
    let value = locks.once(mutex, HOUR, HOUR, |_| async { Ok::<_, LockError>(0) }).await;
    (value.unwrap(), Instant::now())
}

async fn fill(locks: &LockService, url: &str, count: usize) -> Duration {
    let mut services = Vec::new();
    for _ in 0..count {
        services.push(LockService::connect(url).await.unwrap());
    }
    let mutex = MutexElement::new(LockType::new("BENCH"), fastrand::u64(..));
    let mut waiters = JoinSet::new();
    let ((started, has_started), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let body = |_| async move {
        started.send(()).unwrap();
        Ok::<u32, LockError>(told.await.unwrap())
    };
    let duplicates = async {
        has_started.await.unwrap();
        for service in services.iter().cycle().take(WAITERS) {
            let (service, mutex) = (service.clone(), mutex.clone());
            waiters.spawn(async move { call(&service, &mutex).await });
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        while locks.inspect(&mutex).await.unwrap().waiters < WAITERS {
            tokio::time::sleep(DELAY * 5).await;
        }
        go_on.send(1).unwrap();
        Instant::now()
    };
    let (filled, ended) = tokio::join!(locks.once(&mutex, HOUR, HOUR, body), duplicates);
    filled.unwrap();
    let answers = waiters.join_all().await;
    assert!(answers.iter().all(|(value, _)| *value == 1), "a waiter ran the body");
    answers.iter().map(|(_, at)| *at - ended).max().unwrap()
}
