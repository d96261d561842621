use super::*;
use crate::history::{Computation, Ending, Fault, Grant, Replay};
use crate::schedule::FaultKind;
use Mode::{Exclusive, Permit, Shared};
use std::ops::Range;

fn at(millis: u64) -> Moment {
    Moment(millis * 1000)
}

fn hold(mode: Mode, fence: i64, millis: Range<u64>) -> Hold {
    Hold {
        worker: 0,
        mode,
        grants: vec![Grant { key: Key(0), fence, update: Update::Unknown }],
        min_hold: None,
        asked: at(millis.start),
        entered: at(millis.start),
        confirmed: Some(at(millis.end)),
        ending: Ending::Finished,
    }
}

fn wrote(value: u64, mut hold: Hold) -> Hold {
    hold.grants[0].update = Update::Acknowledged(value);
    hold
}

fn history(holds: impl Into<Vec<Hold>>) -> History {
    History { holds: holds.into(), ..History::default() }
}

fn broken(verdict: Verdict) -> Vec<Violation> {
    verdict.violations.into_keys().collect()
}

fn broken_by(holds: impl Into<Vec<Hold>>) -> Vec<Violation> {
    broken(check(&history(holds), &[], &[]))
}

/// The holds, a wipe at 50 ms, and progress at 1 s.
fn wiped(holds: impl Into<Vec<Hold>>) -> History {
    let mut history = history(holds);
    let amnesia = Some(at(50)..at(51));
    history.faults.push(Fault {
        kind: FaultKind::ServerWiped,
        began: at(50),
        ended: at(55),
        overlapped: false,
        amnesia,
    });
    for key in Key::HOT {
        let mut hold = wrote(1, hold(Exclusive, 100, 1000..1001));
        (hold.worker, hold.grants[0].key) = (usize::from(key) % WORKERS, Key(key));
        history.holds.push(hold);
    }
    history
}

#[test]
fn only_readers_or_permit_holders_may_overlap() {
    for first in [Exclusive, Shared, Permit] {
        for second in [Exclusive, Shared, Permit] {
            let allowed = matches!((first, second), (Shared, Shared) | (Permit, Permit));
            let expected = Vec::from_iter((!allowed).then_some(Violation::Overlap));
            assert_eq!(broken_by([hold(first, 1, 0..10), hold(second, 2, 9..20)]), expected);
            assert_eq!(broken_by([hold(first, 1, 0..10), hold(second, 2, 11..20)]), []);
        }
    }
}

#[test]
fn a_hold_that_was_never_confirmed_overlaps_nothing() {
    let stale = Hold { confirmed: None, ..hold(Exclusive, 1, 5..6) };
    assert_eq!(broken_by([hold(Exclusive, 2, 0..10), stale]), []);
}

#[test]
fn min_hold_extends_a_hold() {
    let kept = Hold { min_hold: Some(Duration::from_millis(30)), ..hold(Exclusive, 1, 0..1) };
    assert_eq!(broken_by([kept.clone(), hold(Exclusive, 2, 20..21)]), [Violation::Overlap]);
    assert_eq!(broken_by([kept, hold(Exclusive, 2, 30..31)]), []);
}

#[test]
fn one_permit_too_many_is_found() {
    assert_eq!(broken_by(vec![hold(Permit, 1, 0..10); PERMITS]), []);
    assert_eq!(broken_by(vec![hold(Permit, 1, 0..10); PERMITS + 1]), [Violation::TooManyPermits]);
}

#[test]
fn a_token_that_does_not_rise_is_found_even_after_a_wipe() {
    let holds = [hold(Shared, 7, 0..10), hold(Exclusive, 7, 60..70)];
    assert_eq!(broken(check(&wiped(holds), &[], &[])), [Violation::TokenOutOfOrder]);
}

#[test]
fn a_wipe_excuses_no_overlap() {
    for start in [0, 45, 52] {
        let beside = wiped([1, 2].map(|fence| hold(Exclusive, fence, start..start + 10)));
        assert_eq!(broken(check(&beside, &[], &[])), [Violation::Overlap]);
    }
}

#[test]
fn a_lost_update_is_found_in_the_history_or_the_ledger() {
    let judge = |second, value, writes| {
        let holds = [wrote(1, hold(Exclusive, 1, 0..1)), wrote(second, hold(Exclusive, 2, 2..3))];
        broken(check(&history(holds), &[Balance { key: Key(0), value, writes }], &[]))
    };
    assert_eq!(judge(2, 2, 2), []);
    for (second, value, writes) in [(1, 2, 2), (2, 2, 3), (2, 1, 1)] {
        assert_eq!(judge(second, value, writes), [Violation::LostUpdate]);
    }
}

#[test]
fn a_stuck_key_or_worker_is_no_progress() {
    let mut stuck_key = wiped([]);
    stuck_key.holds.pop();
    let mut stuck_worker = wiped([]);
    stuck_worker.holds.iter_mut().for_each(|hold| hold.worker = hold.worker.max(1));
    for history in [stuck_key, stuck_worker] {
        assert_eq!(broken(check(&history, &[], &[])), [Violation::NoProgress]);
    }
}

#[test]
fn keys_left_and_unexpected_errors_fail_the_run() {
    let history = History { errors: vec!["Denied".into()], ..History::default() };
    let verdict = check(&history, &[], &[Key(0).in_redis()]);
    assert_eq!(broken(verdict), [Violation::KeyLeft, Violation::UnexpectedError]);
}

#[test]
fn a_value_that_was_replayed_is_not_computed_again_until_it_ends_or_is_wiped() {
    let again = |mut history: History, millis| {
        history.replays.push(Replay { key: Key(0), computed: at(10), at: at(30) });
        history.computations =
            [10, millis].map(|millis| Computation { key: Key(0), at: at(millis) }).into();
        broken(check(&history, &[], &[])).contains(&Violation::ComputedAgain)
    };
    assert_eq!(
        [20, 40, 1000, 1010].map(|millis| again(history([]), millis)),
        [false, true, true, false]
    );
    assert_eq!([40, 60].map(|millis| again(wiped([]), millis)), [true, false]);
}
