//! This service's business with one key.

use std::sync::Arc;
use std::time::Duration;

use super::admitted::Admitted;
use super::claim::{Claim, ClaimState, Serial};
use super::ids::{ClaimId, TicketId};
use super::line::Line;
use super::outbox::Priority;
use super::queries::Queries;
use super::retries::{LastFailure, Retries};
use super::small_map::SmallMap;
use crate::model::{Mode, TicketNumber, Time};
use crate::store::{Fault, ServerId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneKey {
    pub name: Arc<str>,
    /// Calls that re-enter one hold take turns in a lane of their own, which the store never sees.
    pub within: Option<ClaimId>,
}

pub struct Lane {
    key: LaneKey,
    pub admitted: Admitted,
    /// Present while any claim is pending.
    line: Option<Box<Line>>,
    /// Present while any query is open.
    queries: Option<Box<Queries>>,
    tickets: SmallMap<TicketNumber, TicketId>,
    /// The tickets that the next request is for.
    due: SmallMap<TicketNumber, TicketId>,
    /// The tickets that were offered the key while a request was in flight.
    offered: SmallMap<TicketNumber, TicketId>,
    request: RequestState,
    /// It is also among the outbox's large requests.
    has_large_listing: bool,
    last_sent: Time,
    /// Of the requests for its tickets.
    retries: Retries,
    /// `None` until the store has answered.
    queue: Option<QueueView>,
    /// It has had a reader or a permit holder.
    grouped: bool,
}

/// What the store last showed of the key's queue.
#[derive(Clone, Copy, Default)]
pub struct QueueView {
    /// Someone waited, or was refused.
    pub is_contended: bool,
    /// How many callers of other services waited.
    pub rivals: usize,
    /// The store grants nothing until then.
    pub grace_ends: Time,
}

/// At most one request is in flight, so the store sees a lane's steps in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestState {
    Idle,
    InOutbox(Priority),
    InFlight(Flight),
}

/// The request that a lane has in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Flight {
    pub server: ServerId,
    /// It is a query's, and not its tickets'.
    pub is_query: bool,
    /// What it takes of the window, if it is large.
    pub bytes: usize,
}

impl Lane {
    pub fn new(key: LaneKey) -> Self {
        Self {
            key,
            admitted: Admitted::default(),
            line: None,
            queries: None,
            tickets: SmallMap::default(),
            due: SmallMap::default(),
            offered: SmallMap::default(),
            request: RequestState::Idle,
            last_sent: Time::ZERO,
            has_large_listing: false,
            retries: Retries::default(),
            queue: None,
            grouped: false,
        }
    }

    pub fn key(&self) -> &LaneKey {
        &self.key
    }

    pub fn is_nested(&self) -> bool {
        self.key.within.is_some()
    }

    pub fn line(&self) -> Option<&Line> {
        self.line.as_deref()
    }

    /// An empty line lasts until [`tidy`](Self::tidy).
    pub fn line_mut(&mut self) -> &mut Line {
        self.line.get_or_insert_default()
    }

    pub fn queries(&self) -> Option<&Queries> {
        self.queries.as_deref()
    }

    /// Like a line, an empty one lasts until [`tidy`](Self::tidy).
    pub fn queries_mut(&mut self) -> &mut Queries {
        self.queries.get_or_insert_default()
    }

    pub fn join(&mut self, id: ClaimId, claim: &Claim) {
        self.line_mut().join(id, claim);
        self.grouped |= claim.mode() != Mode::Exclusive;
        // The first waiter has a place to claim, which the store has not heard of.
        if claim.terms().fail_open
            || matches!(claim.state(), ClaimState::Trying(..))
            || self.waiters() == 1
        {
            self.retries.cut();
        }
    }

    /// A waiter's deadline has come, so it only tries.
    pub fn stop_waiting(&mut self, serial: Serial) {
        self.line_mut().stop_waiting(serial);
        self.retries.cut();
    }

    /// Its next request is not to wait for a pause, as when a hold has ended: its caller may wait for
    /// the release, and whoever is next must find out whether the store is still away.
    pub fn hurry(&mut self) {
        self.retries.cut();
    }

    pub fn waiting(&self) -> impl Iterator<Item = ClaimId> {
        let mut waiting = self.line().map(Line::waiting);
        std::iter::from_fn(move || waiting.as_mut()?.next())
    }

    pub fn waiters(&self) -> usize {
        self.line().map_or(0, Line::waiters)
    }

    /// Drops what is empty, and says whether nothing at all is left.
    pub fn tidy(&mut self) -> bool {
        self.line.take_if(|line| line.is_empty());
        self.queries.take_if(|queries| queries.is_empty());
        let has_callers = self.line.is_some() || self.queries.is_some();
        !has_callers && self.admitted.len() + self.tickets.len() == 0 && !self.is_in_flight()
    }

    pub fn add_ticket(&mut self, number: TicketNumber, id: TicketId) {
        self.tickets.insert(number, id);
    }

