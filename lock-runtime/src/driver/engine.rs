//! Runs the core under its mutex, for callers and for the service's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::fills::Fills;
use super::reporter::Reporter;
use super::state::{Broken, State};
use super::wakers::Wakers;
use crate::core::{Core, Effects, Settings};
use crate::model::{Identity, Time};
use crate::store::{Inbox, Message, News, Push, Store};
use crate::telemetry;

/// The most timers, and the most requests, that the thread handles before callers get the mutex.
const TURN: usize = 256;

/// A sleep does not count a suspension, so a holder hears of a loss at most this long after one.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How often the thread of an abandoned service looks whether its last releases are done.
const LINGER_STEP: Duration = Duration::from_millis(50);

pub(crate) struct Driver {
    /// This mutex is fair to a thread that has waited, so callers cannot starve renewal.
    state: Mutex<State>,
    pub(super) store: Arc<dyn Store>,
    pub(super) wakers: Arc<Wakers>,
    pub(super) io_timeout: Duration,
    pub fills: Fills,
    /// Whether `shutdown` has begun.
    pub stopping: watch::Sender<bool>,
    pub(super) reporter: Reporter,
    /// Wakes the service's thread.
    bell: Notify,
    /// This clock counts the time for which the machine was suspended, as Redis's does.
    started: boot_time::Instant,
    process: forkguard::Guard,
    /// No service or guard is left, so the thread ends once its releases are done.
    abandoned: AtomicBool,
}

/// Whose thread this is, which decides where the user's code may run.
#[derive(Clone, Copy)]
pub(super) enum Thread {
    Callers,
    Services,
}

impl Driver {
    pub(super) fn new(identity: Identity, store: Arc<dyn Store>, io_timeout: Duration) -> Self {
        let abilities = store.abilities();
        let settings = Settings {
            identity,
            // Timers fire a little late, and a call must still end within `io_timeout`.
            grace: io_timeout - io_timeout / 20,
            confirm_offers: !abilities.offers_are_grants,
            passes_on: !abilities.answers_at_once,
        };
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let state = State {
            core: Core::new(settings, store.clone()),
            at_once: abilities.answers_at_once.then(|| store.clone()),
            epoch: Time::ZERO + date.max(Duration::from_secs(1)),
            alarm: Time::ZERO,
            failed: false,
        };
        Self {
            state: Mutex::new(state),
            store,
            wakers: Arc::default(),
            io_timeout,
            fills: Fills::default(),
            stopping: watch::Sender::new(false),
            reporter: Reporter::default(),
            bell: Notify::new(),
            started: boot_time::Instant::now(),
            process: forkguard::Guard::default(),
            abandoned: AtomicBool::new(false),
        }
    }

    /// Runs `act` on the core, then sees to whatever that set in motion.
    pub fn with<R>(&self, act: impl FnOnce(&mut Core, Time) -> R) -> Result<R, Broken> {
        self.with_state(Thread::Callers, |state, now| act(&mut state.core, now))
    }

    /// As [`with`](Self::with), but in memory a pending `poll` sees its answer at once.
    pub fn poll<R>(
        &self,
        mut poll: impl FnMut(&mut Core, Time) -> Poll<R>,
    ) -> Poll<Result<R, Broken>> {
        let polled = self.with_state(Thread::Callers, |state, now| {
            let mut result = poll(&mut state.core, now);
            while result.is_pending() && state.serve_at_once(now) {
                result = poll(&mut state.core, now);
            }
            result
        });
        polled?.map(Ok)
    }

    /// Whether this is a copy in a child process, which has no thread and must leave Redis alone.
    pub fn is_forked(&self) -> bool {
        self.process.clone().detected_fork()
    }

