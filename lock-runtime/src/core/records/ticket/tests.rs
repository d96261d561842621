use super::super::{Serial, Stage, Wait};
use super::*;
use crate::model::{Mode, Terms};
use crate::store::Snapshot;

const SECOND: Duration = Duration::from_secs(1);

fn at(millis: u64) -> Time {
    Time::ZERO + Duration::from_millis(millis)
}

fn sent() -> (Ticket, Claim, Step) {
    let (terms, lane) = (Terms::new(Text::Static("T"), SECOND), LaneId::default());
    let wait = Wait::new(Time::NEVER, Time::NEVER, Stage::Alone, false, at(0));
    let claim =
        Claim::new(lane, Serial(1), terms, Mode::Exclusive, None, ClaimState::Waiting(wait, None));
    let mut ticket = Ticket::new(TicketNumber(1), lane, ClaimId::default(), None);
    let step = ticket.send(Some(&claim), 1, at(0));
    (ticket, claim, step)
}

#[test]
fn a_lease_counts_from_its_request_and_one_that_is_nearly_over_is_not_used() {
    let grant =
        Grant { sent: at(0), length: SECOND, cutoff: None, taken_until: at(0), floor: Token(0) };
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
        ticket.on_offer(Offer { token: Token(token), head_start: Duration::ZERO });
        assert_eq!(ticket.take_offer().is_some(), believed);
    }
}

#[test]
fn a_release_is_repeated_only_after_an_acquire_that_may_yet_arrive() {
    for may_have_arrived in [false, true] {
        let (mut ticket, claim, step) = sent();
        ticket.on_unanswered(&step, may_have_arrived, at(1));
        assert_eq!(ticket.may_be_in_store(), may_have_arrived);
        ticket.close(&claim, SECOND, at(2));
        assert_eq!(ticket.on_released(at(3)), !may_have_arrived);
    }
}
