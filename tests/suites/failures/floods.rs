//! Many large values at once. The benchmark has the same floods at full size, beside short leases.

use futures_util::future::join_all;
use lock_harness::{Flow, PATIENCE, Server};
use lock_runtime::{LockError, LockService, LockType};
use lock_tests::*;

use crate::{HOUR, Rig};

fn counter(server: &Server, name: &str) -> usize {
    server.info(name).unwrap().parse().unwrap()
}

/// A test's build is slow, and takes long over so many bytes.
async fn patient(rig: &Rig) -> LockService {
    LockService::builder(rig.proxy.url()).io_timeout(PATIENCE).connect().await.unwrap()
}

#[tokio::test]
async fn callers_of_one_key_share_a_read() {
    for (callers, bytes) in [(150, 250_000), (2000, 20_000)] {
        let rig = Rig::start().await;
        let (locks, mutex) = (patient(&rig).await, key("a").fail_open(true));
        let call = |letter: &'static str| {
            locks.once(&mutex, NOW, HOUR, move |_| async move {
                Ok::<_, LockError>(letter.repeat(bytes))
            })
        };
        let stored = call("x").await.unwrap();
        let (connections, scripts) = (rig.proxy.connections(), script_calls(&rig.server));
        rig.proxy.set(Flow::HoldReplies);
        let mut calls = Vec::from_iter((0..callers).map(|_| Box::pin(call("y"))));
        for call in &mut calls {
            assert!(futures_util::poll!(call).is_pending());
        }
        rig.proxy.set(Flow::Open);
        assert!(join_all(calls).await.into_iter().all(|value| value.unwrap() == stored));
        assert!(script_calls(&rig.server) - scripts <= 2);
        assert_eq!(rig.proxy.connections(), connections);
    }
}

#[tokio::test]
async fn large_values_are_sent_once_and_a_few_at_a_time() {
    const BODIES: usize = 40;
    const BYTES: usize = 250_000;

    let rig = Rig::start().await;
    let locks = patient(&rig).await;
    let together = &*Box::leak(Box::new(tokio::sync::Barrier::new(BODIES + 1)));
    let body = move |lease: lock_runtime::Lease| async move {
        // A lane whose first renewal was held back would send nothing more.
        tokio::time::sleep(ms(50)).await;
        lease.verify().await?;
        together.wait().await;
        together.wait().await;
        Ok::<_, LockError>("x".repeat(BYTES))
    };
    let calls =
        (0..BODIES).map(async |name| locks.once(&key(name), NOW, HOUR, body).await.unwrap());
    let received = || counter(&rig.server, "total_net_input_bytes");
    let (_, before) = tokio::join!(join_all(calls), async {
        together.wait().await;
        rig.proxy.set(Flow::HoldReplies);
        let before = received();
        together.wait().await;
        until("the first value has arrived", async || received() > before + BYTES).await;
        tokio::time::sleep(ms(500)).await;
        assert!(received() - before < 4 * BYTES);
        rig.proxy.set(Flow::Open);
        before
    });
    assert!(received() - before < BODIES * BYTES * 11 / 10);
    assert_eq!(rig.server.lock_keys().len(), BODIES);
}

#[tokio::test]
async fn a_list_beside_large_foreign_values_reads_only_their_beginnings() {
    let rig = Rig::start().await;
    for name in 0..70 {
        rig.server.run(&["SET", &format!("T:{name}"), &"x".repeat(1 << 20)]);
    }
    let (locks, before) = (patient(&rig).await, counter(&rig.server, "total_net_output_bytes"));
    assert_eq!(locks.list(Some(&LockType::new("T"))).await.unwrap().len(), 70);
    assert!(counter(&rig.server, "total_net_output_bytes") - before < 1 << 20);
}

#[tokio::test]
async fn a_shutdown_waits_for_every_release_while_redis_answers() {
    let rig = Rig::start().await;
    let mut guards = Vec::new();
    for first in (0..30_000).step_by(1000) {
        let lock = async |name| rig.locks.lock(&key(name).ttl(HOUR), PATIENCE).await.unwrap();
        guards.extend(join_all((first..first + 1000).map(lock)).await);
    }
    rig.proxy.set(Flow::Delayed(ms(150)));
    drop(guards);
    rig.locks.shutdown().await;
    assert_eq!(rig.server.lock_keys().len(), 0);
}

#[tokio::test]
async fn readers_of_one_key_verify_together() {
    let (rig, reader) = (Rig::start().await, key("a").shared().ttl(HOUR));
    let guards =
        join_all((0..300).map(async |_| rig.locks.lock(&reader, PATIENCE).await.unwrap())).await;
    rig.proxy.set(Flow::Delayed(ms(20)));
    assert!(join_all(guards.iter().map(|guard| guard.verify())).await.iter().all(Result::is_ok));
}
