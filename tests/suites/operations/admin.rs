use std::time::Duration;

use lock_harness::{Flow, PATIENCE, Proxy, Server, eventually};
use lock_runtime::{Holder, LockError, LockService, LockType, MutexElement};
use lock_tests::{Backend, Kind, await_waiters, on_every_store};

use crate::{HOUR, MINUTE, NOW, mutex, pending, service};

on_every_store!(
    inspect_shows_the_holder_and_the_waiters_of_every_service,
    force_release_tells_the_holder_and_wakes_the_next_waiter,
    force_release_spares_a_successor_in_the_same_service,
    force_release_refuses_the_holder_of_another_key,
    force_release_takes_one_reader_of_several,
    inspect_takes_exactly_one_key,
);

async fn three_clients(backend: &Backend) -> [LockService; 3] {
    [backend.client().await, backend.client().await, backend.client().await]
}

/// Only Redis can have a key that someone else wrote.
fn redis_backends() -> impl Iterator<Item = Backend> {
    [Kind::Standalone, Kind::Sentinel, Kind::Cluster].into_iter().map(Backend::new)
}

async fn holder(locks: &LockService, mutex: &MutexElement) -> Holder {
    locks.inspect(mutex).await.unwrap().holders.remove(0)
}

async fn inspect_shows_the_holder_and_the_waiters_of_every_service(backend: &Backend) {
    let mutex = mutex("ADMIN").ttl(HOUR);
    let [first, second, operator] = three_clients(backend).await;
    let free = operator.inspect(&mutex).await.unwrap();
    let key = backend.locate("ADMIN:k42").map_or("ADMIN:k42".into(), |(_, key)| key);
    assert_eq!((free.key, free.holders.len(), free.waiters), (key, 0, 0));

    let _guard = first.lock(&mutex, NOW).await.unwrap();
    let mut waiters = Vec::new();
    for locks in [&first, &second, &second] {
        waiters.push(pending(locks.lock(&mutex, HOUR)).await);
    }
    await_waiters(&operator, &mutex, 3).await;
    tokio::time::sleep(Duration::from_millis(50)).await;

    let holder = holder(&operator, &mutex).await;
    assert_eq!((holder.description(), holder.pid()), ("password reset", Some(std::process::id())));
    assert!(!holder.is_foreign() && !holder.host().unwrap().is_empty());
    assert!(holder.held_for().unwrap() >= Duration::from_millis(40));
    assert!((50 * MINUTE..=HOUR).contains(&holder.lease_left().unwrap()));

    drop(waiters);
    await_waiters(&operator, &mutex, 0).await;
}

async fn force_release_tells_the_holder_and_wakes_the_next_waiter(backend: &Backend) {
    let mutex = mutex("ADMIN").ttl(HOUR);
    let [first, second, operator] = three_clients(backend).await;
    let guard = first.lock(&mutex, NOW).await.unwrap();
    let waiter = pending(second.lock(&mutex, PATIENCE)).await;
    await_waiters(&operator, &mutex, 1).await;
    let inspected = holder(&operator, &mutex).await;
    assert!(operator.force_release(&mutex, &inspected).await.unwrap());

    let next = waiter.await.unwrap();
    assert!(next.fence() > guard.fence());
    if !backend.has_messages() {
        guard.verify().await.unwrap_err();
    }
    eventually("the holder is told", || !guard.is_held());
    assert!(!operator.force_release(&mutex, &inspected).await.unwrap());
    assert!(matches!(guard.unlock().await, Err(LockError::Lost { .. })));
    next.unlock().await.unwrap();
}

/// A lock that is passed on in memory goes by its former holder's name in Redis for a moment. That
/// needs a hold of a few milliseconds, so this goes round until it has happened often enough.
async fn force_release_spares_a_successor_in_the_same_service(backend: &Backend) {
    let (mutex, (locks, operator)) = (mutex("ADMIN"), backend.pair().await);
    let can_pass_on = backend.locate("ADMIN:k42").is_some();
    let (mut races, began) = (0, std::time::Instant::now());
    while races < 3 {
        let guard = locks.lock(&mutex, NOW).await.unwrap();
        let waiter = pending(locks.lock(&mutex, PATIENCE)).await;
        let (inspected, fence) = (holder(&operator, &mutex).await, guard.fence());
        drop(guard);
        let next = waiter.await.unwrap();
        // A token from Redis would be higher by 1,024 or more.
        // A ticket is passed on only within 10 ms of its grant, which a busy machine may never manage.
        let is_hopeless = !can_pass_on || began.elapsed() > Duration::from_secs(10);
        if next.fence() == fence + 1 || is_hopeless {
            assert!(!operator.force_release(&mutex, &inspected).await.unwrap(), "{locks:?}");
            next.verify().await.unwrap();
            races += 1;
        }
        next.unlock().await.unwrap();
    }
}

