//! What the driver's mutex guards.

use std::sync::Arc;

use crate::core::{Core, Loss};
use crate::model::{LockError, Time};
use crate::store::{Job, Message, ReplyTo, Store};

pub(super) struct DriverState {
    pub core: Core,
    /// The memory store, which is asked on the caller's own thread. If a test with a paused tokio
    /// clock waited for another thread, its clock would jump ahead.
    pub at_once: Option<Arc<dyn Store>>,
    /// The date at the service's start. `now` counts on from it, so in-memory tokens rise across restarts.
    pub epoch: Time,
    /// When the service's thread will wake by itself. Anything due sooner must ring its bell.
    pub alarm: Time,
    /// Something of the service's own has panicked, so the core cannot be trusted.
    pub failed: bool,
}

/// Why a service can do nothing more.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Broken {
    Forked,
    Failed,
}

impl DriverState {
    /// When the thread next has something to do.
    pub fn needed_at(&self) -> Time {
        if self.core.can_send() { Time::ZERO } else { self.core.next_tick() }
    }

    /// Whether anything has been set in motion that the thread's alarm does not cover.
    pub fn has_follow_up(&self) -> bool {
        let core = &self.core;
        self.failed || core.can_send() || !core.effects.is_empty() || core.next_tick() < self.alarm
    }

    pub fn next_job(&mut self, now: Time) -> Option<Job> {
        let (lane, request) = self.core.next_request(now)?;
        Some(Job { request, reply_to: ReplyTo::Lane(lane) })
    }

    /// Whether there was anything to serve.
    pub fn serve_at_once(&mut self, now: Time) -> bool {
        self.core.review(now);
        let Some(store) = self.at_once.as_ref().filter(|_| self.core.can_send()).cloned() else {
            return false;
        };
        let mut has_served = false;
        while let Some(job) = self.next_job(now) {
            has_served = true;
            self.receive(store.submit(vec![job], now), now);
        }
        has_served
    }

    pub fn receive(&mut self, messages: Vec<Message>, now: Time) {
        for message in messages {
            match message {
                Message::Reply(Job { request, reply_to: ReplyTo::Lane(lane) }, result) => {
                    self.core.on_reply(lane, &request, result, now);
                }
                Message::Reply(Job { reply_to: ReplyTo::Caller(caller), .. }, result) => {
                    drop(caller.send(result));
                }
                Message::Push(push) => self.core.on_push(push, now),
                Message::Forgot { .. } => self.core.on_forgot(now),
            }
        }
    }
}

impl Broken {
    pub fn loss(self) -> Loss {
        match self {
            Self::Forked => Loss::Forked,
            Self::Failed => Loss::ServiceFailed,
        }
    }
}

impl From<Broken> for LockError {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Forked => Self::config(
                "this service was built before the process forked, and its thread stayed in the \
                 parent; build another in the child",
            ),
            Broken::Failed => {
                Self::unavailable("the lock service has failed: its own code panicked")
            }
        }
    }
}
