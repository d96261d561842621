//! The service's own thread, and the watchdog that replaces it if the user's code blocks it.
//!
//! The thread leaves its runtime to call the wakers that may block. Handing them to another thread
//! would be simpler, but would add a thread switch to each of their callers' replies.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{self, Runtime};

use super::wakers::Wakers;

/// The thread is replaced when it has been away from its runtime for one to two of these.
const CHECK_STEP: Duration = Duration::from_millis(20);

/// How long a new thread works before it turns to the wakers that held up the last one.
const CATCH_UP: Duration = Duration::from_millis(10);

/// A runtime that can be dropped anywhere, and that no hung name lookup keeps alive.
pub(super) struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    pub fn new() -> io::Result<Self> {
        runtime::Builder::new_current_thread().enable_all().build().map(Some).map(Self)
    }

    pub fn get(&self) -> &Runtime {
        self.0.as_ref().expect("only `drop` takes the runtime")
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

struct Shared {
    runtime: OwnRuntime,
    wakers: Arc<Wakers>,
    /// Odd while the thread calls wakers. Whoever makes it even again has the runtime next.
    trips: AtomicU64,
}

/// Runs `runtime` until `wakers` is closed.
pub(super) fn start(runtime: OwnRuntime, wakers: Arc<Wakers>) -> io::Result<()> {
    let shared = Arc::new(Shared { runtime, wakers, trips: AtomicU64::new(0) });
    let watched = shared.clone();
    let watchdog =
        thread::Builder::new().name("business-lock-dog".into()).spawn(move || watched.watch())?;
    shared.spawn_worker(watchdog.thread().clone(), None).inspect_err(|_| {
        shared.wakers.close();
        watchdog.thread().unpark();
    })
}

impl Shared {
    /// A worker that is to relieve another does so only if that one is still on trip `stuck`.
    fn spawn_worker(self: &Arc<Self>, watchdog: Thread, stuck: Option<u64>) -> io::Result<()> {
        let shared = self.clone();
        let work = move || {
            match stuck {
                Some(trip) if !shared.end_trip(trip) => return,
                Some(_) => shared.block_on(async { tokio::time::sleep(CATCH_UP).await }),
                None => {}
            }
            shared.work(&watchdog);
        };
        thread::Builder::new().name("business-lock".into()).spawn(work).map(drop)
    }

    fn work(&self, watchdog: &Thread) {
        loop {
            self.block_on(self.wakers.posted());
            let (closed, trip) = (self.wakers.is_closed(), self.trips.fetch_add(1, SeqCst) + 1);
            watchdog.unpark();
            self.wakers.run();
            if !self.end_trip(trip) || closed {
                return;
            }
        }
    }

    fn block_on(&self, future: impl Future<Output = ()>) {
        self.runtime.get().block_on(future);
    }

    fn end_trip(&self, trip: u64) -> bool {
        self.trips.compare_exchange(trip, trip + 1, SeqCst, SeqCst).is_ok()
    }

    fn watch(self: Arc<Self>) {
        while !self.wakers.is_closed() {
            let trip = self.trips.load(SeqCst);
            thread::sleep(CHECK_STEP);
            match (self.trips.load(SeqCst) == trip, trip % 2) {
                (false, _) => {}
                (true, 0) => thread::park(),
                // If no thread can be had now, it is tried again at the next step.
                (true, _) => drop(self.spawn_worker(thread::current(), Some(trip))),
            }
        }
    }
}
