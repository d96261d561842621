//! Each way of running Redis, on real servers.

mod access;
mod addresses;
mod balancers;
mod cluster;
mod compatibles;
mod connecting;
mod errors;
mod passing_faults;
mod proxies;
mod replication;
mod routing;
mod sentinel;
mod slow_server;
mod tls;
mod urls;

use lock_harness::PATIENCE;
use lock_runtime::{LockError, LockService, LockServiceBuilder};
use lock_tests::*;

async fn connect(url: &str) -> LockService {
    LockService::connect(url).await.unwrap()
}

/// Checks that `connect()` refuses, and that a service which did not wait for that gives the same
/// error instead of failing open. Returns the error.
async fn assert_never_opens(builder: LockServiceBuilder) -> Result<(), LockError> {
    let refusal = builder.clone().connect().await.unwrap_err();
    let lazy = builder.fail_open(true).build().unwrap();
    // The refusal of an expired certificate gives the time of the attempt.
    let words = |error: &LockError| error.to_string().replace(|c: char| c.is_ascii_digit(), "");
    for _ in 0..2 {
        let error = lazy.lock(&key("a"), NOW).await.unwrap_err();
        assert_eq!(words(&error), words(&refusal));
    }
    Err(refusal)
}

/// Takes a lock, queues for it, renews it and hands it over.
async fn exercise(ours: &LockService, theirs: &LockService) {
    for mutex in [key("a"), key("a").permits(1)] {
        let guard = ours.lock(&mutex, PATIENCE).await.unwrap();
        assert_error!(theirs.lock(&mutex, NOW).await, Busy);
        let waiter = enqueue(theirs, &mutex).await;
        guard.verify().await.unwrap();
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

/// Runs `fault` while two clients contend for `T:load`, and waits until both get it again.
async fn under_load(url: &str, fault: impl FnOnce() + Send) {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    let counts = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let mut tasks = tokio::task::JoinSet::new();
    for client in 0..2 {
        let (locks, counts) = (connect(url).await, counts.clone());
        tasks.spawn(async move {
            loop {
                match locks
                    .run(&key("load").ttl(ms(1000)), ms(500), |_| tokio::time::sleep(ms(5)))
                    .await
                {
                    Ok(()) => drop(counts[client].fetch_add(1, SeqCst)),
                    Err(
                        LockError::Busy { .. }
                        | LockError::Unavailable { .. }
                        | LockError::Lost { .. },
                    ) => {}
                    Err(error) => panic!("{error}"),
                }
            }
        });
    }
    let progress = async || {
        counts.iter().for_each(|count| count.store(0, SeqCst));
        until("both clients get the lock", async || {
            counts.iter().all(|count| count.load(SeqCst) > 5)
        })
        .await;
    };
    progress().await;
    tokio::task::block_in_place(fault);
    progress().await;
}
