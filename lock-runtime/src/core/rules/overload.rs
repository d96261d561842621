//! Whether a new call could be answered in time.

use std::time::Duration;

use crate::core::Core;
use crate::model::Time;
use crate::store::{Contact, Fault, FaultKind, LaneId};

/// What a granted call costs a process that is flooded, in the benchmark's `burst`.
const CALL_COST: Duration = Duration::from_micros(30);

impl Core {
    /// Whether a newcomer's request would leave the outbox, or its caller be woken, too late for `give_up`.
    pub(super) fn is_overloaded(
        &self,
        lane: LaneId,
        give_up: Time,
        fail_open: bool,
        now: Time,
    ) -> bool {
        let (server, answer_timeout) = (self.server_of(lane), self.settings.answer_timeout);
        // A flood can fill the callers' runtime while the store keeps up.
        let callers_need = CALL_COST * u32::try_from(self.open_offers.len()).unwrap_or(u32::MAX);
        // A full window is answered in a third of `answer_timeout`.
        self.outbox.wait(server, now).max(callers_need) + answer_timeout / 3 > answer_timeout.max(give_up - now)
            // A backlog is also how an outage begins.
            && !(fail_open && self.servers.contact(server) != Contact::Answering)
    }
}

pub(super) fn overloaded() -> Fault {
    Fault::new(FaultKind::Transient, "overloaded: calls are coming faster than they can be served")
}
