//! Gives the core a clock, a store and a thread.
//!
//! Callers run the core themselves, under one mutex, so handing a lock to the next local waiter
//! involves no other thread. The service's own thread does the I/O and the timers, so renewal
//! goes on while the application's runtime is blocked, and `Drop` needs no runtime at all.

mod batching;
mod pacer;
mod releasing;
mod thread;

use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

pub(crate) use releasing::Releasing;
pub(crate) use thread::Handle;

use crate::core::{Core, Effects, Settings};
use crate::model::Time;
use crate::store::{Inbox, Job, Message, ReplyTo, Store};
use crate::telemetry;

pub(crate) struct Driver {
    state: Mutex<State>,
    store: Arc<dyn Store>,
    /// Wakes the service's thread.
    bell: Notify,
    origin: Instant,
    io_timeout: Duration,
}

struct State {
    core: Core,
    /// Answers on the calling thread: a paused tokio clock jumps while a task awaits another one.
    at_once: Option<Arc<dyn Store>>,
    /// The clock's reading at `origin`. It starts at the date, on which in-memory tokens rest.
    epoch: Time,
    /// When the thread will next look at the core without being rung.
    alarm: Time,
    /// No service or guard is left, so the thread ends once its releases are done.
    abandoned: bool,
}

impl Driver {
    fn new(settings: Settings, store: Arc<dyn Store>, io_timeout: Duration) -> Self {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let epoch = Time::ZERO + date.max(Duration::from_secs(1));
        let at_once = store.abilities().answers_at_once.then(|| store.clone());
        let state = State {
            core: Core::new(settings),
            at_once,
            epoch,
            alarm: Time::ZERO,
            abandoned: false,
        };
        Self {
            store,
            state: Mutex::new(state),
            bell: Notify::new(),
            origin: Instant::now(),
            io_timeout,
        }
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
        let mut served = false;
        while let Some(store) = &self.at_once
            && let Some((lane, request)) = self.core.next_request(now)
        {
            self.receive(
                store.submit(vec![Job { request, reply_to: ReplyTo::Lane(lane) }], now),
                now,
            );
            served = true;
        }
        served
    }

    fn receive(&mut self, messages: Vec<Message>, now: Time) {
        for message in messages {
            match message {
                Message::Reply(Job { request, reply_to: ReplyTo::Lane(lane) }, result) => {
                    self.core.on_reply(lane, &request, result, now);
                }
                Message::Reply(Job { reply_to: ReplyTo::Caller(caller), .. }, result) => {
                    drop(caller.send(result));
                }
                Message::Push(push) => self.core.on_push(push, now),
            }
        }
    }
}

impl Inbox for Driver {
    fn deliver(&self, messages: Vec<Message>) {
        self.with_state(|state, now| state.receive(messages, now));
        // The thread sends what has gathered meanwhile, and paces itself by when replies come.
        self.bell.notify_one();
    }

    fn log(&self, event: Box<dyn FnOnce() + Send>) {
        drop(catch_unwind(std::panic::AssertUnwindSafe(event)));
    }

    fn on_panic(&self) {
        self.lock().abandoned = true;
    }
}

#[cfg(feature = "test-util")]
impl Driver {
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
