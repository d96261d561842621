//! Runs the core under its mutex, for callers and for the service's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use super::reporter::Reporter;
use super::state::{Broken, DriverState};
use crate::core::{Core, Effects, Notice, Settings, WINDOW};
use crate::model::{Identity, Time};
use crate::store::{Inbox, Message, Store};
use crate::telemetry;

pub(crate) struct Driver {
    /// This mutex is fair to a thread that has waited, so callers cannot starve renewal.
    state: Mutex<DriverState>,
    pub(super) store: Arc<dyn Store>,
    pub(super) io_timeout: Duration,
    /// Whether `shutdown` has begun.
    pub stopping: watch::Sender<bool>,
    pub(super) reporter: Reporter,
    /// Wakes the service's thread.
    pub(super) bell: Notify,
    /// This clock counts the time for which the machine was suspended, as Redis's does.
    started: boot_time::Instant,
    process: forkguard::Guard,
    /// No service or guard is left, so the thread ends once its releases are done.
    pub(super) abandoned: AtomicBool,
}

/// Whose thread this is, which decides where the user's code may run.
#[derive(Clone, Copy)]
pub(super) enum Thread {
    Callers,
    Services,
}

/// The builder's options that the driver and the core go by.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub io_timeout: Duration,
    pub lead_grace: Duration,
    pub cancel_delay: Duration,
}

impl Driver {
    pub(super) fn new(identity: Identity, store: Arc<dyn Store>, timing: Timing) -> Self {
        let Timing { io_timeout, lead_grace, cancel_delay } = timing;
        let abilities = store.abilities();
        let settings = Settings {
            window: WINDOW,
            cancel_delay,
            lead_grace,
            identity,
            // Timers fire a little late, and a call must still end within `io_timeout`.
            answer_timeout: io_timeout - io_timeout / 20,
            confirm_offers: !abilities.offers_are_grants,
            saves_round_trips: !abilities.answers_at_once,
        };
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let state = DriverState {
            core: Core::new(settings, store.clone()),
            at_once: abilities.answers_at_once.then(|| store.clone()),
            epoch: Time::ZERO + date.max(Duration::from_secs(1)),
            alarm: Time::ZERO,
            failed: false,
        };
        Self {
            state: Mutex::new(state),
            store,
            io_timeout,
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

    /// Polls for something that may need the store's answer. In memory, that comes at once.
    pub fn poll<R>(
        &self,
        mut poll: impl FnMut(&mut Core, Time) -> Poll<R>,
    ) -> Poll<Result<R, Broken>> {
        let polled = self.with_state(Thread::Callers, |state, now| {
            loop {
                let polled = poll(&mut state.core, now);
                if polled.is_ready() || !state.serve_at_once(now) {
                    return polled;
                }
            }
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
        act: impl FnOnce(&mut DriverState, Time) -> R,
    ) -> Result<R, Broken> {
        let (mut state, now) = self.enter()?;
        let event = || {
            let result = act(&mut state, now);
            state.core.review(now);
            result
        };
        let result = catch_unwind(AssertUnwindSafe(event)).ok();
        state.failed |= result.is_none();
        if state.has_follow_up() {
            self.follow_up(state, now, thread)?;
        }
        result.ok_or(Broken::Failed)
    }

    #[inline]
    fn enter(&self) -> Result<(MutexGuard<'_, DriverState>, Time), Broken> {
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
        Ok((state, now))
    }

    /// Unlocks the core, and sees to whatever has been set in motion.
    fn follow_up(
        &self,
        mut state: MutexGuard<'_, DriverState>,
        now: Time,
        thread: Thread,
    ) -> Result<(), Broken> {
        let mut job = None;
        if !state.failed && state.core.can_send() {
            let sent = catch_unwind(AssertUnwindSafe(|| {
                state.serve_at_once(now);
                // Someone waits for this, and waking the service's thread takes time.
                if matches!(thread, Thread::Callers) && state.core.has_lone_request() {
                    job = state.next_job(now);
                }
            }));
            state.failed = sent.is_err();
        }
        let failed = state.failed;
        if failed {
            let wakers: Vec<_> = state.core.take_wakers().collect();
            state.core.effects.wakers.extend(wakers);
        }

        let needed_at = state.needed_at();
        let ring = needed_at < state.alarm || failed;
        state.alarm = state.alarm.min(needed_at);
        let effects = &mut state.core.effects;
        let effects = (!effects.is_empty()).then(|| std::mem::take(effects));
        drop(state);

        if ring {
            self.bell.notify_one();
        }
        if let Some(job) = job {
            // If the store panics on a caller's thread, the service fails as it would on its own.
            let submit = || self.deliver(self.store.submit(vec![job], now));
            catch_unwind(AssertUnwindSafe(submit)).unwrap_or_else(|_| self.on_panic());
        }
        if let Some(effects) = effects {
            self.carry_out(effects, thread);
        }
        if failed { Err(Broken::Failed) } else { Ok(()) }
    }

    fn carry_out(&self, Effects { wakers, retired, occurrences }: Effects, thread: Thread) {
        // A caller that is woken may close its span, so the notices take hold of theirs first.
        let mut notices = Vec::new();
        for occurrence in occurrences {
            match thread {
                Thread::Callers => notices.push(Notice::from(occurrence)),
                Thread::Services => self.reporter.post(|| {
                    let notice = Notice::from(occurrence);
                    Box::new(|| telemetry::notice(notice))
                }),
            }
        }
        // Another call's waker must not panic in this one.
        wakers.into_iter().for_each(|waker| drop(catch_unwind(|| waker.wake())));
        retired.into_iter().for_each(|waker| drop(catch_unwind(|| drop(waker))));
        notices.into_iter().for_each(telemetry::notice);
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
            if let Message::Forgot { server, grace_left } = message {
                let (server, grace_left) = (server.clone(), *grace_left);
                self.log(Box::new(move || telemetry::note_grace(&server, grace_left)));
            }
        }
        if !messages.is_empty() {
            let _ = self.with_state(Thread::Services, |state, now| state.receive(messages, now));
        }
    }

    fn log(&self, event: Box<dyn FnOnce() + Send>) {
        self.reporter.post(|| event);
    }

    fn holds_a_lease(&self) -> bool {
        self.with_state(Thread::Services, |state, _| state.core.holds_a_lease()).unwrap_or(false)
    }

    fn on_panic(&self) {
        let _ = self.with_state(Thread::Services, |state, _| state.failed = true);
    }
}
