//! Decides when the service's thread should stay awake instead of sleeping.
//!
//! A caller that takes one lock after another waits for each wake-up of this thread in turn, and
//! next to a nearby Redis those cost more than the round trips. Anything busier batches its
//! requests, and anything slower would not notice, so neither is worth the CPU time.

use std::time::{Duration, Instant};

/// The longest that the thread stays awake for one event.
const LIMIT: Duration = Duration::from_micros(400);

#[derive(Clone, Copy)]
pub(super) enum Awaiting {
    Reply,
    Caller,
}

#[derive(Default)]
pub(super) struct Pacer {
    /// For each kind of event, how many in a row have come within the limit.
    streaks: [u8; 2],
}

impl Pacer {
    /// Awaits `event`, and polls for it at first if it has been coming promptly.
    pub async fn wait(&mut self, awaiting: Option<Awaiting>, event: impl Future<Output = ()>) {
        let Some(awaiting) = awaiting else { return event.await };
        let (streak, began) = (&mut self.streaks[awaiting as usize], Instant::now());
        let stay_awake = async {
            while *streak >= 3 && began.elapsed() < LIMIT {
                // The first gives the core to any other thread, and the second polls the sockets.
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = event => {}
            () = stay_awake => {}
        }
        *streak = if began.elapsed() < LIMIT { streak.saturating_add(1) } else { 0 };
    }
}
