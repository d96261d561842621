//! What stands for a claim in the store: asking, queued, holding, closing.

use std::time::Duration;

use super::claim::{Claim, ClaimId, State};
use super::receipts::{ReceiptId, ReleaseOutcome};
use super::wrong_state;
use crate::model::{Holder, Mode, Proof, Stamp, Text, TicketNumber, Time, Voucher};
use crate::store::{LaneId, Offer, QUEUE_LIFE, ReservationStep, Snapshot, Step, Token};

/// How often a queued ticket is kept alive. This is also the poll for what publishes nothing. With
/// the life of an entry it stays within the 3 s that dead waiters may cost.
const HEARTBEAT: Duration = Duration::from_millis(800);

/// The same behind a foreign holder, whose release is never published.
const FOREIGN_HEARTBEAT: Duration = Duration::from_millis(500);

/// Heartbeats fall on multiples of this, so that those of many keys share a script.
const HEARTBEAT_GRID: Duration = Duration::from_millis(100);

/// A store counts in these.
const ROUNDING: Duration = Duration::from_millis(1);

/// How often a release is repeated.
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// How long a release is repeated for a request that may yet arrive, from a slow network or a
/// frozen server.
const RELEASE_PERSISTENCE: Duration = Duration::from_secs(30);

/// How many callers may hold under one token. A fence is `token * CALLERS_PER_TOKEN + passes`.
const CALLERS_PER_TOKEN: u16 = 1024;

slotmap::new_key_type! {
    pub struct TicketId;
}

pub struct Ticket {
    number: TicketNumber,
    lane: LaneId,
    stage: Stage,
    trace: Trace,
    /// The reservation that it takes the key from.
    voucher: Option<Voucher>,
    exit: Exit,
    /// Its reservation has been used up, so the key is not given back, whatever becomes of the lease.
    is_redeemed: bool,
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

/// Whether the store can have a record of a ticket.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    None,
    /// Only through the request that is in flight.
    InFlight,
    Possible,
    /// A request for it went unanswered, and may arrive even after its release.
    Stray,
}

enum Stage {
    /// `offer` came while a request was in flight, and is judged after its reply.
    Asking {
        claim: ClaimId,
        queued: Option<Queued>,
        offer: Option<Offer>,
    },
    Holding(ClaimId, Holding),
    Closing(Closing),
}

#[derive(Clone, Copy)]
struct Queued {
    /// When the last `Acquire` that found it queued was sent. An offer's lease counts from here, since
    /// a script of format 2 that hands the key over may not see what a `Stay` has done.
    basis: Time,
    floor: Token,
    ask_at: Time,
    /// When its entry, and any lease that is handed to that, is certain to have ended.
    ends: Time,
    /// How many callers the store thinks that it stands for.
    callers: usize,
    need: Need,
}

/// What a ticket needs when it is next due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// To keep its place behind one holder.
    Stay,
    /// To keep its place where the key has to be settled too, or to give its place up.
    Upkeep,
    /// Someone may be waiting for it.
    Answer,
}

pub struct Holding {
    token: Token,
    /// How often it has been passed on under this token.
    passes: u16,
    valid_until: Time,
    renew_at: Time,
    /// When something else than its age calls for a renewal.
    update_at: Time,
    /// When the store was last heard to agree, unless there has been doubt since.
    confirmed: Option<Time>,
    /// Local callers that arrived by then are ahead of every other client's.
    cutoff: Time,
    /// Another client's waiter fixes the cutoff, so a renewal would not move it.
    rivalled: bool,
    /// The store has the claim's full lease.
    full: bool,
    /// The store still describes an earlier caller.
    passed_on: bool,
}

struct Closing {
    min_hold_until: Time,
    send_at: Time,
    abandon_at: Time,
    /// From then on the store has nothing of it, even with no release.
    moot_at: Time,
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

/// A lease that the store gave in answer to a request sent at `sent`.
pub struct Grant {
    pub sent: Time,
    pub length: Duration,
    /// The cutoff and whether a rival fixes it, if the store said.
    pub cutoff: Option<(Time, bool)>,
}

impl Grant {
    /// Until when it is certain to last. The margin covers clock rates that differ by 1%, and the
    /// store's rounding to milliseconds.
    fn valid_until(&self, claim: &Claim) -> Time {
        let length = self.length.min(claim.terms().ttl);
        self.sent + length - length / 100 - Duration::from_millis(2)
    }

