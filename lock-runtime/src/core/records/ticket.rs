//! What stands for a claim in the store: asking, queued, holding, closing.
//!
//! This file has the states, and what all of them share. Each state's own transitions are in its file.

mod asking;
mod closing;
mod holding;
mod title;

use std::time::Duration;

pub use holding::Grant;

use self::title::Title;
use super::claim::{Claim, ClaimState};
use super::ids::ClaimId;
use super::receipts::{ReceiptId, ReleaseOutcome};
use super::wrong_state;
use crate::model::{Proof, Stamp, Text, TicketNumber, Time, Voucher};
use crate::store::{LaneId, Offer, ReservationStep, Step, Token};

pub struct Ticket {
    number: TicketNumber,
    lane: LaneId,
    state: TicketState,
    presence: Presence,
    /// The reservation that it takes the key from.
    voucher: Option<Voucher>,
    exit: Exit,
    /// From its grant until the store has heard of its end.
    title: Option<Title>,
}

/// How a ticket leaves the store.
#[derive(Clone, PartialEq)]
pub enum Exit {
    Release,
    /// The key goes back to the reservation that it came from.
    GiveBack,
    Detach {
        voucher: Voucher,
        span: Duration,
        desc: Option<Text>,
    },
    /// The reservation ends too, even if the lease runs out first.
    Revoke(Voucher),
}

/// Whether the store may have a record of a ticket.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    None,
    /// Only through the request that is in flight.
    InFlight,
    Possible,
    /// A request for it went unanswered, and may arrive even after its release.
    Stray,
}

enum TicketState {
    /// `offer` came while a request was in flight, and is judged after its reply.
    Asking {
        claim: ClaimId,
        queued: Option<Queued>,
        offer: Option<Offer>,
    },
    Holding(ClaimId, StoreLease),
    Closing(Closing),
}

#[derive(Clone, Copy)]
struct Queued {
    /// An offer's lease counts from here: the sending of the last `Acquire` that found it queued.
    /// A `Stay` does not move this: a format 2 script may not see it, and would end the lease sooner.
    lease_from: Time,
    /// Only an offer with a greater token is newer than the last reply.
    floor: Token,
    ask_at: Time,
    /// How many callers the store thinks that it stands for.
    callers: usize,
    /// It is behind one holder, so a `Stay` will do when it is next due.
    may_stay: bool,
}

/// The lease that the store keeps for a ticket, as far as this service knows.
pub struct StoreLease {
    token: Token,
    /// How often it has been passed on under this token.
    passes: u16,
    valid_until: Time,
    renew_at: Time,
    /// When it must be renewed early, for example to name a new caller.
    update_at: Time,
    /// When the store last confirmed the lease. `None` after a sign that it may be gone.
    confirmed: Option<Time>,
    /// Local callers that arrived by then are ahead of every other client's.
    cutoff: Time,
    /// Another client's waiter fixes the cutoff, so a renewal would not move it.
    has_rival: bool,
    /// The store has the claim's full lease.
    full: bool,
    /// The store's description of the holder is out of date.
    is_renamed: bool,
}

struct Closing {
    kept_until: Time,
    send_at: Time,
    abandon_at: Time,
    /// When the lease that it held may end by itself.
    valid_until: Time,
    report: Report,
}

/// Whether callers and `shutdown` still wait for a release.
enum Report {
    /// They wait until `by`, or longer while the store answers other requests. The receipt's
    /// holder waits until its own time at the latest.
    Owed {
        by: Time,
        receipt: Option<(ReceiptId, Time)>,
    },
    Given(ReleaseOutcome),
}

impl Ticket {
    pub fn new(
        number: TicketNumber,
        lane: LaneId,
        claim: ClaimId,
        voucher: Option<Voucher>,
    ) -> Self {
        let state = TicketState::Asking { claim, queued: None, offer: None };
        let exit = if voucher.is_some() { Exit::GiveBack } else { Exit::Release };
        Self { number, lane, state, presence: Presence::None, voucher, exit, title: None }
    }

    /// One that is closing from the start, to revoke a reservation that it never had.
    pub fn revoking(
        number: TicketNumber,
        lane: LaneId,
        proof: Proof,
        report_by: Time,
        now: Time,
    ) -> Self {
        let state =
            TicketState::Closing(Closing::new(Duration::ZERO, Duration::ZERO, report_by, now));
        Self {
            number,
            lane,
            state,
            presence: Presence::Possible,
            voucher: None,
            exit: Exit::Revoke(Voucher { proof, stamp: Stamp::LAST }),
            title: None,
        }
    }

    pub fn is_resumed(&self) -> bool {
        self.voucher.is_some()
    }

    /// If it has resumed a reservation, that is to end with the hold.
    pub fn end_reservation(&mut self) {
        if let Some((voucher, held)) = self.voucher.zip(self.holding()) {
            self.exit = Exit::Revoke(Voucher { stamp: held.latest_stamp(), ..voucher });
        }
    }

    /// Whether it has nothing to do with a reservation.
    pub fn is_plain(&self) -> bool {
        !self.is_resumed() && self.exit == Exit::Release
    }

