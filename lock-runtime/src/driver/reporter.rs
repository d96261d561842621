//! Logs and measures for the service's thread, which a subscriber or a recorder could block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::telemetry;

/// How often the counts of warnings that were held back are logged.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

/// While the user's code is blocked, events beyond this many are lost. They take about 20 MB.
const BACKLOG: usize = 200_000;

type LogCall = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first event, and ends when this drops.
#[derive(Default)]
pub(super) struct Reporter(OnceLock<mpsc::Sender<LogCall>>);

impl Reporter {
    /// Ready when what has been posted so far is done. `None` if nothing ever was.
    pub fn flush(&self) -> Option<oneshot::Receiver<()>> {
        let (done, flushed) = self.0.get().map(|_| oneshot::channel())?;
        self.post(|| Box::new(|| drop(done)));
        Some(flushed)
    }

    /// Logs the counts of floods that have ended, for as long as it is polled.
    pub async fn count_floods(&self) {
        loop {
            tokio::time::sleep(COUNT_INTERVAL).await;
            if let Some(log) = telemetry::counts_to_log() {
                self.post(|| Box::new(log));
            }
        }
    }

    /// The event is made only if there is room, since dropping one could close a span, and that is
    /// the user's code too.
    pub fn post(&self, event: impl FnOnce() -> LogCall) {
        let start = || {
            let (sender, mut events) = mpsc::channel::<LogCall>(BACKLOG);
            let run = move || {
                while let Some(event) = events.blocking_recv() {
                    drop(catch_unwind(AssertUnwindSafe(event)));
                }
            };
            // Locks matter more than their log, so they go on if no thread can be had.
            drop(std::thread::Builder::new().name("business-lock-log".into()).spawn(run));
            sender
        };
        if let Ok(room) = self.0.get_or_init(start).try_reserve() {
            room.send(event());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn events_beyond_the_backlog_are_freed() {
        let (reporter, payload) = (Reporter::default(), Arc::new(()));
        let (_unblock, blocked) = std::sync::mpsc::channel::<()>();
        reporter.post(|| Box::new(move || _ = blocked.recv()));
        for payload in std::iter::repeat_n(payload.clone(), BACKLOG + 100) {
            reporter.post(|| Box::new(|| drop(payload)));
        }
        assert!(Arc::strong_count(&payload) <= BACKLOG + 1);
    }
}