    pub fn remove_ticket(&mut self, number: TicketNumber) {
        for tickets in [&mut self.tickets, &mut self.due, &mut self.offered] {
            tickets.remove(number);
        }
    }

    pub fn ticket(&self, number: TicketNumber) -> Option<TicketId> {
        self.tickets.get(number)
    }

    pub fn tickets(&self) -> impl Iterator<Item = TicketId> {
        self.tickets.values()
    }

    pub fn last_ticket(&self) -> Option<(TicketNumber, TicketId)> {
        self.tickets.last()
    }

    pub fn mark_due(&mut self, number: TicketNumber, id: TicketId) {
        self.due.insert(number, id);
    }

    pub fn unmark_due(&mut self, number: TicketNumber) {
        self.due.remove(number);
    }

    /// The oldest first.
    pub fn due(&self) -> impl Iterator<Item = TicketId> {
        self.due.values()
    }

    pub fn due_count(&self) -> usize {
        self.due.len()
    }

    pub fn note_offered(&mut self, number: TicketNumber, id: TicketId) {
        self.offered.insert(number, id);
    }

    pub fn take_offered(&mut self) -> Option<TicketId> {
        self.offered.remove(self.offered.first()?.0)
    }

    pub fn note_queue(&mut self, queue: QueueView) {
        self.queue = Some(queue);
    }

    /// The store has handed the key over, so it was wanted.
    pub fn note_hand_over(&mut self) {
        self.queue.get_or_insert_default().is_contended = true;
    }

    pub fn queue(&self) -> Option<QueueView> {
        self.queue
    }

    /// Whether the store may have other holders or waiters for the key than one ticket.
    pub fn has_rivals(&self) -> bool {
        self.queue.is_some_and(|queue| queue.is_contended) || self.grouped
    }

    pub fn claims(&self) -> usize {
        self.admitted.len() + self.line().map_or(0, Line::len)
    }

    /// False if it is in the outbox already, and at least as far ahead.
    pub fn enter_outbox(&mut self, priority: Priority) -> bool {
        match (priority, self.request) {
            (_, RequestState::InFlight(_)) => super::wrong_state(),
            (Priority::Large, _) => return !std::mem::replace(&mut self.has_large_listing, true),
            (_, RequestState::InOutbox(listed)) if listed <= priority => {}
            _ => {
                self.request = RequestState::InOutbox(priority);
                return true;
            }
        }
        false
    }

    /// False if the outbox's entry was out of date.
    pub fn leave_outbox(&mut self, priority: Priority) -> bool {
        if priority == Priority::Large {
            return std::mem::take(&mut self.has_large_listing) && !self.is_in_flight();
        }
        let was_listed = matches!(self.request, RequestState::InOutbox(_));
        if was_listed {
            self.request = RequestState::Idle;
        }
        was_listed
    }

    pub fn send(&mut self, flight: Flight, now: Time) {
        (self.request, self.last_sent) = (RequestState::InFlight(flight), now);
        if let Some(queries) = self.queries.as_mut().filter(|_| !flight.is_query) {
            queries.pass_over(now);
        }
    }

    pub fn receive(&mut self) -> Flight {
        match std::mem::replace(&mut self.request, RequestState::Idle) {
            RequestState::InFlight(flight) => flight,
            _ => panic!("the store answered a request twice"),
        }
    }

    pub fn is_in_outbox(&self) -> bool {
        self.has_large_listing || matches!(self.request, RequestState::InOutbox(_))
    }

    pub fn flight(&self) -> Option<Flight> {
        if let RequestState::InFlight(flight) = self.request { Some(flight) } else { None }
    }

    pub fn is_in_flight(&self) -> bool {
        self.flight().is_some()
    }

    pub fn last_sent(&self) -> Time {
        self.last_sent
    }

    pub fn last_failure(&self) -> Option<&LastFailure> {
        self.retries.last_failure()
    }

    /// A request for its tickets has failed. It backs off, for at most `longest`.
    pub fn fail(&mut self, fault: Fault, longest: Duration, now: Time) {
        self.retries.fail(fault, longest, &self.key.name, now);
        if let Some(line) = &mut self.line {
            line.ask_again();
        }
    }

    pub fn forget_failure(&mut self) {
        self.retries.clear();
    }

    /// When a request for its tickets that is wanted at `wanted` may go.
    pub fn after_backoff(&self, wanted: Time) -> Time {
        self.retries.allows(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_enters_the_outbox_again_only_to_move_ahead() {
        let mut lane = Lane::new(LaneKey { name: "a".into(), within: None });
        let entries = [Priority::Release, Priority::Acquire, Priority::Release, Priority::Renew];
        assert_eq!(entries.map(|priority| lane.enter_outbox(priority)), [true, false, false, true]);
        assert_eq!(
            [Priority::Renew, Priority::Release].map(|it| lane.leave_outbox(it)),
            [true, false]
        );
    }
}
