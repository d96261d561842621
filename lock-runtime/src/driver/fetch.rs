//! A lone caller's reply, which the store may leave for it to fetch on its own thread.
//!
//! Fetching puts the thread to sleep for a round trip, which must not hold up other tasks. So an
//! async caller first yields, and sleeps only for what is left once they have run.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};

use crate::store::Loan;

thread_local! {
    static BLOCKING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) enum Fetch {
    #[default]
    Nothing,
    Lent(Weak<dyn Loan>),
    Due(Weak<dyn Loan>),
}

impl Fetch {
    /// The loan, if it is time to fetch.
    pub(super) fn take(&mut self) -> Option<Arc<dyn Loan>> {
        let Self::Due(loan) = self else { return None };
        let loan = loan.upgrade();
        *self = Self::Nothing;
        loan
    }

    /// Has a caller that is pending polled again, if there is something to fetch.
    pub(super) fn come_back(&mut self, waker: &Waker) {
        let Self::Lent(loan) = self else { return };
        *self = Self::Due(loan.clone());
        if BLOCKING.get() {
            waker.wake_by_ref();
        } else {
            let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
        }
    }
}

/// Waits on this thread. If that is one of tokio's, a yield would never end.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            BLOCKING.set(self.0);
        }
    }

    let _restore = Restore(BLOCKING.replace(true));
    pollster::block_on(future)
}
