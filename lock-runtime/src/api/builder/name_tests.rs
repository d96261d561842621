//! Names that are slow, move or rotate. Only from inside can a service be given its resolver.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_harness::{Cluster, Proxy, Sentinels, Server};
use tokio::time::{sleep, timeout};

use crate::store::redis::Lookup;
use crate::{LockError, LockService, LockServiceBuilder, LockType, MutexElement};

const NOW: Duration = Duration::ZERO;

fn key(name: &str) -> MutexElement {
    MutexElement::new(LockType::new("T"), name).ttl(Duration::from_secs(3))
}

/// The host `name` leads, after `delay`, to the ports on loopback that `ports` gives.
fn resolving(
    url: &str,
    delay: Duration,
    ports: impl Fn() -> Vec<u16> + Send + Sync + 'static,
) -> LockServiceBuilder {
    let lookup = Lookup(Arc::new(move |host, port| {
        let (delay, ports) = if host == "name" { (delay, ports()) } else { (NOW, vec![port]) };
        Box::pin(async move {
            sleep(delay).await;
            Ok(ports.into_iter().map(|port| SocketAddr::from(([127, 0, 0, 1], port))).collect())
        })
    }));
    LockServiceBuilder { lookup, ..LockService::builder(url) }
}

/// The old servers stay up and writable.
async fn follows_a_move(url: &str, old: u16, new: u16, url_of_new: String) {
    let port = Arc::new(Mutex::new(old));
    let current = port.clone();
    let builder = resolving(url, NOW, move || vec![*current.lock().unwrap()]);
    let locks = builder.connect().await.unwrap();
    let guard = locks.lock(&key("a"), NOW).await.unwrap();

    *port.lock().unwrap() = new;
    let onlooker = LockService::builder(url_of_new).recovery_grace(NOW).connect().await.unwrap();
    let has_moved = async {
        while onlooker.inspect(&key("a")).await.unwrap().holders.is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(30), has_moved).await.expect(url);
    guard.verify().await.expect(url);
}

