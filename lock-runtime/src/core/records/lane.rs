//! This service's business with one key.

use std::sync::Arc;
use std::time::Duration;

use super::claim::ClaimId;
use super::holders::Holders;
use super::line::Line;
use super::outbox::Priority;
use super::small_map::SmallMap;
use super::ticket::TicketId;
use crate::model::{TicketNumber, Time};
use crate::store::{Fault, FaultKind, ServerId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneKey {
    pub name: Arc<str>,
    /// Calls that re-enter one hold take turns in a lane of their own, which the store never sees.
    pub within: Option<ClaimId>,
}

pub struct Lane {
    key: LaneKey,
    pub holders: Holders,
    /// Present while any claim is pending.
    line: Option<Box<Line>>,
    tickets: SmallMap<TicketNumber, TicketId>,
    /// The tickets that the next request is for.
    due: SmallMap<TicketNumber, TicketId>,
    /// The tickets that were offered the key while a request was in flight.
    offered: SmallMap<TicketNumber, TicketId>,
    wire: Wire,
    last_sent: Time,
    trouble: Option<Box<Trouble>>,
    /// The store last showed others wanting the key.
    contended: bool,
    /// It has had a reader or a permit holder.
    grouped: bool,
}

/// At most one request is in flight, so the store sees a lane's steps in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wire {
    Idle,
    InOutbox(Priority),
    InFlight(ServerId),
}

/// The failure of a lane's last request.
pub struct Trouble {
    pub fault: Fault,
    pub at: Time,
    /// How long the lane means to wait before it tries again.
    pub pause: Duration,
    failures: u32,
    retry_at: Time,
}

impl Lane {
    pub fn new(key: LaneKey) -> Self {
        Self {
            key,
            holders: Holders::default(),
            line: None,
            tickets: SmallMap::default(),
            due: SmallMap::default(),
            offered: SmallMap::default(),
            wire: Wire::Idle,
            last_sent: Time::ZERO,
            trouble: None,
            contended: false,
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

    pub fn waiting(&self) -> impl Iterator<Item = ClaimId> {
        let mut waiting = self.line().map(Line::waiting);
        std::iter::from_fn(move || waiting.as_mut()?.next())
    }

    pub fn waiters(&self) -> usize {
        self.line().map_or(0, Line::waiters)
    }

    /// Drops an empty line, and says whether nothing at all is left.
    pub fn tidy(&mut self) -> bool {
        self.line.take_if(|line| line.is_empty());
        self.line.is_none() && self.holders.len() + self.tickets.len() == 0 && !self.is_in_flight()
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
        let (number, _) = self.offered.first()?;
        self.offered.remove(number)
    }

    pub fn note_group(&mut self) {
        self.grouped = true;
    }

    pub fn note_contention(&mut self, contended: bool) {
        self.contended = contended;
    }

    /// Whether the store may have other holders or waiters for the key than one ticket.
    pub fn has_rivals(&self) -> bool {
        self.contended || self.grouped
    }

    pub fn claims(&self) -> usize {
        self.holders.len() + self.line().map_or(0, Line::len)
    }

    /// False if it is in the outbox already, and at least as far ahead.
    pub fn enter_outbox(&mut self, priority: Priority) -> bool {
        let enters = !matches!(self.wire, Wire::InOutbox(listed) if listed <= priority);
        if enters {
            self.wire = Wire::InOutbox(priority);
        }
        enters
    }

    /// False if the outbox's entry was out of date.
    pub fn leave_outbox(&mut self) -> bool {
        let was_listed = self.is_in_outbox();
        if was_listed {
            self.wire = Wire::Idle;
        }
        was_listed
    }

    pub fn send(&mut self, server: ServerId, now: Time) {
        (self.wire, self.last_sent) = (Wire::InFlight(server), now);
    }

    /// Returns the server that the request was sent to.
    pub fn receive(&mut self) -> ServerId {
        match std::mem::replace(&mut self.wire, Wire::Idle) {
            Wire::InFlight(server) => server,
            _ => panic!("the store answered a request twice"),
        }
    }

    pub fn is_in_outbox(&self) -> bool {
        matches!(self.wire, Wire::InOutbox(_))
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.wire, Wire::InFlight(_))
    }

    pub fn last_sent(&self) -> Time {
        self.last_sent
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_deref()
    }

    /// Backs off, for at most `longest`.
    pub fn fail(&mut self, fault: Fault, longest: Duration, now: Time) {
        let failures = self.trouble().map_or(0, |trouble| trouble.failures.saturating_add(1));
        let pause = longest.min(match fault.kind {
            FaultKind::Passing => Duration::from_millis(5) * failures.min(20),
            _ => Duration::from_millis(20) * (1 << failures.min(5)),
        });
        // Lanes that failed together should not come back together.
        let retry_at = now + pause - now.jitter(&self.key.name, pause / 4);
        self.trouble = Some(Box::new(Trouble { fault, at: now, pause, failures, retry_at }));
        self.line.iter_mut().for_each(|line| line.ask_again());
    }

    pub fn forget_trouble(&mut self) {
        self.trouble = None;
    }

    /// A new caller or release deserves an attempt of its own.
    pub fn cut_backoff(&mut self) {
        self.trouble.iter_mut().for_each(|trouble| trouble.retry_at = trouble.at);
    }

    /// When a request that is wanted at `wanted` may go.
    pub fn after_backoff(&self, wanted: Time) -> Time {
        self.trouble().map_or(wanted, |trouble| wanted.max(trouble.retry_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_grows_to_its_limit_and_a_newcomer_cuts_it() {
        let mut lane = Lane::new(LaneKey { name: "a".into(), within: None });
        let (now, longest) = (Time::ZERO + Duration::from_secs(1), Duration::from_millis(100));
        for most in [20, 40, 80, 100, 100].map(Duration::from_millis) {
            lane.fail(Fault::new(FaultKind::Outage, "down"), longest, now);
            assert!((most * 3 / 4..=most).contains(&(lane.after_backoff(now) - now)));
        }
        lane.cut_backoff();
        assert_eq!(lane.after_backoff(now), now);
    }

    #[test]
    fn it_enters_the_outbox_again_only_to_move_ahead() {
        let mut lane = Lane::new(LaneKey { name: "a".into(), within: None });
        let entries = [Priority::Release, Priority::Acquire, Priority::Release, Priority::Renew];
        assert_eq!(entries.map(|priority| lane.enter_outbox(priority)), [true, false, false, true]);
        assert_eq!([lane.leave_outbox(), lane.leave_outbox()], [true, false]);
    }
}