    pub fn number(&self) -> TicketNumber {
        self.number
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    /// `None` once it is closing.
    pub fn claim(&self) -> Option<ClaimId> {
        match self.state {
            TicketState::Asking { claim, .. } | TicketState::Holding(claim, _) => Some(claim),
            TicketState::Closing(_) => None,
        }
    }

    pub fn may_stay(&self) -> bool {
        matches!(
            self.state,
            TicketState::Asking { queued: Some(Queued { may_stay: true, .. }), .. }
        )
    }

    pub fn may_be_in_store(&self) -> bool {
        self.presence != Presence::None
    }

    /// When the store should next hear of it.
    pub fn due(&self) -> Time {
        match &self.state {
            TicketState::Asking { queued, .. } => queued.map_or(Time::ZERO, |queued| queued.ask_at),
            TicketState::Holding(_, holding) => holding.renew_at.min(holding.update_at),
            TicketState::Closing(closing) => closing.send_at,
        }
    }

    /// When it runs out of time, if the store says nothing.
    pub fn deadline(&self) -> Time {
        match &self.state {
            TicketState::Asking { .. } => Time::NEVER,
            TicketState::Holding(_, holding) => holding.valid_until,
            TicketState::Closing(Closing { report: Report::Owed { by, receipt }, .. }) => {
                receipt.map_or(*by, |(_, latest)| latest.min(*by))
            }
            TicketState::Closing(closing) => closing.abandon_at,
        }
    }

    /// Its step in a request that goes out now. In the queue it stands for `callers`.
    pub fn send(&mut self, claim: Option<&Claim>, callers: usize, now: Time) -> Step {
        let ticket = self.number;
        match (&mut self.state, claim, claim.and_then(Claim::wait)) {
            (TicketState::Closing(closing), ..) => Step::Reservation(match self.exit.clone() {
                Exit::Revoke(voucher) if closing.kept_until <= now => {
                    ReservationStep::Revoke { ticket, voucher }
                }
                Exit::Release | Exit::Revoke(_) => {
                    return Step::Release { ticket, min_hold_left: closing.kept_until - now };
                }
                Exit::GiveBack => ReservationStep::GiveBack { ticket, voucher: self.voucher },
                Exit::Detach { voucher, span, desc } => {
                    ReservationStep::Detach { ticket, voucher, span, desc }
                }
            }),
            (TicketState::Holding(_, holding), Some(claim), _) => {
                let committed =
                    claim.run().is_some() || !claim.is_pending() && claim.needs_full_lease();
                let lease = if committed { claim.full_lease(now) } else { claim.short_lease() };
                let desc = std::mem::take(&mut holding.is_renamed).then(|| claim.holder_desc());
                holding.update_at = Time::NEVER;
                Step::Renew { ticket, lease, desc }
            }
            (TicketState::Asking { .. }, Some(claim), Some(wait)) => {
                self.presence = self.presence.max(Presence::InFlight);
                let lease = claim.first_lease(now);
                if let Some(voucher) = self.voucher {
                    return Step::Reservation(ReservationStep::Resume { ticket, voucher, lease });
                }
                Step::Acquire {
                    ticket,
                    mode: claim.mode(),
                    lease,
                    age: now - wait.arrived,
                    waiters: if let ClaimState::Waiting(..) = claim.state() { callers } else { 0 },
                    desc: claim.terms().desc.clone(),
                }
            }
            _ => panic!("a ticket has outlived its claim"),
        }
    }

    /// `step` got no answer, so it is due again.
    pub fn on_unanswered(&mut self, step: &Step, may_have_arrived: bool, now: Time) {
        match (step, &mut self.state) {
            (Step::Renew { desc, .. }, TicketState::Holding(_, holding)) => {
                holding.is_renamed |= desc.is_some();
                holding.update_at = now;
            }
            (_, TicketState::Asking { queued: Some(queued), .. }) => queued.ask_at = now,
            _ => {}
        }
        if may_have_arrived && matches!(step, Step::Acquire { .. }) {
            self.presence = Presence::Stray;
        } else if self.presence == Presence::InFlight {
            // Giving the key back makes a late `Resume` void, so that need not be repeated.
            self.presence = if may_have_arrived { Presence::Possible } else { Presence::None };
        }
    }

    /// Its step changed nothing, because the store has this stamp.
    pub fn on_stamp(&mut self, step: &ReservationStep, stamp: Stamp) {
        match (step, &mut self.voucher, &mut self.exit) {
            (ReservationStep::Detach { .. }, _, Exit::Detach { voucher, .. })
            | (ReservationStep::Resume { .. }, Some(voucher), _) => voucher.stamp = stamp,
            (ReservationStep::Detach { .. }, _, Exit::Release) => {}
            _ => wrong_state(),
        }
    }

    /// Makes it due by `at`.
    pub fn send_by(&mut self, at: Time) {
        match &mut self.state {
            TicketState::Holding(_, holding) => holding.update_at = at.min(holding.update_at),
            TicketState::Asking { queued: Some(queued), .. } => {
                (queued.ask_at, queued.may_stay) = (at.min(queued.ask_at), false);
            }
            _ => wrong_state(),
        }
    }

    pub fn pass_to(&mut self, heir: ClaimId) {
        let TicketState::Holding(claim, holding) = &mut self.state else { return wrong_state() };
        (*claim, holding.passes, holding.is_renamed) = (heir, holding.passes + 1, true);
    }

    pub fn set_exit(&mut self, exit: Exit) {
        let Some(_) = self.claim() else { return wrong_state() };
        self.exit = exit;
    }
}

#[cfg(test)]
mod tests;