/// Whether a rival that tries every 20 ms gets a key beside its holder, while their name moves to a
/// replica that has fallen behind, and the old primary runs on.
async fn overlaps_after_a_move(recovery_grace: Duration) -> bool {
    let old = Server::start();
    let new = Server::with_config(&format!("replicaof 127.0.0.1 {}", old.port()));
    let port = Arc::new(Mutex::new(old.port()));
    let current = port.clone();
    let builder = resolving("redis://name", NOW, move || vec![*current.lock().unwrap()]);
    let builder = builder.recovery_grace(recovery_grace);
    let (locks, rival) =
        tokio::try_join!(builder.clone().connect(), builder.clone().connect()).unwrap();
    lock_harness::eventually("the replica has caught up", || old.is_replicated(1));
    new.run(&["REPLICAOF", "NO", "ONE"]);
    let mutex = key("a").ttl(Duration::from_secs(60));
    let guard = locks.lock(&mutex, NOW).await.unwrap();

    *port.lock().unwrap() = new.port();
    let contend = async |rival: LockService| {
        while rival.lock(&mutex, NOW).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let newcomer = async {
        sleep(Duration::from_millis(500)).await;
        contend(builder.build().unwrap()).await;
    };
    tokio::select! {
        () = contend(rival) => true,
        () = newcomer => true,
        () = sleep(Duration::from_secs(8)) => guard.verify().await.is_err(),
    }
}

#[tokio::test]
async fn only_the_grace_keeps_a_rival_out_when_the_name_moves() {
    assert!(!overlaps_after_a_move(Duration::from_secs(5)).await);
    assert!(overlaps_after_a_move(NOW).await);
}

/// Others may be locking on the new server, with a password that this service lacks.
async fn leaves_for_a_refusal() {
    let (old, new) = (Server::start(), Server::with_config("requirepass new"));
    let (ports, turn) = ([old.port(), new.port()], AtomicUsize::new(0));
    let builder =
        resolving("redis://name", NOW, move || vec![ports[turn.fetch_add(1, SeqCst).min(1)]]);
    let locks = builder.connect().await.unwrap();
    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    timeout(Duration::from_secs(30), guard.lost()).await.unwrap();
    assert!(matches!(locks.lock(&key("b"), NOW).await, Err(LockError::Denied { .. })));
}

#[tokio::test]
async fn a_name_that_moves_is_followed_and_holders_take_their_locks_along() {
    let servers = [(); 2].map(|()| Server::start());
    let clusters = [(); 2].map(|()| Cluster::start());
    let watched = [(); 2].map(|()| Sentinels::start(0));
    let [old_node, new_node] = clusters.each_ref().map(|it| it.servers[0].port());
    let [old_sentinel, new_sentinel] = watched.each_ref().map(|it| it.sentinels[0].port());
    tokio::join!(
        leaves_for_a_refusal(),
        follows_a_move("redis://name", servers[0].port(), servers[1].port(), servers[1].url()),
        follows_a_move("redis+cluster://name", old_node, new_node, clusters[1].url()),
        follows_a_move("redis+sentinel://name/main", old_sentinel, new_sentinel, watched[1].url()),
    );
}

#[tokio::test]
async fn a_name_with_several_addresses_for_one_server_costs_no_lease() {
    // The order turns after the first answer. With one address in each, the connection moves.
    let holds = async |per_answer: usize, is_enough: fn(usize) -> bool| {
        let server = Server::start();
        let proxies = [(); 2].map(|()| Proxy::to(server.port()));
        let (ports, turn) = (proxies.each_ref().map(Proxy::port), AtomicUsize::new(0));
        let answer = move || {
            let skipped = turn.fetch_add(1, SeqCst).min(1);
            ports.into_iter().cycle().skip(skipped).take(per_answer).collect()
        };
        let locks = resolving("redis://name", NOW, answer).connect().await.unwrap();
        let guard = locks.lock(&key("a"), NOW).await.unwrap();
        let connections = || proxies.iter().map(Proxy::connections).sum::<usize>();
        sleep(Duration::from_millis(300)).await;
        let before = connections();
        sleep(Duration::from_secs(7)).await;
        assert!(is_enough(connections() - before));
        guard.verify().await.unwrap();
    };
    tokio::join!(holds(1, |new| new == 1), holds(2, |new| new == 0));
}

#[tokio::test]
async fn a_slow_lookup_connects_and_is_no_outage() {
    let server = Server::start();
    let port = server.port();
    let builder = resolving("redis://name", Duration::from_millis(1200), move || vec![port]);
    let (lazy, mutex) = (builder.clone().fail_open(true).build().unwrap(), key("a"));
    let (connected, hasty) = tokio::join!(builder.connect(), lazy.lock(&mutex, NOW));
    assert!(connected.unwrap().lock(&key("b"), NOW).await.unwrap().is_held());
    assert!(!hasty.is_ok_and(|guard| guard.is_degraded()));
}

#[tokio::test]
async fn a_renewal_on_the_old_server_does_not_hide_that_another_had_the_key_on_the_new() {
    let (old, new) = (Server::start(), Server::start());
    let (locks, move_to) = movable(&old).await;
    let guard = locks.lock(&key("a").ttl(Duration::from_secs(9)), NOW).await.unwrap();
    let rival = LockService::connect(new.url()).await.unwrap();
    rival.lock(&key("a"), NOW).await.unwrap().unlock().await.unwrap();
    // It is renewed after three seconds.
    sleep(Duration::from_secs(4)).await;
    move_to(&new);
    timeout(Duration::from_secs(30), guard.lost()).await.unwrap();
}

/// A service whose name leads to `old`, and a way to move that.
async fn movable(old: &Server) -> (LockService, impl Fn(&Server) + use<>) {
    let port = Arc::new(Mutex::new(old.port()));
    let current = port.clone();
    let builder = resolving("redis://name", NOW, move || vec![*current.lock().unwrap()]);
    let locks = builder.recovery_grace(Duration::from_secs(3600)).connect().await.unwrap();
    (locks, move |new: &Server| *port.lock().unwrap() = new.port())
}

#[tokio::test]
async fn an_idle_service_looks_its_name_up_as_often_as_a_holder() {
    let server = Server::start();
    let [(holder, of_holder), (_idle, of_idle)] = [(); 2].map(|()| {
        let (port, lookups) = (server.port(), Arc::new(AtomicUsize::new(0)));
        let count = lookups.clone();
        let counting = move || {
            count.fetch_add(1, SeqCst);
            vec![port]
        };
        (resolving("redis://name", NOW, counting).build().unwrap(), lookups)
    });
    let _guard = holder.lock(&key("a"), Duration::from_secs(30)).await.unwrap();
    lock_harness::eventually("the holder has looked", || of_holder.load(SeqCst) >= 8);
    assert!(of_idle.load(SeqCst) >= 5);
}

#[tokio::test]
async fn a_grace_that_the_new_server_had_earlier_does_not_stand_for_the_move() {
    let (old, new) = (Server::start(), Server::start());
    let (locks, move_to) = movable(&old).await;
    let guard = locks.lock(&key("a").ttl(Duration::from_secs(60)), NOW).await.unwrap();
    let brief = LockService::builder(new.url()).recovery_grace(Duration::from_millis(1));
    let _witness = brief.clone().connect().await.unwrap();
    new.run(&["FLUSHALL"]);
    let _finder = brief.connect().await.unwrap();
    // The holder checks the old server every second.
    sleep(Duration::from_secs(4)).await;
    move_to(&new);
    lock_harness::eventually("the lock has moved", || new.call(&["EXISTS", "T:a"]));
    guard.verify().await.unwrap();
}
