//! One service holds a lock of every kind, and rivals try each every 20 ms while Redis forgets.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use lock_harness::PATIENCE;
use lock_runtime::{Lease, LockError, LockService, LockType, MutexElement, Reservation};
use lock_tests::*;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{HOUR, connect};

/// Every key of the contest is in the slot of this one.
pub const SLOT_KEY: &str = "{a}";

const KINDS: [&str; 7] =
    ["exclusive", "leader", "permits", "readers", "redeem", "remember", "several keys"];

static T: LockType = LockType::new("T");

/// The kinds of lock that a rival has had.
type Overlaps = Arc<Mutex<BTreeSet<&'static str>>>;

fn named(name: &str) -> MutexElement {
    key(format!("{SLOT_KEY}{name}"))
}

/// `before` runs once the services are connected, and `fault` once the locks are held. One rival is
/// connected all along, and another starts half a second after the fault.
pub fn assert_only_the_grace_prevents_overlaps<Redis>(
    start: impl Fn() -> Redis,
    url: impl Fn(&Redis) -> String,
    before: impl Fn(&mut Redis),
    fault: impl Fn(&mut Redis),
) {
    with_and_without_a_grace(start, url, before, fault, true);
}

/// The same with only the first rival.
pub fn assert_so_for_rivals_that_were_connected<Redis>(
    start: impl Fn() -> Redis,
    url: impl Fn(&Redis) -> String,
    before: impl Fn(&mut Redis),
    fault: impl Fn(&mut Redis),
) {
    with_and_without_a_grace(start, url, before, fault, false);
}

fn with_and_without_a_grace<Redis>(
    start: impl Fn() -> Redis,
    url: impl Fn(&Redis) -> String,
    before: impl Fn(&mut Redis),
    fault: impl Fn(&mut Redis),
    has_newcomer: bool,
) {
    // Longer than the default, for a busy machine. A renewal of the default lease comes later still.
    for grace in ["5s", "0"] {
        let mut redis = start();
        let url = format!("{}?recovery_grace={grace}", url(&redis));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (locks, rival) = (connect(&url).await, connect(&url).await);
            let seat = locks.lock(&named("seat"), NOW).await.unwrap().detach(HOUR).await.unwrap();
            before(&mut redis);
            let holders = Holders::start(&locks, &seat).await;
            let (overlaps, mut rivals) = (Overlaps::default(), JoinSet::new());
            rivals.spawn(contend(rival.clone(), seat.clone(), overlaps.clone()));

            fault(&mut redis);
            if has_newcomer {
                sleep(ms(500)).await;
                let newcomer = LockService::builder(&url).build().unwrap();
                rivals.spawn(contend(newcomer, seat.clone(), overlaps.clone()));
            }
            if grace == "0" {
                let is_all = async || overlaps.lock().unwrap().iter().eq(&KINDS);
                return until("a rival has had every kind of lock", is_all).await;
            }
            let is_granted = async || rival.lock(&named("free"), NOW).await.is_ok();
            until("the grace begins", async || !is_granted().await).await;
            until("the grace is over", is_granted).await;
            sleep(ms(500)).await;
            rivals.shutdown().await;
            assert_eq!(*overlaps.lock().unwrap(), BTreeSet::new());

            let fence = holders.finish().await;
            assert!(rival.lock(&named("exclusive"), PATIENCE).await.unwrap().fence() > fence);
            let again = |_| async { Ok::<_, LockError>(2) };
            assert_eq!(rival.once(&named("remember"), PATIENCE, HOUR, again).await.unwrap(), 1);
            assert_error!(rival.resume(&seat).await, Lost);
        });
    }
}

struct Holders {
    bodies: JoinSet<Result<i64, LockError>>,
    finish: watch::Sender<bool>,
}

impl Holders {
    async fn start(locks: &LockService, seat: &Reservation) -> Self {
        let ((finish, finished), (started, mut starts)) =
            (watch::channel(false), mpsc::channel(64));
        let body = move |lease: Lease| {
            let (started, mut finished) = (started.clone(), finished.clone());
            async move {
                let fence = lease.fence();
                started.send(()).await.unwrap();
                drop(finished.wait_for(|it| *it).await);
                lease.verify().await?;
                assert_eq!(lease.fence(), fence);
                Ok::<_, LockError>(fence)
            }
        };
        let mut bodies = JoinSet::new();
        let several = keys(["one", "two"].map(|name| format!("{SLOT_KEY}{name}")));
        // So many readers are a roster.
        let readers = std::iter::repeat_n(named("readers").shared(), 20);
        let permits = std::iter::repeat_n(named("permits").permits(2), 2);
        for mutex in [named("exclusive"), several].into_iter().chain(readers).chain(permits) {
            let (locks, body) = (locks.clone(), body.clone());
            bodies.spawn(async move { locks.run(&mutex, PATIENCE, body).await? });
        }
        let (service, reign) = (locks.clone(), body.clone());
        bodies.spawn(async move { service.lead(&named("leader"), reign).await? });
        let (service, sale, seat) = (locks.clone(), body.clone(), seat.clone());
        bodies.spawn(async move { service.redeem(&T, &seat, sale).await });
        let service = locks.clone();
        let payment = async move |lease| body(lease).await.map(|_| 1);
        bodies
            .spawn(async move { service.once(&named("remember"), PATIENCE, HOUR, payment).await });
        for _ in 0..bodies.len() {
            soon(starts.recv()).await;
        }
        Self { bodies, finish }
    }

    /// Every body must still have its lock. Returns the greatest fence.
    async fn finish(self) -> i64 {
        self.finish.send_replace(true);
        soon(self.bodies.join_all()).await.into_iter().map(Result::unwrap).max().unwrap()
    }
}

async fn contend(locks: LockService, seat: Reservation, overlaps: Overlaps) {
    let wanted = [
        ("exclusive", named("exclusive").shared()),
        ("leader", named("leader")),
        ("permits", named("permits").permits(2)),
        ("readers", named("readers")),
        ("redeem", named("seat")),
        ("several keys", named("two")),
    ];
    let note = |kind, has_had_it: bool| overlaps.lock().unwrap().extend(has_had_it.then_some(kind));
    let payment = |_| async { Ok::<_, LockError>(2) };
    let remember = named("remember");
    loop {
        let tries =
            wanted.iter().map(async |(kind, it)| note(*kind, locks.lock(it, NOW).await.is_ok()));
        join_all(tries).await;
        note("redeem", locks.resume(&seat).await.is_ok());
        note("remember", locks.once(&remember, NOW, HOUR, payment).await.is_ok());
        sleep(Duration::from_millis(20)).await;
    }
}
