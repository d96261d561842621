//! The promise: an earlier holder never commits after a later one, which sees all that it wrote.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use lock_runtime::MutexElement;
use lock_runtime::postgres::fence;
use lock_tests::{key, keys, soon};
use tokio::sync::Semaphore;

use crate::support::{LEVELS, Session, code, holder, server};

type Mode = fn(MutexElement) -> MutexElement;

const EXCLUSIVE: Mode = |mutex| mutex;
const SHARED: Mode = MutexElement::shared;
const PERMITS: Mode = |mutex| mutex.permits(3);
const SOLE_PERMIT: Mode = |mutex| mutex.permits(1);

/// One of two transactions. It reads the history, adds its letter, and commits.
struct Racer<'a> {
    session: &'a Session,
    letter: char,
    opening: String,
    turns: Semaphore,
    steps_allowed: AtomicUsize,
    steps_done: AtomicUsize,
}

impl<'a> Racer<'a> {
    fn new(session: &'a Session, letter: char, level: &str, fence: String) -> Self {
        let read = "SELECT set_config('test.read', letters, true) FROM history";
        let opening = format!("BEGIN ISOLATION LEVEL {level}; {fence} {read}");
        let (steps_allowed, steps_done) = Default::default();
        Self { session, letter, opening, turns: Semaphore::new(0), steps_allowed, steps_done }
    }

    /// Gives its letter if it committed.
    async fn run(&self) -> Option<char> {
        let write = format!(
            "UPDATE history SET letters = current_setting('test.read') || '{}'",
            self.letter
        );
        let mut letter = Some(self.letter);
        for step in [&self.opening, &write, "COMMIT"] {
            self.turns.acquire().await.unwrap().forget();
            if let Err(error) = self.session.batch_execute(step).await {
                // Refused, not serialisable, or aborted by one of those.
                assert!(["LK001", "40001", "25P02"].contains(&code(&error)), "{error:?}");
                letter = None;
            }
            self.steps_done.fetch_add(1, SeqCst);
        }
        letter
    }

    fn allow_a_step(&self) {
        self.steps_allowed.fetch_add(1, SeqCst);
        self.turns.add_permits(1);
    }

    async fn await_rest(&self, observer: &Session) {
        while self.steps_done.load(SeqCst) < self.steps_allowed.load(SeqCst)
            && !observer.sees_blocked(self.session).await
        {}
    }
}

/// Each bit of `turns` says which racer takes the next step.
async fn breaks_the_promise(racers: [Racer<'_>; 2], turns: u8, observer: &Session) -> bool {
    observer.run("UPDATE history SET letters = ''").await;
    let conduct = async {
        for turn in 0..6 {
            racers[usize::from(turns >> turn & 1)].allow_a_step();
            for racer in &racers {
                racer.await_rest(observer).await;
            }
        }
    };
    let (earlier, later, ()) = tokio::join!(racers[0].run(), racers[1].run(), soon(conduct));
    let in_order: String = earlier.into_iter().chain(later).collect();
    assert!(!in_order.is_empty(), "neither committed");
    observer.value("SELECT letters FROM history").await != in_order
}

#[tokio::test]
async fn every_interleaving_keeps_the_order_at_every_level_and_some_do_not_without_the_fence() {
    let server = server();
    let url = server.url();
    let (first, second) = (Session::open(&url).await, Session::open(&url).await);
    let observer = Session::open(&url).await;
    observer.run("CREATE TABLE history AS SELECT ''::text AS letters").await;
    let interleavings = || (0..64u8).filter(|turns| turns.count_ones() == 3);

    for level in LEVELS {
        let racers = |[earlier, later]: [String; 2]| {
            [Racer::new(&first, 'E', level, earlier), Racer::new(&second, 'L', level, later)]
        };
        let mut broken = 0;
        for turns in interleavings() {
            let unfenced = racers(Default::default());
            broken += usize::from(breaks_the_promise(unfenced, turns, &observer).await);
        }
        assert!(broken > 0, "{level} needs no fence");

        let pairs =
            [(EXCLUSIVE, EXCLUSIVE), (EXCLUSIVE, SHARED), (SHARED, EXCLUSIVE), (PERMITS, SHARED)];
        for (pair, (earlier, later)) in pairs.into_iter().enumerate() {
            let former = holder(&key("a")).await;
            let holders = [holder(&earlier(key("a"))).await, holder(&later(key("a"))).await];
            for (turns, has_row) in interleavings().flat_map(|it| [(it, false), (it, true)]) {
                observer.run("DELETE FROM business_lock.fences").await;
                assert!(!has_row || observer.admits(&former).await);
                let fenced = racers(holders.each_ref().map(|holder| fence(holder)));
                assert!(
                    !breaks_the_promise(fenced, turns, &observer).await,
                    "{level}, pair {pair}, turns {turns:06b}, has_row {has_row}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_later_holder_shuts_out_exactly_those_that_cannot_have_been_beside_it() {
    let server = server();
    let session = Session::open(&server.url()).await;
    let modes = [("exclusive", EXCLUSIVE), ("shared", SHARED), ("3", PERMITS), ("1", SOLE_PERMIT)];
    let mut admitted = Vec::new();
    for (earlier_name, earlier) in modes {
        for (later_name, later) in modes {
            let name = format!("{earlier_name} then {later_name}");
            let (earlier, later) =
                (holder(&earlier(key(&name))).await, holder(&later(key(&name))).await);
            assert!(session.admits(&earlier).await && session.admits(&later).await, "{name}");
            if session.admits(&earlier).await {
                admitted.push(name);
            }
            assert!(session.admits(&later).await);
        }
    }
    assert_eq!(admitted, ["shared then shared", "3 then 3", "1 then 3"]);
}

#[tokio::test]
async fn holders_of_overlapping_keys_in_any_order_do_not_deadlock() {
    let server = server();
    let caller = async |seed| {
        let (session, mut rng) =
            (Session::open(&server.url()).await, fastrand::Rng::with_seed(seed));
        let mut commits = 0;
        for _ in 0..25 {
            let one = holder(&keys([rng.u8(..6), rng.u8(..6)])).await;
            let other = holder(&keys([rng.u8(..6), rng.u8(..6)])).await;
            // This fails the test on a deadlock.
            let fence = lock_runtime::postgres::fence_all([&*other, &*one]);
            commits += usize::from(session.admits_sql(&fence).await);
        }
        commits
    };
    assert!(join_all((0..8).map(caller)).await.iter().sum::<usize>() > 0);
}