    fn renew_at(&self, claim: &Claim) -> Time {
        let third = self.length.min(claim.terms().ttl) / 3;
        match claim.mode() {
            Mode::Exclusive => self.sent + third,
            // Holders of one key had better renew in one request.
            _ => (self.sent + third * 3 / 4).round_up(third / 4),
        }
    }
}

impl Ticket {
    pub fn new(
        number: TicketNumber,
        lane: LaneId,
        claim: ClaimId,
        voucher: Option<Voucher>,
    ) -> Self {
        let stage = Stage::Asking { claim, queued: None, offer: None };
        let exit = if voucher.is_some() { Exit::GiveBack } else { Exit::Release };
        Self { number, lane, stage, trace: Trace::None, voucher, exit, is_redeemed: false }
    }

    /// One that is closing from the start, to revoke a reservation that it never had.
    pub fn revoking(
        number: TicketNumber,
        lane: LaneId,
        proof: Proof,
        report_by: Time,
        now: Time,
    ) -> Self {
        let stage = Stage::Closing(Closing::new(Duration::ZERO, Duration::ZERO, report_by, now));
        Self {
            number,
            lane,
            stage,
            trace: Trace::Possible,
            voucher: None,
            exit: Exit::Revoke(Voucher { proof, stamp: Stamp::LAST }),
            is_redeemed: false,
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

    /// The same, for good.
    pub fn redeem(&mut self) {
        self.end_reservation();
        self.is_redeemed = true;
    }

    /// If it has resumed a reservation, the key is to go back to that.
    pub fn keep_reservation(&mut self) {
        if self.is_resumed() && !self.is_redeemed {
            self.set_exit(Exit::GiveBack);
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
        match self.stage {
            Stage::Asking { claim, .. } | Stage::Holding(claim, _) => Some(claim),
            Stage::Closing(_) => None,
        }
    }

    pub fn holding(&self) -> Option<&Holding> {
        if let Stage::Holding(_, holding) = &self.stage { Some(holding) } else { None }
    }

    fn holding_mut(&mut self) -> Option<&mut Holding> {
        if let Stage::Holding(_, holding) = &mut self.stage { Some(holding) } else { None }
    }

    /// How many callers it stands for in the store's queue, if it is there.
    pub fn queued_callers(&self) -> Option<usize> {
        match self.stage {
            Stage::Asking { queued, .. } => queued.map(|queued| queued.callers),
            _ => None,
        }
    }

    pub fn need(&self) -> Need {
        match self.stage {
            Stage::Asking { queued: Some(queued), .. } => queued.need,
            Stage::Closing(Closing { moot_at, .. }) if moot_at != Time::NEVER => Need::Upkeep,
            _ => Need::Answer,
        }
    }

    pub fn may_be_in_store(&self) -> bool {
        self.trace != Trace::None
    }

    /// When the store should next hear of it.
    pub fn due(&self) -> Time {
        match &self.stage {
            Stage::Asking { queued, .. } => queued.map_or(Time::ZERO, |queued| queued.ask_at),
            Stage::Holding(_, holding) => holding.renew_at.min(holding.update_at),
            Stage::Closing(closing) => closing.send_at,
        }
    }

    /// When it runs out of time, if the store says nothing.
    pub fn deadline(&self) -> Time {
        match &self.stage {
            Stage::Asking { .. } => Time::NEVER,
            Stage::Holding(_, holding) => holding.valid_until,
            Stage::Closing(Closing { report: Report::Owed { by, receipt }, moot_at, .. }) => {
                receipt.map_or(*by, |(_, latest)| latest.min(*by)).min(*moot_at)
            }
            Stage::Closing(closing) => closing.abandon_at.min(closing.moot_at),
        }
    }

    /// Its step in a request that goes out now. In the queue it stands for `callers`.
    pub fn send(&mut self, claim: Option<&Claim>, callers: usize, now: Time) -> Step {
        let ticket = self.number;
        match (&mut self.stage, claim) {
            (Stage::Closing(closing), _) => Step::Reservation(match self.exit.clone() {
                Exit::Revoke(voucher) if closing.min_hold_until <= now => {
                    ReservationStep::Revoke { ticket, voucher }
                }
                Exit::Release | Exit::Revoke(_) => {
                    return Step::Release { ticket, min_hold_left: closing.min_hold_until - now };
                }
                Exit::GiveBack => ReservationStep::GiveBack { ticket, voucher: self.voucher },
                Exit::Detach { voucher, span, desc } => {
                    ReservationStep::Detach { ticket, voucher, span, desc }
                }
            }),
            (Stage::Holding(_, holding), Some(claim)) => {
                let committed =
                    claim.run().is_some() || !claim.is_pending() && claim.needs_full_lease();
                let lease = if committed { claim.full_lease(now) } else { claim.short_lease() };
                let desc =
                    std::mem::take(&mut holding.passed_on).then(|| claim.terms().desc.clone());
                holding.update_at = Time::NEVER;
                Step::Renew { ticket, lease, desc }
            }
            (Stage::Asking { .. }, Some(claim)) if let Some(wait) = claim.wait() => {
                self.trace = self.trace.max(Trace::InFlight);
                let lease = if wait.last_key { claim.full_lease(now) } else { claim.short_lease() };
                if let Some(voucher) = self.voucher {
                    return Step::Reservation(ReservationStep::Resume { ticket, voucher, lease });
                }
                Step::Acquire {
                    ticket,
                    mode: claim.mode(),
                    lease,
                    age: now - wait.arrived,
                    waiters: if let State::Waiting(..) = claim.state() { callers } else { 0 },
                    desc: claim.terms().desc.clone(),
                }
            }
            _ => panic!("a ticket has outlived its claim"),
        }
    }

    /// `step` got no answer, so it is due again.
    pub fn on_unanswered(&mut self, step: &Step, in_doubt: bool, now: Time) {
        match (step, &mut self.stage) {
            (Step::Renew { desc, .. }, Stage::Holding(_, holding)) => {
                holding.passed_on |= desc.is_some();
                holding.update_at = now;
            }
            (_, Stage::Asking { queued: Some(queued), .. }) => queued.ask_at = now,
            _ => {}
        }
        if in_doubt && matches!(step, Step::Acquire { .. }) {
            self.trace = Trace::Stray;
        } else if self.trace == Trace::InFlight {
            // Giving the key back makes a late `Resume` void, so that need not be repeated.
            self.trace = if in_doubt { Trace::Possible } else { Trace::None };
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

    /// The store has it in its queue for `callers`, or, with none, has turned it away.
    pub fn on_blocked(&mut self, callers: usize, sent: Time, key: &Snapshot, now: Time) {
        if self.trace != Trace::Stray {
            self.trace = if callers > 0 { Trace::Possible } else { Trace::None };
        }
        if let Stage::Asking { queued, offer, .. } = &mut self.stage {
            // Waiters that came together must not beat together ever after.
            let is_foreign = key.blocker.as_ref().is_some_and(Holder::is_foreign);
            let period = if is_foreign { FOREIGN_HEARTBEAT } else { HEARTBEAT } - HEARTBEAT_GRID;
            let early = queued.is_none().then(|| sent.jitter(self.lane, period * 4 / 5));
            let expiry = key.next_expiry.map_or(Time::NEVER, |left| now + left + ROUNDING);
            let ends = now + QUEUE_LIFE + QUEUE_LIFE / 100;
            let ask_at =
                expiry.min((sent + period - early.unwrap_or_default()).round_up(HEARTBEAT_GRID));
            let (floor, need) = (key.floor, Need::after(key));
            *queued =
                (callers > 0).then_some(Queued { basis: sent, floor, ask_at, ends, callers, need });
            *offer = offer.filter(|_| callers > 0);
        }
    }

    pub fn on_offer(&mut self, news: Offer) {
        match &mut self.stage {
            Stage::Asking { offer, .. } => *offer = Some(news),
            Stage::Closing(closing) => closing.moot_at = Time::NEVER,
            Stage::Holding(..) => {}
        }
    }

    /// An offer that can be believed, and the time that its lease counts from.
    pub fn take_offer(&mut self) -> Option<(Offer, Time)> {
        let Stage::Asking { queued: Some(queued), offer, .. } = &mut self.stage else {
            return None;
        };
        // An offer from before the ticket was last seen queued is for a lease that is over.
        Some((offer.take().filter(|offer| offer.token > queued.floor)?, queued.basis))
    }

    /// Starts to hold. False if the grant is of no use, because its caller or its time has gone.
    pub fn on_granted(
        &mut self,
        token: Token,
        grant: &Grant,
        claim: Option<&Claim>,
        now: Time,
    ) -> bool {
        self.trace = self.trace.max(Trace::Possible);
        let Some((id, claim)) = self.claim().zip(claim) else { return false };
        let valid_until = grant.valid_until(claim);
        if valid_until - now <= grant.length.min(claim.terms().ttl) / 3 {
            self.ask_again();
            return false;
        }
        let (cutoff, rivalled) = grant.cutoff.unwrap_or((Time::ZERO, false));
        let holding = Holding {
            token,
            passes: 0,
            valid_until,
            renew_at: grant.renew_at(claim),
            update_at: Time::NEVER,
            confirmed: Some(now),
            cutoff,
            rivalled,
            full: false,
            passed_on: false,
        };
        self.stage = Stage::Holding(id, holding);
        true
    }

    /// The store has written `length`, which a lease that was only handed over cannot claim.
    pub fn on_written(&mut self, length: Duration, claim: &Claim, now: Time) {
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        holding.full |= length >= claim.full_lease(now);
    }

    pub fn on_renewed(&mut self, token: Option<Token>, grant: &Grant, claim: &Claim, now: Time) {
        self.on_written(grant.length, claim, now);
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        holding.valid_until = holding.valid_until.max(grant.valid_until(claim));
        (holding.renew_at, holding.confirmed) = (grant.renew_at(claim), Some(now));
        if let Some(cutoff) = grant.cutoff {
            (holding.cutoff, holding.rivalled) = cutoff;
        }
        if let Some(token) = token {
            (holding.token, holding.passes) = (token, 0);
        }
    }

    /// It neither holds nor is known to be queued.
    pub fn ask_again(&mut self) {
        let Some(claim) = self.claim() else { return wrong_state() };
        self.stage = Stage::Asking { claim, queued: None, offer: None };
    }

    /// Makes it due by `at`.
    pub fn send_by(&mut self, at: Time) {
        match &mut self.stage {
            Stage::Holding(_, holding) => holding.update_at = at.min(holding.update_at),
            Stage::Asking { queued: Some(queued), .. } => {
                (queued.ask_at, queued.need) = (at.min(queued.ask_at), Need::Answer);
            }
            _ => wrong_state(),
        }
    }

    /// A `Stay` has found it queued.
    pub fn on_stayed(&mut self, sent: Time, key: &Snapshot, now: Time) {
        let Stage::Asking { queued: Some(before), .. } = self.stage else { return wrong_state() };
        self.on_blocked(before.callers, sent, key, now);
        if let Stage::Asking { queued: Some(queued), .. } = &mut self.stage {
            queued.basis = before.basis;
        }
    }

    /// A `Stay` did not find it. If it came too late to expect that, there is no offer to hurry for,
    /// and hurrying would only make other heartbeats late too.
    pub fn on_missed(&mut self, now: Time) {
        let Stage::Asking { queued: Some(queued), .. } = &mut self.stage else {
            return wrong_state();
        };
        let is_late = now >= queued.ends;
        (queued.ask_at, queued.need) = (now, if is_late { Need::Upkeep } else { Need::Answer });
    }

    /// There is a sign that the store no longer agrees that it holds.
    pub fn doubt(&mut self, now: Time) {
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        (holding.confirmed, holding.update_at) = (None, now);
    }

    pub fn pass_to(&mut self, heir: ClaimId) {
        match &mut self.stage {
            Stage::Holding(claim, holding) => {
                (*claim, holding.passes, holding.passed_on) = (heir, holding.passes + 1, true);
            }
            Stage::Asking { claim, .. } => *claim = heir,
            Stage::Closing(_) => wrong_state(),
        }
    }

    pub fn set_exit(&mut self, exit: Exit) {
        let Some(_) = self.claim() else { return wrong_state() };
        self.exit = exit;
    }

    /// It is closing, and no reservation is wanted any more.
    pub fn abandon_detach(&mut self) {
        let Stage::Closing(_) = self.stage else { return wrong_state() };
        self.exit = Exit::Release;
    }

    /// Its claim has gone. Whoever waits for the release is let go by `report_by`.
    pub fn close(&mut self, claim: &Claim, is_in_flight: bool, report_by: Time, now: Time) {
        let Some(_) = self.claim() else { return wrong_state() };
        let (min_hold_left, lease) = (claim.min_hold_left(now), claim.full_lease(now));
        let moot_at = match (&self.stage, self.trace, is_in_flight) {
            (Stage::Asking { queued: Some(queued), .. }, Trace::Possible, false) => queued.ends,
            _ => Time::NEVER,
        };
        self.stage = Stage::Closing(Closing {
            moot_at,
            ..Closing::new(min_hold_left, lease, report_by, now)
        });
    }

    /// Whether it is closing, and its entry has ended while the release waited for its turn.
    pub fn is_moot(&self, now: Time) -> bool {
        matches!(&self.stage, Stage::Closing(closing) if closing.moot_at <= now)
    }

    /// Whether it is closing, and its release has not been reported.
    pub fn is_awaited(&self) -> bool {
        matches!(self.stage, Stage::Closing(Closing { report: Report::Owed { .. }, .. }))
    }

    /// Moves a release that is awaited.
    pub fn release_at(&mut self, at: Time) {
        let Stage::Closing(closing) = &mut self.stage else { return wrong_state() };
        closing.send_at = at;
    }

    /// Its release was answered. False if a late request may yet undo that, so it is to be repeated.
    pub fn on_released(&mut self, now: Time) -> bool {
        let (Trace::Stray, Stage::Closing(closing)) = (self.trace, &mut self.stage) else {
            return true;
        };
        closing.abandon_at = closing.abandon_at.min(now + RELEASE_PERSISTENCE);
        (closing.send_at, self.exit) = (now + RELEASE_INTERVAL, Exit::Release);
        false
    }

    /// How its release was reported, if it has been.
    pub fn reported(&self) -> Option<ReleaseOutcome> {
        match self.stage {
            Stage::Closing(Closing { report: Report::Given(outcome), .. }) => Some(outcome),
            _ => None,
        }
    }

    fn owed(&mut self) -> Option<(&mut Time, &mut Option<(ReceiptId, Time)>)> {
        let Stage::Closing(Closing { report: Report::Owed { by, receipt }, .. }) = &mut self.stage
        else {
            wrong_state();
            return None;
        };
        Some((by, receipt))
    }

    /// The holder of `id` waits for its release, until `latest` at the latest.
    pub fn attach(&mut self, id: ReceiptId, latest: Time) {
        if let Some((_, receipt)) = self.owed() {
            *receipt = Some((id, latest));
        }
    }

    /// The receipt, if its holder can wait no longer.
    pub fn take_overdue_receipt(&mut self, now: Time) -> Option<ReceiptId> {
        self.owed()?.1.take_if(|(_, latest)| *latest <= now).map(|(id, _)| id)
    }

    /// Puts the report off until `at`, and says whether it is due all the same.
    pub fn postpone_report(&mut self, at: Time, now: Time) -> bool {
        self.owed().is_some_and(|(by, _)| {
            *by = at.max(*by);
            *by <= now
        })
    }

    /// Returns the receipt that waits for the report.
    pub fn report(&mut self, outcome: ReleaseOutcome) -> Option<ReceiptId> {
        let receipt = self.owed()?.1.map(|(id, _)| id);
        if let Stage::Closing(closing) = &mut self.stage {
            closing.report = Report::Given(outcome);
        }
        receipt
    }
}

impl Need {
    fn after(key: &Snapshot) -> Self {
        let has_one_holder = key.blocker.as_ref().is_some_and(|it| it.0.mode == Mode::Exclusive);
        // A store that counts this waiter and not its rivals has not been able to queue it.
        let is_unqueued = key.waiters > 0 && key.rival_wait.is_none();
        match key.next_expiry {
            Some(Duration::ZERO) => Self::Answer,
            _ if is_unqueued => Self::Answer,
            _ if has_one_holder => Self::Stay,
            _ => Self::Upkeep,
        }
    }
}

impl Closing {
    fn new(min_hold_left: Duration, lease: Duration, report_by: Time, now: Time) -> Self {
        Self {
            min_hold_until: now + min_hold_left,
            send_at: now,
            abandon_at: now + lease + RELEASE_PERSISTENCE,
            moot_at: Time::NEVER,
            report: Report::Owed { by: report_by, receipt: None },
        }
    }
}

impl Holding {
    pub fn fence(&self) -> i64 {
        self.token.0 * i64::from(CALLERS_PER_TOKEN) + i64::from(self.passes)
    }

    /// A token is no earlier than its grant by the store's clock, and so is this.
    pub fn latest_stamp(&self) -> Stamp {
        Stamp(self.token.0.unsigned_abs())
    }

    pub fn valid_until(&self) -> Time {
        self.valid_until
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn confirmed(&self) -> Option<Time> {
        self.confirmed
    }

    /// Whether a local caller that arrived then is next, and there is a fence left for it.
    pub fn can_serve(&self, arrived: Time) -> bool {
        arrived <= self.cutoff && self.passes + 1 < CALLERS_PER_TOKEN
    }

    /// Whether it will soon be unable to serve a caller that arrived then, unless it is renewed.
    pub fn is_running_out(&self, arrived: Time) -> bool {
        !self.rivalled && arrived > self.cutoff || self.passes > CALLERS_PER_TOKEN / 2
    }
}

#[cfg(test)]
mod tests {
    use super::super::claim::{Serial, Wait};
    use super::*;
    use crate::model::Terms;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn sent() -> (Ticket, Claim, Step) {
        let (terms, lane) = (Terms::new(Text::Static("T"), SECOND), LaneId::default());
        let wait = Wait::new(Time::NEVER, Time::NEVER, true, false, at(0));
        let claim =
            Claim::new(lane, Serial(1), terms, Mode::Exclusive, None, State::Waiting(wait, None));
        let mut ticket = Ticket::new(TicketNumber(1), lane, ClaimId::default(), None);
        let step = ticket.send(Some(&claim), 1, at(0));
        (ticket, claim, step)
    }

    #[test]
    fn a_lease_counts_from_its_request_and_one_that_is_nearly_over_is_not_used() {
        let grant = Grant { sent: at(0), length: SECOND, cutoff: None };
        let (mut ticket, claim, _) = sent();
        assert!(!ticket.on_granted(Token(5), &grant, Some(&claim), at(700)));
        assert!(ticket.on_granted(Token(5), &grant, Some(&claim), at(300)));
        assert_eq!((ticket.deadline(), ticket.due()), (at(988), at(0) + SECOND / 3));
    }

    #[test]
    fn only_an_offer_above_the_floor_is_believed() {
        let (mut ticket, ..) = sent();
        let key = Snapshot {
            floor: Token(5),
            rival_wait: None,
            next_expiry: None,
            last_expiry: SECOND,
            waiters: 1,
            blocker: None,
        };
        ticket.on_blocked(1, at(0), &key, at(0));
        for (token, believed) in [(5, false), (6, true)] {
            ticket.on_offer(Offer { token: Token(token), lead: Duration::ZERO });
            assert_eq!(ticket.take_offer().is_some(), believed);
        }
    }

    #[test]
    fn a_release_is_repeated_only_after_an_acquire_that_may_yet_arrive() {
        for in_doubt in [false, true] {
            let (mut ticket, claim, step) = sent();
            ticket.on_unanswered(&step, in_doubt, at(1));
            assert_eq!(ticket.may_be_in_store(), in_doubt);
            ticket.close(&claim, false, at(500), at(2));
            assert_eq!(ticket.on_released(at(3)), !in_doubt);
        }
    }
}