    pub(super) fn with_state<R>(
        &self,
        thread: Thread,
        act: impl FnOnce(&mut State, Time) -> R,
    ) -> Result<R, Broken> {
        // Before the mutex, which a thread that the child lacks may have been holding.
        if self.is_forked() {
            return Err(Broken::Forked);
        }
        let mut state = self.state.lock();
        if state.failed {
            return Err(Broken::Failed);
        }
        // Read under the mutex, so that the core never sees time go back.
        let now = state.epoch + self.started.elapsed();
        state.core.reports_waiting = telemetry::wants_debug();
        let mut job = None;
        let mut result = None;
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            result = Some(act(&mut state, now));
            state.serve_at_once(now);
            // The next holder may be waiting for this, and waking the thread takes time.
            if matches!(thread, Thread::Callers) && state.core.has_lone_release() {
                job = state.next_job(now);
            }
        }))
        .is_err();
        if panicked || state.failed {
            state.failed = true;
            let wakers: Vec<_> = state.core.take_wakers().collect();
            state.core.effects.wakers.extend(wakers);
        }

        let needed_at = state.needed_at(now);
        let ring = needed_at < state.alarm || state.failed;
        state.alarm = state.alarm.min(needed_at);
        let effects = &mut state.core.effects;
        let effects = (!effects.is_empty()).then(|| std::mem::take(effects));
        drop(state);

        if ring {
            self.bell.notify_one();
        }
        if let Some(job) = job {
            let submit = AssertUnwindSafe(|| self.deliver(self.store.submit(vec![job], now)));
            catch_unwind(submit).unwrap_or_else(|_| self.on_panic());
        }
        effects.into_iter().for_each(|effects| self.carry_out(effects, thread));
        result.filter(|_| !panicked).ok_or(Broken::Failed)
    }

    fn carry_out(&self, Effects { wakers, retired, notices }: Effects, thread: Thread) {
        match thread {
            Thread::Callers => {
                // Another call's waker, or a subscriber, must not panic in this one.
                wakers.into_iter().for_each(|waker| drop(catch_unwind(|| waker.wake())));
                retired.into_iter().for_each(|waker| drop(catch_unwind(|| drop(waker))));
                notices.into_iter().for_each(telemetry::notice);
            }
            Thread::Services => {
                self.wakers.post(wakers, retired);
                for notice in notices {
                    self.log(Box::new(|| telemetry::notice(notice)));
                }
            }
        }
    }

    pub(super) fn abandon(&self) {
        if !self.is_forked() {
            self.abandoned.store(true, Ordering::Relaxed);
            self.bell.notify_one();
        }
    }

    /// The main task of the service's thread.
    pub(super) async fn serve(self: Arc<Self>) {
        if AssertUnwindSafe(self.drive()).catch_unwind().await.is_err() {
            self.on_panic();
        }
        // A service that has failed still has wakers to pass on.
        while !self.abandoned.load(Ordering::Relaxed) {
            self.bell.notified().await;
        }
        self.wakers.close();
    }

    async fn drive(&self) -> Result<(), Broken> {
        let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            let abandoned = self.abandoned.load(Ordering::Relaxed);
            let (jobs, now, alarm, idle) = self.with_state(Thread::Services, |state, now| {
                (0..TURN).take_while(|_| state.core.tick(now)).for_each(drop);
                state.serve_at_once(now);
                let jobs: Vec<_> = std::iter::from_fn(|| state.next_job(now)).take(TURN).collect();
                // An alarm that is still to come is kept even if its timer has gone: the next
                // caller will want a similar one, and then need not ring.
                let kept = if state.alarm > now { state.alarm } else { Time::NEVER };
                state.alarm = kept.min(state.needed_at(now));
                (jobs, now, state.alarm, state.core.is_idle())
            })?;
            if abandoned && idle {
                return Ok(());
            }
            if !jobs.is_empty() {
                self.deliver(self.store.submit(jobs, now));
            }
            let pause = (alarm - now).min(if abandoned { LINGER_STEP } else { LONGEST_SLEEP });
            if pause.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            sleep.as_mut().reset(tokio::time::Instant::now() + pause);
            tokio::select! {
                biased;
                () = self.bell.notified() => {}
                () = &mut sleep, if abandoned || alarm != Time::NEVER => {}
            }
        }
    }

    /// Moves the clock on, stopping at each timer so that leases are renewed on the way.
    #[cfg(feature = "test-util")]
    pub fn advance(&self, span: Duration) {
        let _ = self.with_state(Thread::Callers, |state, mut now| {
            let (start, end) = (now, now + span);
            while state.core.next_tick() <= end {
                now = now.max(state.core.next_tick());
                state.core.tick(now);
                state.serve_at_once(now);
            }
            state.epoch = state.epoch + (end - start);
            // The thread's sleep was measured on the old clock.
            self.bell.notify_one();
        });
    }
}

impl Inbox for Driver {
    fn deliver(&self, messages: Vec<Message>) {
        for message in &messages {
            if let Message::Push(Push { key, news: News::Remembered, .. }) = message {
                self.fills.on_told(key);
            }
        }
        if !messages.is_empty() {
            let _ = self.with_state(Thread::Services, |state, now| state.receive(messages, now));
        }
    }

    fn log(&self, event: Box<dyn FnOnce() + Send>) {
        self.reporter.post(event);
    }

    fn on_panic(&self) {
        let _ = self.with_state(Thread::Services, |state, _| state.failed = true);
    }
}
