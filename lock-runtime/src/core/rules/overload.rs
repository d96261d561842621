//! Whether a new call could be answered in time.

use std::time::Duration;

use crate::core::Core;
use crate::model::Time;
use crate::store::{Contact, Fault, FaultKind, ServerId};

/// A service is flooded while it has this many calls to answer, or has refused one this lately.
const MANY_CALLS: usize = 1024;
const FLOOD_ENDS: Duration = Duration::from_millis(100);

/// About what a call takes of one core that the caller, the service and the store share.
const CALL_COST: Duration = Duration::from_micros(10);

impl Core {
    /// Whether a newcomer's request could not be sent, and its caller be woken, by `give_up`.
    pub(super) fn is_overloaded(
        &self,
        server: ServerId,
        give_up: Time,
        fail_open: bool,
        now: Time,
    ) -> bool {
        let answer_timeout = self.settings.answer_timeout;
        let lag = self.open_offers.lag(now).max(self.time_for_queued_tasks(now));
        let delay = self.outbox.wait(server, now) + lag;
        delay + answer_timeout / 3 > answer_timeout.max(give_up - now)
            // A backlog is also how an outage begins.
            && !(fail_open && self.servers.contact(server) != Contact::Answering)
    }

    pub(super) fn refuse_newcomer(&mut self, server: ServerId, now: Time) -> Fault {
        self.outbox.on_refusal(server, now);
        self.flooded_until = now + FLOOD_ENDS;
        overloaded()
    }

    /// A woken caller waits behind the runtime's queued tasks. In a flood those are calls too, so
    /// their number shows the lag before any caller has come late.
    fn time_for_queued_tasks(&self, now: Time) -> Duration {
        let calls = self.claims_not_started() + self.queries.len();
        let is_flooded = calls >= MANY_CALLS || now < self.flooded_until;
        let tasks = if is_flooded { (self.settings.queued_tasks)() } else { 0 };
        CALL_COST * u32::try_from(tasks).unwrap_or(u32::MAX)
    }
}

pub(super) fn overloaded() -> Fault {
    Fault::new(FaultKind::Transient, "overloaded: calls are coming faster than they can be served")
}
