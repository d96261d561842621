//! The lock protocol as a state machine. It has no clock and does no I/O: calls, replies and
//! `now` go in, and requests, wake-ups and the next deadline come out.
//!
//! [`records`] own the state, and [`rules`] say which of their transitions each event makes. Every
//! event ends with [`Core::review`] of what it changed. docs/architecture.md has the words and the
//! states.

mod acquisition;
mod detachment;
mod records;
mod review;
mod rules;
#[cfg(test)]
mod simulation;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slotmap::SecondaryMap;

pub(crate) use acquisition::{Acquired, Acquisition, GrantedKey, WantedKey};
pub(crate) use detachment::Detachment;
use records::{
    Claim, Lane, LaneKey, Outbox, Query, Receipts, Serial, Ticket, TicketId, Timers, Tracked,
    Watchers,
};
pub(crate) use records::{
    ClaimId, Effects, Event, Loss, Notice, Occurrence, QueryId, ReceiptId, ReleaseOutcome,
    Standing, WINDOW, WatchId,
};
#[cfg(feature = "cli")]
pub(crate) use rules::RECALL;

use crate::model::{Identity, TicketNumber, Time};
use crate::store::{LaneId, ServerId, Servers};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub identity: Identity,
    /// How long past its deadline a call, or a release, waits for the store: just under `io_timeout`.
    pub answer_timeout: Duration,
    /// How long a leader has to return once the service is shutting down.
    pub lead_grace: Duration,
    /// How long the keys of a body that is cut short stay taken.
    pub cancel_delay: Duration,
    /// A lease counts only after this client's own write, so a pushed offer is just a hint.
    pub confirm_offers: bool,
    /// Whether a round trip is worth saving, by passing a ticket on.
    pub saves_round_trips: bool,
    /// How many requests a server may have in flight.
    pub window: usize,
}

pub(crate) struct Core {
    settings: Settings,
    servers: Arc<dyn Servers>,
    claims: Tracked<ClaimId, Claim>,
    tickets: Tracked<TicketId, Ticket>,
    queries: Tracked<QueryId, Query>,
    lanes: Tracked<LaneId, Lane>,
    lane_of: HashMap<LaneKey, LaneId, ahash::RandomState>,
    claim_timers: Timers<ClaimId>,
    ticket_timers: Timers<TicketId>,
    query_timers: Timers<QueryId>,
    lane_timers: Timers<LaneId>,
    outbox: Outbox,
    /// The claims that have been offered a key, and whose callers have not yet come for it.
    open_offers: SecondaryMap<ClaimId, ()>,
    receipts: Receipts,
    watchers: Watchers,
    last_serial: Serial,
    /// What the next ticket is called in the store.
    ticket_number: TicketNumber,
    /// When it last heard that a server has forgotten.
    forgot_at: Time,
    shutting_down: bool,
    pub effects: Effects,
    /// Whether anyone listens for [`Event::Waiting`], which is too frequent to make for nobody.
    pub reports_waiting: bool,
}

impl Core {
    pub fn new(settings: Settings, servers: Arc<dyn Servers>) -> Self {
        Self {
            outbox: Outbox::new(settings.window),
            settings,
            servers,
            claims: Tracked::default(),
            tickets: Tracked::default(),
            queries: Tracked::default(),
            lanes: Tracked::default(),
            lane_of: HashMap::default(),
            claim_timers: Timers::default(),
            ticket_timers: Timers::default(),
            query_timers: Timers::default(),
            lane_timers: Timers::default(),
            open_offers: SecondaryMap::new(),
            receipts: Receipts::default(),
            watchers: Watchers::default(),
            last_serial: Serial::default(),
            ticket_number: TicketNumber(1),
            forgot_at: Time::ZERO,
            shutting_down: false,
            effects: Effects::default(),
            reports_waiting: false,
        }
    }

    /// When [`tick`](Self::tick) may next have something to do.
    pub fn next_tick(&self) -> Time {
        let callers = self.claim_timers.next().min(self.query_timers.next());
        self.ticket_timers.next().min(self.lane_timers.next()).min(callers)
    }

    /// Handles one timer that is due, and says whether there was one. Tickets come first, so that
    /// a flood of callers' deadlines delays no renewal.
    pub fn tick(&mut self, now: Time) -> bool {
        self.review(now);
        if self.next_tick() > now {
            return false;
        }
        if let Some(id) = self.ticket_timers.pop_due(now) {
            self.on_ticket_timer(id, now);
        } else if let Some(id) = self.lane_timers.pop_due(now) {
            self.lanes.mark(id);
        } else if let Some(id) = self.claim_timers.pop_due(now) {
            self.on_claim_timer(id, now);
        } else if let Some(id) = self.query_timers.pop_due(now) {
            self.on_query_timer(id, now);
        }
        true
    }

    /// Whether nothing is held, wanted or still to be cleaned up.
    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn holds_a_lease(&self) -> bool {
        self.tickets.values().any(|ticket| ticket.holding().is_some())
    }

    /// Everyone who waits for anything. It is safe after a panic, and the core is of no more use.
    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        let claims = self.claims.unmarked().values_mut().filter_map(|claim| claim.waker.take());
        let queries = self.queries.unmarked().values_mut().filter_map(Query::leave);
        claims.chain(queries).chain(self.receipts.take_wakers()).chain(self.watchers.take_wakers())
    }

    fn next_serial(&mut self) -> Serial {
        self.last_serial.0 += 1;
        self.last_serial
    }

    /// A key's lane, which is made if it has none.
    fn lane_for(&mut self, name: &Arc<str>, within: Option<ClaimId>) -> LaneId {
        let new_lane = |key: &LaneKey| self.lanes.insert(Lane::new(key.clone()));
        *self.lane_of.entry(LaneKey { name: name.clone(), within }).or_insert_with_key(new_lane)
    }

    fn server_of(&self, lane: LaneId) -> ServerId {
        self.servers.server_of(&self.lanes[lane].key().name)
    }
}
