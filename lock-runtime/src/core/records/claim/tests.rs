use std::time::Duration;

use super::*;
use crate::core::records::Stage;
use crate::model::Text;

fn at(millis: u64) -> Time {
    Time::ZERO + Duration::from_millis(millis)
}

fn claim() -> Claim {
    let terms = Terms::new(Text::Static("T"), Duration::from_secs(1));
    let wait = Wait::new(Time::NEVER, Time::NEVER, Stage::Alone, false, at(0));
    let state = ClaimState::Waiting(wait, None);
    Claim::new(LaneId::default(), Serial(1), terms, Mode::Exclusive, None, state)
}

#[test]
fn only_the_first_unanswered_nudge_starts_the_clock() {
    let mut claim = claim();
    assert_eq!(claim.wait().unwrap().ignored_at(), Time::NEVER);
    [300, 900].into_iter().for_each(|now| drop(claim.nudge(at(now))));
    assert_eq!(claim.wait().unwrap().ignored_at(), at(2300));
    claim.on_poll(at(1100));
    let wait = claim.wait().unwrap();
    assert_eq!((wait.nudge_at(), wait.ignored_at()), (at(1800), Time::NEVER));
}

#[test]
#[should_panic = "wrong state"]
fn a_transition_in_a_wrong_state_fails() {
    claim().degrade();
}

#[test]
fn the_last_guard_stays_and_a_long_hold_is_reported_once() {
    let mut claim = claim();
    assert!(!claim.add_guard());
    claim.offer(OfferBasis::Ticket(TicketId::default()), 7, at(0));
    assert_eq!(claim.start(at(0)).fence, 7);
    assert!(claim.add_guard() && claim.drop_spare_guard() && !claim.drop_spare_guard());
    let reports = [900, 1100, 1200].map(|now| claim.take_long_hold(at(now)).is_some());
    assert_eq!(reports, [false, true, false]);
}
