//! Whether a new call could be answered in time.

use crate::core::Core;
use crate::model::Time;
use crate::store::{Contact, Fault, FaultKind, LaneId};

impl Core {
    /// Whether a newcomer's request would leave the outbox too late to be answered by `give_up`.
    pub(super) fn is_overloaded(
        &self,
        lane: LaneId,
        give_up: Time,
        fail_open: bool,
        now: Time,
    ) -> bool {
        let (server, answer_timeout) = (self.server_of(lane), self.settings.answer_timeout);
        // A full window is answered in a third of that.
        self.outbox.wait(server, now) + answer_timeout / 3 > answer_timeout.max(give_up - now)
            // A backlog is also how an outage begins.
            && !(fail_open && self.servers.contact(server) != Contact::Answering)
    }
}

pub(super) fn overloaded() -> Fault {
    Fault::new(FaultKind::Transient, "overloaded: calls are coming faster than they can be served")
}
