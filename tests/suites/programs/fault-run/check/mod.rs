//! Holds a history against the lock's promises.

#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::figures::Figures;
use crate::history::{History, Hold, Key, Mode, Moment, PERMITS, Update, WORKERS};
use crate::ledger::Balance;

const EXAMPLES_KEPT: usize = 3;

/// Redis counts expiry in whole milliseconds.
const EXPIRY_ROUNDING: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    LostUpdate,
    Overlap,
    TooManyPermits,
    TokenOutOfOrder,
    ComputedAgain,
    NoProgress,
    KeyLeft,
    UnexpectedError,
}

#[derive(Default)]
pub struct Evidence {
    count: usize,
    examples: Vec<String>,
}

pub struct Verdict {
    pub figures: Figures,
    pub violations: BTreeMap<Violation, Evidence>,
}

/// The time for which one hold was certain to have one key.
#[derive(Clone, Copy)]
struct Tenure<'a> {
    hold: &'a Hold,
    fence: i64,
    until: Moment,
}

pub fn check(history: &History, balances: &[Balance], keys_left: &[String]) -> Verdict {
    let mut verdict = Verdict { figures: Figures::of_calls(history), violations: BTreeMap::new() };
    let mut holds: Vec<_> = history.holds.iter().collect();
    holds.sort_by_key(|hold| hold.entered);

    let mut holds_of: BTreeMap<Key, Vec<&Hold>> = BTreeMap::new();
    for &hold in &holds {
        hold.grants.iter().for_each(|grant| holds_of.entry(grant.key).or_default().push(hold));
    }
    for (&key, holds) in &holds_of {
        let tenures: Vec<_> = holds.iter().filter_map(|hold| tenure(hold, key)).collect();
        verdict.check_exclusion(key, &tenures);
        verdict.check_tokens(key, &tenures);
    }
    for balance in balances {
        verdict.check_updates(balance, holds_of.entry(balance.key).or_default());
    }
    verdict.check_values(history);
    for fault in &history.faults {
        let later = &holds[holds.partition_point(|hold| hold.entered < fault.ended)..];
        let recovery = time_to_progress(later.iter().copied(), fault.ended);
        verdict.figures.note_fault(fault, recovery.unwrap_or_default());
        if recovery.is_none() {
            verdict.report(Violation::NoProgress, || format!("after {fault:?}"));
        }
    }
    keys_left.iter().for_each(|key| verdict.report(Violation::KeyLeft, || key.clone()));
    for error in &history.errors {
        verdict.report(Violation::UnexpectedError, || error.clone());
    }
    verdict
}

/// How long after `since` every worker had held a lock, and every hot key was updated.
pub fn time_to_progress<'a>(
    holds: impl IntoIterator<Item = &'a Hold>,
    since: Moment,
) -> Option<Duration> {
    let mut workers: BTreeSet<_> = (0..WORKERS).collect();
    let mut keys: BTreeSet<_> = Key::HOT.map(Key).collect();
    let mut fresh =
        holds.into_iter().filter(|hold| hold.entered >= since && hold.confirmed.is_some());
    let last = fresh.find(|hold| {
        workers.remove(&hold.worker);
        for grant in &hold.grants {
            if matches!(grant.update, Update::Acknowledged(_)) {
                keys.remove(&grant.key);
            }
        }
        workers.is_empty() && keys.is_empty()
    });
    last.map(|hold| hold.entered.since(since))
}

fn tenure(hold: &Hold, key: Key) -> Option<Tenure<'_>> {
    let fence = hold.grants.iter().find(|grant| grant.key == key)?.fence;
    // `min_hold` runs from the grant, which is no earlier than the call.
    let kept = hold.min_hold.unwrap_or_default().saturating_sub(EXPIRY_ROUNDING);
    let until = hold.confirmed?.max(hold.asked.plus(kept));
    Some(Tenure { hold, fence, until })
}

fn conflict(one: Mode, other: Mode) -> bool {
    one != other || one == Mode::Exclusive
}

fn list<'a>(key: Key, holds: impl IntoIterator<Item = &'a Hold>) -> String {
    let lines: String = holds.into_iter().map(|hold| format!("\n      {hold:?}")).collect();
    format!("on key {key}{lines}")
}

impl Verdict {
    fn report(&mut self, violation: Violation, describe: impl FnOnce() -> String) {
        let evidence = self.violations.entry(violation).or_default();
        evidence.count += 1;
        if evidence.examples.len() < EXAMPLES_KEPT {
            evidence.examples.push(describe());
        }
    }

    /// `tenures` are in order of entry.
    fn check_exclusion(&mut self, key: Key, tenures: &[Tenure]) {
        let mut inside: Vec<Tenure> = Vec::new();
        for &new in tenures {
            inside.retain(|old| old.until > new.hold.entered);
            for old in inside.iter().filter(|old| conflict(old.hold.mode, new.hold.mode)) {
                self.report(Violation::Overlap, || list(key, [old.hold, new.hold]));
            }
            inside.push(new);
            if new.hold.mode == Mode::Permit {
                let permits = inside.iter().filter(|tenure| tenure.hold.mode == Mode::Permit);
                if permits.clone().count() > PERMITS {
                    let holds = permits.map(|tenure| tenure.hold);
                    self.report(Violation::TooManyPermits, || list(key, holds));
                }
            }
        }
    }

    /// A hold was granted after every conflicting one that entered before it. Holds that can run
    /// together may enter in either order, and are not compared.
    fn check_tokens(&mut self, key: Key, tenures: &[Tenure]) {
        let mut highest: BTreeMap<Mode, Tenure> = BTreeMap::new();
        for &new in tenures {
            let rivals = highest.values().filter(|old| conflict(old.hold.mode, new.hold.mode));
            if let Some(old) = rivals.max_by_key(|old| old.fence)
                && old.fence >= new.fence
            {
                self.report(Violation::TokenOutOfOrder, || list(key, [old.hold, new.hold]));
            }
            if highest.get(&new.hold.mode).is_none_or(|old| old.fence <= new.fence) {
                highest.insert(new.hold.mode, new);
            }
        }
    }

    /// No fault excuses a lost update: the fence must prevent it even where the lock could not.
    fn check_updates(&mut self, balance: &Balance, holds: &[&Hold]) {
        let mut authors = BTreeMap::new();
        for &hold in holds {
            for grant in hold.grants.iter().filter(|grant| grant.key == balance.key) {
                if let Update::Acknowledged(value) = grant.update
                    && let Some(earlier) = authors.insert(value, hold)
                {
                    self.report(Violation::LostUpdate, || list(balance.key, [earlier, hold]));
                }
            }
        }
        // The ledger's own count also covers writes whose authors did not live to record them.
        let highest = authors.keys().last().copied().unwrap_or(0);
        if balance.value != balance.writes || balance.value < highest {
            let describe = || format!("{balance:?}, with {highest} acknowledged");
            self.report(Violation::LostUpdate, describe);
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.figures.fmt(f)?;
        for (violation, Evidence { count, examples }) in &self.violations {
            writeln!(f, "  VIOLATION {violation:?}: {count}")?;
            examples.iter().try_for_each(|example| writeln!(f, "    {example}"))?;
        }
        Ok(())
    }
}
