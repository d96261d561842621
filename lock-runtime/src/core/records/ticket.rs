//! What stands for a claim in the store: asking, queued, holding, closing.

use std::time::Duration;

use super::claim::{Claim, ClaimId, State};
use super::receipts::{ReceiptId, ReleaseOutcome};
use crate::model::{Mode, TicketNumber, Time};
use crate::store::{LaneId, Offer, Step, Token};

/// How often a queued ticket is kept alive. This is also the poll for what publishes nothing.
pub const HEARTBEAT: Duration = Duration::from_millis(500);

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
    /// When the last request that found it queued was sent. An offer's lease counts from here.
    basis: Time,
    floor: Token,
    ask_at: Time,
    /// How many callers the store thinks that it stands for.
    callers: usize,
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
    report: Report,
}

/// Whether callers and `shutdown` still wait for a release.
enum Report {
    Owed { by: Time, receipt: Option<ReceiptId> },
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
    pub fn new(number: TicketNumber, lane: LaneId, claim: ClaimId) -> Self {
        let stage = Stage::Asking { claim, queued: None, offer: None };
        Self { number, lane, stage, trace: Trace::None }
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
            Stage::Closing(Closing { report: Report::Owed { by, .. }, .. }) => *by,
            Stage::Closing(closing) => closing.abandon_at,
        }
    }

    /// Its step in a request that goes out now. In the queue it stands for `callers`.
    pub fn send(&mut self, claim: Option<&Claim>, callers: usize, now: Time) -> Step {
        let ticket = self.number;
        match (&mut self.stage, claim) {
            (Stage::Closing(closing), _) => {
                Step::Release { ticket, min_hold_left: closing.min_hold_until - now }
            }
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
                Step::Acquire {
                    ticket,
                    mode: claim.mode(),
                    lease: if wait.last_key { claim.full_lease(now) } else { claim.short_lease() },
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
            self.trace = Trace::None;
        }
    }

    /// The store has it in its queue for `callers`, or, with none, has turned it away.
    pub fn on_blocked(&mut self, callers: usize, sent: Time, floor: Token, expiry: Time) {
        if self.trace != Trace::Stray {
            self.trace = if callers > 0 { Trace::Possible } else { Trace::None };
        }
        if let Stage::Asking { queued, offer, .. } = &mut self.stage {
            // Waiters that came together must not beat together ever after.
            let early = queued.is_none().then(|| sent.jitter(self.lane, HEARTBEAT * 4 / 5));
            let ask_at = expiry.min(sent + HEARTBEAT - early.unwrap_or_default());
            *queued = (callers > 0).then_some(Queued { basis: sent, floor, ask_at, callers });
            *offer = offer.filter(|_| callers > 0);
        }
    }

    pub fn on_offer(&mut self, news: Offer) {
        if let Stage::Asking { offer, .. } = &mut self.stage {
            *offer = Some(news);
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
        self.holding_mut()
            .into_iter()
            .for_each(|held| held.full |= length >= claim.full_lease(now));
    }

    pub fn on_renewed(&mut self, token: Option<Token>, grant: &Grant, claim: &Claim, now: Time) {
        self.on_written(grant.length, claim, now);
        let Some(holding) = self.holding_mut() else { return };
        holding.valid_until = holding.valid_until.max(grant.valid_until(claim));
        (holding.renew_at, holding.confirmed) = (grant.renew_at(claim), Some(now));
        grant.cutoff.into_iter().for_each(|cutoff| (holding.cutoff, holding.rivalled) = cutoff);
        token.into_iter().for_each(|token| (holding.token, holding.passes) = (token, 0));
    }

    /// Returns the fence, if it holds.
    pub fn set_token(&mut self, token: Token) -> Option<i64> {
        let holding = self.holding_mut()?;
        (holding.token, holding.passes) = (token, 0);
        Some(holding.fence())
    }

    /// It neither holds nor is known to be queued.
    pub fn ask_again(&mut self) {
        if let Some(claim) = self.claim() {
            self.stage = Stage::Asking { claim, queued: None, offer: None };
        }
    }

    /// Makes it due by `at`, if it holds or is queued.
    pub fn send_by(&mut self, at: Time) {
        match &mut self.stage {
            Stage::Holding(_, Holding { update_at: due, .. })
            | Stage::Asking { queued: Some(Queued { ask_at: due, .. }), .. } => *due = at.min(*due),
            _ => {}
        }
    }

    /// There is a sign that the store no longer agrees.
    pub fn doubt(&mut self, now: Time) {
        self.holding_mut()
            .into_iter()
            .for_each(|held| (held.confirmed, held.update_at) = (None, now));
    }

    pub fn pass_to(&mut self, heir: ClaimId) {
        if let Stage::Holding(claim, holding) = &mut self.stage {
            (*claim, holding.passes, holding.passed_on) = (heir, holding.passes + 1, true);
        }
    }

    /// Its claim has gone. Whoever waits for the release is let go by `report_by`.
    pub fn close(&mut self, claim: &Claim, report_by: Time, now: Time) {
        self.stage = Stage::Closing(Closing {
            min_hold_until: now + claim.min_hold_left(now),
            send_at: now,
            abandon_at: now + claim.full_lease(now) + RELEASE_PERSISTENCE,
            report: Report::Owed { by: report_by, receipt: None },
        });
    }

    /// Moves a release that is still to be reported.
    pub fn release_at(&mut self, at: Time) {
        if let Stage::Closing(Closing { send_at, report: Report::Owed { .. }, .. }) =
            &mut self.stage
        {
            *send_at = at;
        }
    }

    /// Its release was answered. False if a late request may yet undo that, so it is to be repeated.
    pub fn on_released(&mut self, now: Time) -> bool {
        let (Trace::Stray, Stage::Closing(closing)) = (self.trace, &mut self.stage) else {
            return true;
        };
        closing.abandon_at = closing.abandon_at.min(now + RELEASE_PERSISTENCE);
        closing.send_at = now + HEARTBEAT * 2;
        false
    }

    /// How its release was reported, if it has been.
    pub fn reported(&self) -> Option<ReleaseOutcome> {
        match self.stage {
            Stage::Closing(Closing { report: Report::Given(outcome), .. }) => Some(outcome),
            _ => None,
        }
    }

    pub fn attach(&mut self, id: ReceiptId) {
        if let Stage::Closing(Closing { report: Report::Owed { receipt, .. }, .. }) =
            &mut self.stage
        {
            *receipt = Some(id);
        }
    }

    pub fn report_by(&mut self, at: Time) {
        if let Stage::Closing(Closing { report: Report::Owed { by, .. }, .. }) = &mut self.stage {
            *by = at.min(*by);
        }
    }

    /// `Some` if a report was owed, with the receipt that waits for it.
    pub fn report(&mut self, outcome: ReleaseOutcome) -> Option<Option<ReceiptId>> {
        let Stage::Closing(Closing { report, .. }) = &mut self.stage else { return None };
        let &mut Report::Owed { receipt, .. } = report else { return None };
        *report = Report::Given(outcome);
        Some(receipt)
    }
}

impl Holding {
    pub fn fence(&self) -> i64 {
        self.token.0 * i64::from(CALLERS_PER_TOKEN) + i64::from(self.passes)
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
    use crate::model::{Terms, Text};

    const SECOND: Duration = Duration::from_secs(1);

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn sent() -> (Ticket, Claim, Step) {
        let (terms, lane) = (Terms::new(Text::Static("T"), SECOND), LaneId::default());
        let wait = Wait::new(Time::NEVER, Time::NEVER, true, false, at(0));
        let claim = Claim::new(lane, Serial(1), terms, Mode::Exclusive, None, wait);
        let mut ticket = Ticket::new(TicketNumber(1), lane, ClaimId::default());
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
        ticket.on_blocked(1, at(0), Token(5), Time::NEVER);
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
            ticket.close(&claim, at(500), at(2));
            assert_eq!(ticket.on_released(at(3)), !in_doubt);
        }
    }
}
