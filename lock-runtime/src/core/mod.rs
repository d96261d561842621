//! The lock protocol as a state machine. It has no clock and does no I/O: calls, replies and
//! `now` go in, and requests, wake-ups and the next deadline come out.
//!
//! [`records`] own the state, and [`rules`] say which of their transitions each event makes. Every
//! event ends with [`Core::review`] of its lane. docs/architecture.md has the words and the states.

mod acquisition;
mod records;
mod rules;
#[cfg(test)]
mod simulation;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slotmap::SlotMap;

pub(crate) use acquisition::{Acquisition, HeldKey, WantedKey};
use records::{
    Claim, Lane, LaneKey, Outbox, Pickups, Receipts, Serial, Ticket, TicketId, Timers, Watchers,
};
pub(crate) use records::{
    ClaimId, Effects, Event, Loss, Notice, ReceiptId, ReleaseOutcome, Standing, WatchId,
};

use crate::model::{Identity, TicketNumber, Time};
use crate::store::{LaneId, Servers};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub identity: Identity,
    /// How long past its deadline a call, or a release, waits for the store.
    pub grace: Duration,
    /// A lease counts only after this client's own write, so a pushed offer is just a hint.
    pub confirm_offers: bool,
    /// Whether a round trip is worth saving, by passing a ticket on or letting a release linger.
    pub saves_round_trips: bool,
}

pub(crate) struct Core {
    settings: Settings,
    servers: Arc<dyn Servers>,
    claims: SlotMap<ClaimId, Claim>,
    tickets: SlotMap<TicketId, Ticket>,
    lanes: SlotMap<LaneId, Lane>,
    lane_of: HashMap<LaneKey, LaneId, ahash::RandomState>,
    claim_timers: Timers<ClaimId>,
    ticket_timers: Timers<TicketId>,
    lane_timers: Timers<LaneId>,
    outbox: Outbox,
    pickups: Pickups,
    receipts: Receipts,
    watchers: Watchers,
    last_serial: Serial,
    /// What the next ticket is called in the store.
    ticket_number: TicketNumber,
    shutting_down: bool,
    pub effects: Effects,
    /// Whether anyone listens for [`Event::Waiting`], which is too frequent to make for nobody.
    pub reports_waiting: bool,
}

impl Core {
    pub fn new(settings: Settings, servers: Arc<dyn Servers>) -> Self {
        Self {
            settings,
            servers,
            claims: SlotMap::default(),
            tickets: SlotMap::default(),
            lanes: SlotMap::default(),
            lane_of: HashMap::default(),
            claim_timers: Timers::default(),
            ticket_timers: Timers::default(),
            lane_timers: Timers::default(),
            outbox: Outbox::default(),
            pickups: Pickups::default(),
            receipts: Receipts::default(),
            watchers: Watchers::default(),
            last_serial: Serial::default(),
            ticket_number: TicketNumber(1),
            shutting_down: false,
            effects: Effects::default(),
            reports_waiting: false,
        }
    }

    /// When [`tick`](Self::tick) may next have something to do.
    pub fn next_tick(&self) -> Time {
        self.ticket_timers.next().min(self.lane_timers.next()).min(self.claim_timers.next())
    }

    /// Handles one timer that is due, and says whether there was one. Tickets come first, so that
    /// a flood of callers' deadlines delays no renewal.
    pub fn tick(&mut self, now: Time) -> bool {
        if self.ticket_timers.next() <= now {
            self.ticket_timers.pop().into_iter().for_each(|id| self.on_ticket_timer(id, now));
        } else if self.lane_timers.next() <= now {
            self.lane_timers.pop().into_iter().for_each(|id| self.review(id, now));
        } else if self.claim_timers.next() <= now {
            self.claim_timers.pop().into_iter().for_each(|id| self.on_claim_timer(id, now));
        } else {
            return false;
        }
        true
    }

    /// Whether nothing is held, wanted or still to be cleaned up.
    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Everyone who waits for anything. It is safe after a panic, and the core is of no more use.
    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        let claims = self.claims.values_mut().filter_map(|claim| claim.waker.take());
        claims.chain(self.receipts.take_wakers()).chain(self.watchers.take_wakers())
    }

    /// Brings a lane up to date after any change: admits whoever can enter, and plans a request.
    fn review(&mut self, id: LaneId, now: Time) {
        let Some(lane) = self.lanes.get(id) else { return };
        if lane.line().is_some_and(|line| lane.is_nested() || line.may_admit()) {
            self.admit(id, now);
        }
        if !self.lanes[id].tidy() {
            self.plan_request(id, now);
        } else if let Some(lane) = self.lanes.remove(id) {
            self.lane_of.remove(lane.key());
            self.lane_timers.cancel(id);
        }
    }
}
