//! The lock protocol as a state machine. It has no clock and does no I/O: calls, replies and
//! `now` go in, and requests, wake-ups and the next deadline come out.
//!
//! - A **claim** is one caller's wish for one key, and later its hold on it.
//! - A **lane** is everything that this service has going on for one key.
//! - A **ticket** stands for a claim in the store. Only the front of a lane has tickets.
//!
//! Each event changes some state and then calls [`Core::advance`], which draws the consequences.

mod acquisition;
mod admission;
mod claim;
mod holding;
mod lane;
mod nesting;
mod notice;
mod patience;
mod push;
mod release;
mod reply;
mod request;
#[cfg(test)]
mod simulation;
mod ticket;
mod timers;
mod trouble;
mod waiting;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::task::{Poll, Waker};
use std::time::Duration;

use slotmap::SlotMap;

pub(crate) use acquisition::{Acquisition, Grant, Target};
use claim::{Claim, Phase};
pub(crate) use claim::{ClaimId, Loss, Standing};
pub(crate) use holding::WatchId;
use lane::{Lane, LaneKey, Line};
pub(crate) use notice::{Event, Notice};
use release::Receipt;
pub(crate) use release::{ReceiptId, Release};
pub(crate) use request::Traffic;
use ticket::{Ticket, TicketId};
use timers::{Timer, Timers};

use crate::model::{Identity, LockError, TicketNumber, Time};
use crate::store::LaneId;

const SPARE_LINES: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub identity: Identity,
    /// How long past its deadline a call, or a release, waits for the store.
    pub grace: Duration,
    /// A lease counts only after this client's own write, so a pushed offer is just a hint.
    pub confirm_offers: bool,
    /// Whether a holder may pass its ticket to the next local waiter, to save a round trip.
    pub passes_on: bool,
}

/// What must happen once the core is unlocked, because it runs other people's code.
#[derive(Default)]
pub(crate) struct Effects {
    pub wakers: smallvec::SmallVec<[Waker; 2]>,
    pub notices: Vec<Notice>,
    /// Dropping a waker may drop its task, and a guard with it.
    pub retired: Vec<Waker>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty() && self.notices.is_empty() && self.retired.is_empty()
    }
}

pub(crate) struct Core {
    settings: Settings,
    claims: SlotMap<ClaimId, Claim>,
    tickets: SlotMap<TicketId, Ticket>,
    /// What the next ticket is called in the store.
    ticket_number: TicketNumber,
    lanes: SlotMap<LaneId, Lane>,
    lane_of: HashMap<LaneKey, LaneId>,
    receipts: SlotMap<ReceiptId, Receipt>,
    watchers: BTreeMap<(ClaimId, WatchId), Waker>,
    timers: Timers,
    /// Lanes that have a request to send.
    ready: VecDeque<LaneId>,
    /// How many lanes await a reply.
    in_flight: usize,
    /// Every uncontended call needs a line for a moment, and a used one has its maps allocated.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare_lines: Vec<Box<Line>>,
    /// Numbers waiters and watchers.
    serial: u64,
    /// Started claims, plus releases that have neither finished nor failed.
    duties: usize,
    /// Present once the service is shutting down: who waits for `duties` to reach zero.
    draining: Option<Vec<Waker>>,
    pub effects: Effects,
    /// Whether anyone listens for [`Event::Waiting`], which is too frequent to make for nobody.
    pub reports_waiting: bool,
}

impl Core {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            claims: SlotMap::default(),
            tickets: SlotMap::default(),
            ticket_number: TicketNumber(1),
            lanes: SlotMap::default(),
            lane_of: HashMap::new(),
            receipts: SlotMap::default(),
            watchers: BTreeMap::new(),
            timers: Timers::new(),
            ready: VecDeque::new(),
            in_flight: 0,
            spare_lines: Vec::new(),
            serial: 0,
            duties: 0,
            draining: None,
            effects: Effects::default(),
            reports_waiting: false,
        }
    }

    /// Refuses everyone who does not hold yet, and is ready when every hold is released.
    pub fn poll_shutdown(&mut self, now: Time, waker: &Waker) -> Poll<()> {
        if self.draining.is_none() {
            self.draining = Some(Vec::new());
            let unstarted = self.claims.iter().filter(|(_, claim)| {
                !claim.nested && (claim.is_pending() || matches!(claim.phase, Phase::Offered))
            });
            let doomed: Vec<_> = unstarted.map(|(id, claim)| (id, claim.lane)).collect();
            for &(id, _) in &doomed {
                self.refuse(id, LockError::ShutDown, now);
            }
            for (_, lane) in doomed {
                self.advance(lane, now);
            }
        }
        if self.duties == 0 {
            return Poll::Ready(());
        }
        let wakers = self.draining.get_or_insert_default();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }

    /// Whether nothing is held, wanted or still to be cleaned up.
    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn serves_one_caller(&self) -> bool {
        self.claims.len() <= 1 && self.lanes.len() <= 1
    }

    /// Brings a lane up to date after any change, and plans its next request and timer.
    fn advance(&mut self, id: LaneId, now: Time) {
        if self.lanes.get(id).is_none_or(|lane| self.is_passing_on(lane, now)) {
            return;
        }
        let review_at = self.review_holders(id, now).min(self.review_tickets(id, now));
        self.admit(id, now);

        let lane = &mut self.lanes[id];
        if let Some(mut line) =
            lane.take_empty_line().filter(|_| self.spare_lines.len() < SPARE_LINES)
        {
            *line = Line { waiting: line.waiting, trying: line.trying, ..Line::default() };
            self.spare_lines.push(line);
        }
        if lane.is_empty() {
            if let Some(lane) = self.lanes.remove(id) {
                self.lane_of.remove(&lane.key);
            }
            return;
        }

        let mut send_at = self.next_send(id, now);
        // With nothing to retry no success would clear it, and it would outlive the outage.
        if send_at == Time::NEVER && !self.lanes[id].in_flight {
            self.lanes[id].trouble = None;
        }
        if send_at <= now {
            send_at = Time::NEVER;
            if !std::mem::replace(&mut self.lanes[id].ready, true) {
                self.ready.push_back(id);
            }
        }
        self.fire_by(Timer::Lane(id), review_at.min(send_at));
    }

    fn wake(&mut self, id: ClaimId) {
        let wait = self.claims[id].wait.as_mut();
        self.effects.wakers.extend(wait.and_then(|wait| wait.waker.take()));
    }

    fn finish_duty(&mut self) {
        self.duties -= 1;
        if let (0, Some(wakers)) = (self.duties, &mut self.draining) {
            self.effects.wakers.extend(wakers.drain(..));
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