async fn force_release_refuses_the_holder_of_another_key(backend: &Backend) {
    let [a, b] = ["a", "b"].map(|key| MutexElement::new(LockType::new("ADMIN"), key));
    let [locks, _, operator] = three_clients(backend).await;
    // Locks that are taken together can have the same value in Redis.
    let (_a, guard) = tokio::try_join!(locks.lock(&a, NOW), locks.lock(&b, NOW)).unwrap();
    let result = operator.force_release(&b, &holder(&operator, &a).await).await;
    assert!(matches!(result, Err(LockError::Config { .. })), "{result:?}");
    guard.verify().await.unwrap();
}

async fn force_release_takes_one_reader_of_several(backend: &Backend) {
    let reader = mutex("ADMIN").shared();
    let [first, second, operator] = three_clients(backend).await;
    let stuck = first.lock(&reader.clone().desc("stuck"), NOW).await.unwrap();
    let fine = second.lock(&reader, NOW).await.unwrap();
    let holders = operator.inspect(&reader).await.unwrap().holders;
    let chosen = holders.iter().find(|holder| holder.description() == "stuck").unwrap();
    assert!(operator.force_release(&reader, chosen).await.unwrap());
    stuck.verify().await.unwrap_err();
    fine.verify().await.unwrap();
}

#[tokio::test]
async fn a_foreign_value_is_shown_and_released_only_if_unchanged() {
    for backend in redis_backends() {
        let (locks, mutex) = (backend.client().await, mutex("ADMIN"));
        let (server, key) = backend.locate("ADMIN:k42").unwrap();
        server.run(&["SETNX", &key, "java one"]);
        let first = holder(&locks, &mutex).await;
        assert!(first.is_foreign());
        assert_eq!(
            (first.description(), first.pid(), first.lease_left()),
            ("java one", None, None)
        );

        let mut set = redis::cmd("SETEX");
        set.arg(&key)
            .arg(3600)
            .arg(b"\xac\xed\0 \n")
            .exec(&mut server.connection().unwrap())
            .unwrap();
        assert!(!locks.force_release(&mutex, &first).await.unwrap());
        let second = holder(&locks, &mutex).await;
        assert!(second.lease_left().unwrap() > 50 * MINUTE);

        let waiter = pending(locks.lock(&mutex, PATIENCE)).await;
        await_waiters(&locks, &mutex, 1).await;
        assert!(locks.force_release(&mutex, &second).await.unwrap());
        waiter.await.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_that_is_not_a_string_is_never_deleted() {
    for backend in redis_backends() {
        let (locks, mutex) = (backend.client().await, mutex("ADMIN"));
        let (server, key) = backend.locate("ADMIN:k42").unwrap();
        server.run(&["HSET", &key, "field", "value"]);
        assert!(!locks.force_release(&mutex, &holder(&locks, &mutex).await).await.unwrap());
        assert_eq!(server.call::<String>(&["HGET", &key, "field"]), "value");
    }
}

async fn inspect_takes_exactly_one_key(backend: &Backend) {
    let locks = backend.client().await;
    for keys in [&[][..], &[""], &["a", "b"]] {
        let result = locks.inspect(&MutexElement::many(LockType::new("ADMIN"), keys)).await;
        assert!(matches!(result, Err(LockError::InvalidKey { .. })), "{keys:?}");
    }
}

#[tokio::test]
async fn ping_writes_nothing_and_tells_an_outage_from_a_denial() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let locks = LockService::builder(proxy.url())
        .io_timeout(Duration::from_secs(3))
        .connect()
        .await
        .unwrap();
    let writes = server.info("rdb_changes_since_last_save").unwrap();
    locks.ping().await.unwrap();
    assert_eq!(server.info("rdb_changes_since_last_save").unwrap(), writes);

    proxy.set(Flow::BlackHole);
    assert!(matches!(locks.ping().await, Err(LockError::Unavailable { .. })));
    server.run(&["ACL", "SETUSER", "default", "-@scripting"]);
    assert!(matches!(service(&server.url()).ping().await, Err(LockError::Denied { .. })));
}
