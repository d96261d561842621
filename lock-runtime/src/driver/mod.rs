//! Gives the core a clock, a store and a thread.
//!
//! Callers run the core themselves, under one mutex, so handing a lock to the next local waiter
//! involves no other thread. The service's own thread does the I/O and the timers, so renewal
//! goes on while the application's runtime is blocked, and `Drop` needs no runtime at all.

mod batching;
mod memory;
mod pacer;
mod releasing;
mod thread;

use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use memory::Memory;
pub(crate) use releasing::Releasing;
pub(crate) use thread::Handle;

use crate::core::{Core, Effects, Settings};
use crate::model::Time;
use crate::store::redis::{Inbox, Job, ReplyTo};
use crate::store::{Fault, Push, Reply};
use crate::telemetry;

pub(crate) struct Driver {
    state: Mutex<State>,
    /// Wakes the service's thread.
    bell: Notify,
    origin: Instant,
    io_timeout: Duration,
}

struct State {
    core: Core,
    /// Answers on the calling thread: a paused tokio clock jumps while a task awaits another one.
    memory: Option<Memory>,
    /// The clock's reading at `origin`. It starts at the date, on which in-memory tokens rest.
    epoch: Time,
    /// When the thread will next look at the core without being rung.
    alarm: Time,
    /// No service or guard is left, so the thread ends once its releases are done.
    abandoned: bool,
}

impl Driver {
    fn new(settings: Settings, memory: Option<Memory>, io_timeout: Duration) -> Arc<Self> {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let epoch = Time::ZERO + date.max(Duration::from_secs(1));
        let state =
            State { core: Core::new(settings), memory, epoch, alarm: Time::ZERO, abandoned: false };
        Arc::new(Self {
            state: Mutex::new(state),
            bell: Notify::new(),
            origin: Instant::now(),
            io_timeout,
        })
    }

    /// Runs `act` on the core, then sees to whatever that set in motion.
    pub fn with<R>(&self, act: impl FnOnce(&mut Core, Time) -> R) -> R {
        self.with_state(|state, now| act(&mut state.core, now))
    }

    /// As [`with`](Self::with), but in memory a pending `poll` sees its answer at once.
    pub fn poll<R>(
        &self,
        mut poll: impl FnMut(&mut Core, Time) -> std::task::Poll<R>,
    ) -> std::task::Poll<R> {
        self.with_state(|state, now| {
            let mut result = poll(&mut state.core, now);
            while result.is_pending() && state.serve_from_memory(now) {
                result = poll(&mut state.core, now);
            }
            result
        })
    }

    fn with_state<R>(&self, act: impl FnOnce(&mut State, Time) -> R) -> R {
        let mut state = self.lock();
        // Read under the mutex, so that the core never sees time go back.
        let now = state.epoch + self.origin.elapsed();
        state.core.reports_waiting = telemetry::wants_debug();
        let result = act(&mut state, now);
        state.serve_from_memory(now);

        let needed_at = state.needed_at(now);
        let ring = needed_at < state.alarm;
        state.alarm = state.alarm.min(needed_at);
        let effects = &mut state.core.effects;
        let effects = (!effects.is_empty()).then(|| std::mem::take(effects));
        drop(state);

        if ring {
            self.bell.notify_one();
        }
        if let Some(Effects { wakers, notices, .. }) = effects {
            // A waker or a subscriber that panics must not end the thread that renews every lease.
            wakers.into_iter().for_each(|waker| drop(catch_unwind(|| waker.wake())));
            notices.iter().for_each(|notice| drop(catch_unwind(|| telemetry::notice(notice))));
        }
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// When the thread next has something to do.
    fn needed_at(&self, now: Time) -> Time {
        batching::send_by(self.core.traffic(), now).min(self.core.next_tick())
    }

    /// Whether there was anything to serve.
    fn serve_from_memory(&mut self, now: Time) -> bool {
        self.memory.as_mut().is_some_and(|memory| memory.serve(&mut self.core, now))
    }
}

impl Inbox for Driver {
    fn deliver(&self, results: Vec<(Job, Result<Reply, Fault>)>) {
        let mut direct = Vec::new();
        self.with(|core, now| {
            for (job, result) in results {
                match job.reply_to {
                    ReplyTo::Lane(lane) => core.on_reply(lane, &job.request, result, now),
                    ReplyTo::Caller(caller) => direct.push((caller, result)),
                }
            }
        });
        // The thread sends what has gathered meanwhile, and paces itself by when replies come.
        self.bell.notify_one();
        direct.into_iter().for_each(|(caller, result)| drop(caller.send(result)));
    }

    fn push(&self, push: Push) {
        self.with(|core, now| core.on_push(push, now));
    }
}

#[cfg(feature = "test-util")]
impl Driver {
    pub fn set_unavailable(&self, unavailable: bool) {
        self.lock().memory.iter_mut().for_each(|memory| memory.unavailable = unavailable);
    }

    /// Moves the clock on, stopping at each timer so that leases are renewed on the way.
    pub fn advance(&self, span: Duration) {
        self.with_state(|state, mut now| {
            let (start, end) = (now, now + span);
            while state.core.next_tick() <= end {
                now = now.max(state.core.next_tick());
                state.core.tick(now);
                state.serve_from_memory(now);
            }
            state.epoch = state.epoch + (end - start);
            // The thread's sleep was measured on the old clock.
            self.bell.notify_one();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LockError, LockService, LockType, MutexElement};

    /// `epoch` is the only reading of the wall clock that a service takes.
    #[test]
    fn wall_clocks_an_hour_apart_have_no_effect() {
        let (server, hour) = (lock_harness::Server::start(), Duration::from_secs(3600));
        let [fast, slow] = [(); 2].map(|()| LockService::builder(server.url()).build().unwrap());
        fast.0.driver().with_state(|state, _| state.epoch = state.epoch + hour);
        let mutex = MutexElement::new(LockType::new("T"), "a");

        let mut last = 0;
        for (holder, rival) in [(&fast, &slow), (&slow, &fast), (&fast, &slow)] {
            let guard = holder.lock_blocking(&mutex, hour).unwrap();
            let refusal = rival.lock_blocking(&mutex, Duration::from_millis(50));
            assert!(matches!(refusal, Err(LockError::Busy { .. })));
            assert!(guard.is_held() && guard.fence() > last);
            last = guard.fence();
        }
    }
}
