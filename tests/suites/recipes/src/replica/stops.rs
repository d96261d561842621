//! Names a call's awaits, and holds it at one of them.
//!
//! An outside call has two stops: `before charge`, when the request is on its way, and
//! `after charge`, when the answer is. Any other time that the call yields, it waits for the lock
//! service or a timer. `wait 2 after charge` is the second such time since the charge.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Mutex;
use std::task::ready;

use tokio::sync::Notify;

struct Watch {
    /// `None` once it has been reached.
    stop: Option<String>,
    seen: BTreeSet<String>,
    last_effect: &'static str,
    waits: u32,
    is_outside: bool,
}

static WATCH: Mutex<Option<Watch>> = Mutex::new(None);
static GO: Notify = Notify::const_new();

fn with<T>(change: impl FnOnce(&mut Watch) -> T) -> Option<T> {
    WATCH.lock().unwrap().as_mut().map(change)
}

pub fn watch(stop: &str) {
    let (stop, seen) = (Some(stop.into()), BTreeSet::new());
    *WATCH.lock().unwrap() =
        Some(Watch { stop, seen, last_effect: "the start", waits: 0, is_outside: false });
}

pub fn go() {
    GO.notify_one();
}

/// Reports a stop, and says whether to wait there.
fn reach(stop: String) -> bool {
    let reach = |watch: &mut Watch| {
        let is_due = watch.stop.take_if(|wanted| *wanted == stop).is_some();
        if is_due {
            println!("stopped");
        } else if watch.seen.insert(stop.clone()) {
            println!("at {stop}");
        } else if stop == "before relay" || stop == "before last batch" {
            println!("looped");
        }
        is_due
    };
    with(reach).unwrap_or(false)
}

pub async fn pass(stop: String) {
    if reach(stop) {
        GO.notified().await;
    }
}

/// Lives while the call waits for the outside.
pub struct Outside;

impl Outside {
    pub fn begin(effect: &'static str) -> Self {
        with(|watch| (watch.last_effect, watch.waits, watch.is_outside) = (effect, 0, true));
        Self
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        with(|watch| watch.is_outside = false);
    }
}

fn next_wait() -> Option<String> {
    let name = |watch: &mut Watch| {
        watch.waits += u32::from(!watch.is_outside);
        (!watch.is_outside).then(|| format!("wait {} after {}", watch.waits, watch.last_effect))
    };
    with(name).flatten()
}

/// Runs `call`, and does not poll it while it is stopped in a wait.
pub async fn watched<T>(call: impl Future<Output = T>) -> T {
    let (mut call, mut go, mut is_stopped) = (pin!(call), pin!(GO.notified()), false);
    std::future::poll_fn(|cx| {
        if is_stopped {
            ready!(go.as_mut().poll(cx));
        }
        let polled = call.as_mut().poll(cx);
        is_stopped = polled.is_pending() && next_wait().is_some_and(reach);
        if is_stopped {
            cx.waker().wake_by_ref();
        }
        polled
    })
    .await
}

/// tokio as the recipes see it, so that a task's awaits are stops too.
pub mod watched_tokio {
    pub use tokio::{select, task, time};

    pub fn spawn<F: Future<Output: Send> + Send + 'static>(
        future: F,
    ) -> task::JoinHandle<F::Output> {
        tokio::spawn(super::watched(future))
    }
}
