//! Waiting for releases, also when the caller cannot.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::engine::Driver;
use crate::core::{Core, ReceiptId, ReleaseOutcome};

/// How many unfinished releases a thread keeps. They go out in order, so once the latest are
/// confirmed, the earlier ones have been sent too, and any small number would do.
const REMEMBERED: usize = 64;

thread_local! {
    static UNAWAITED: RefCell<Unawaited> = RefCell::default();
}

/// Ready when the store has confirmed some releases, or has had its time to.
pub(crate) struct Releasing {
    driver: Arc<Driver>,
    receipts: SmallVec<[ReceiptId; 2]>,
    outcome: ReleaseOutcome,
}

impl Releasing {
    pub fn new(driver: &Arc<Driver>, receipts: SmallVec<[ReceiptId; 2]>) -> Self {
        Self { driver: driver.clone(), receipts, outcome: ReleaseOutcome::Done }
    }
}

/// Discards the receipts that are ready, and keeps the worst of their outcomes.
fn check(
    core: &mut Core,
    receipts: &mut SmallVec<[ReceiptId; 2]>,
    outcome: &mut ReleaseOutcome,
    waker: &Waker,
) -> Poll<ReleaseOutcome> {
    while let Some(&receipt) = receipts.last() {
        *outcome = ready!(core.poll_receipt(receipt, waker)).max(*outcome);
        core.discard(receipt);
        receipts.pop();
    }
    Poll::Ready(*outcome)
}

impl Future for Releasing {
    type Output = ReleaseOutcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ReleaseOutcome> {
        let Self { driver, receipts, outcome } = &mut *self;
        if receipts.is_empty() {
            return Poll::Ready(*outcome);
        }
        let polled = driver.poll(|core, _| check(core, receipts, outcome, cx.waker()));
        // Nothing more will come of a broken service's releases, and its keys expire.
        polled.map(|outcome| outcome.unwrap_or(ReleaseOutcome::Unconfirmed))
    }
}

impl Drop for Releasing {
    fn drop(&mut self) {
        let Self { driver, receipts, outcome } = self;
        if receipts.is_empty()
            || driver.with(|core, _| check(core, receipts, outcome, Waker::noop())).is_err()
        {
            return;
        }
        for receipt in receipts.drain(..) {
            let release = Unfinished { driver: Arc::downgrade(driver), receipt };
            // A panic may be about to end the process, and so may a thread whose locals are gone.
            if std::thread::panicking() || UNAWAITED.try_with(|_| ()).is_err() {
                release.wait();
            } else {
                drop(UNAWAITED.with_borrow_mut(|unawaited| unawaited.remember(release)));
            }
        }
    }
}

/// The releases that a thread began and did not wait for. It waits for them as it ends, so a
/// guard that drops at the end of `main` still reaches the store.
#[derive(Default)]
struct Unawaited(VecDeque<Unfinished>);

impl Unawaited {
    /// Returns the one that it forgets to make room.
    fn remember(&mut self, release: Unfinished) -> Option<Unfinished> {
        self.0.push_front(release);
        self.0.remove(REMEMBERED)
    }
}

impl Drop for Unawaited {
    fn drop(&mut self) {
        // On Windows the service's thread is dead by now, so only the first wait may run out.
        self.0.iter().all(Unfinished::wait);
    }
}

struct Unfinished {
    driver: Weak<Driver>,
    receipt: ReceiptId,
}

impl Unfinished {
    /// False if it took too long. It polls, because a thread that is ending cannot safely park.
    fn wait(&self) -> bool {
        let Some(driver) = self.driver.upgrade() else { return true };
        let began = Instant::now();
        let pending =
            |core: &mut Core, _| core.poll_receipt(self.receipt, Waker::noop()).is_pending();
        while driver.with(pending).unwrap_or(false) {
            if began.elapsed() > driver.io_timeout {
                return false;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        true
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.upgrade() {
            let _ = driver.with(|core, _| core.discard(self.receipt));
        }
    }
}
