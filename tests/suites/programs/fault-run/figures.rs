//! What a run amounted to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::history::{Ending, Fault, History, Key, Miss, Mode, Update};
use crate::name;
use crate::schedule::FaultKind;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Faults,
    OverlappingFaults,
    Acquisitions,
    InMode(Mode),
    MultiKey,
    MinHold,
    Reigns,
    Reservations,
    Computations,
    Replays,
    Cancelled,
    Lost,
    Missed(Miss),
    Updates,
    FencedOut,
}

impl Count {
    const LABELS: [(Self, &str); 19] = [
        (Self::Acquisitions, "acquisitions"),
        (Self::InMode(Mode::Exclusive), "  exclusive"),
        (Self::InMode(Mode::Shared), "  shared"),
        (Self::InMode(Mode::Permit), "  permits"),
        (Self::MultiKey, "  of several keys"),
        (Self::MinHold, "  with min_hold"),
        (Self::Reigns, "  reigns"),
        (Self::Reservations, "  reservations resumed"),
        (Self::Cancelled, "  cancelled while held"),
        (Self::Lost, "  lost"),
        (Self::Missed(Miss::Busy), "calls busy"),
        (Self::Missed(Miss::Unavailable), "calls unavailable"),
        (Self::Missed(Miss::Cancelled), "calls cancelled"),
        (Self::Computations, "values computed"),
        (Self::Replays, "values replayed"),
        (Self::Updates, "updates acknowledged"),
        (Self::FencedOut, "updates fenced out"),
        (Self::Faults, "faults"),
        (Self::OverlappingFaults, "  during another fault"),
    ];
}

#[derive(Clone, Copy, Default)]
struct FaultFigures {
    count: usize,
    longest: Duration,
    longest_recovery: Duration,
}

#[derive(Default)]
pub struct Figures {
    counts: BTreeMap<Count, usize>,
    faults: BTreeMap<FaultKind, FaultFigures>,
}

impl Figures {
    pub fn of_calls(history: &History) -> Self {
        let mut figures = Self::default();
        for hold in &history.holds {
            let key = hold.grants[0].key;
            let traits = [
                Some(Count::Acquisitions),
                Some(Count::InMode(hold.mode)),
                (hold.grants.len() > 1).then_some(Count::MultiKey),
                hold.min_hold.map(|_| Count::MinHold),
                (key == Key::LEADER).then_some(Count::Reigns),
                (Key::RESERVED.contains(&key.0) && hold.ending == Ending::Finished)
                    .then_some(Count::Reservations),
                (hold.ending == Ending::Cancelled).then_some(Count::Cancelled),
                (hold.ending == Ending::Lost).then_some(Count::Lost),
            ];
            let updates = hold.grants.iter().map(|grant| match grant.update {
                Update::Acknowledged(_) => Some(Count::Updates),
                Update::FencedOut => Some(Count::FencedOut),
                Update::Unknown => None,
            });
            traits.into_iter().chain(updates).flatten().for_each(|count| figures.note(count));
        }
        history.misses.iter().for_each(|&miss| figures.note(Count::Missed(miss)));
        figures.counts.insert(Count::Computations, history.computations.len());
        figures.counts.insert(Count::Replays, history.replays.len());
        figures
    }

    pub fn note(&mut self, count: Count) {
        *self.counts.entry(count).or_default() += 1;
    }

    pub fn get(&self, count: Count) -> usize {
        self.counts.get(&count).copied().unwrap_or(0)
    }

    pub fn note_fault(&mut self, fault: &Fault, recovery: Duration) {
        self.note(Count::Faults);
        if fault.overlapped {
            self.note(Count::OverlappingFaults);
        }
        let longest = fault.ended.since(fault.began);
        self.add_faults(fault.kind, FaultFigures { count: 1, longest, longest_recovery: recovery });
    }

    pub fn add(&mut self, other: &Self) {
        for (&count, number) in &other.counts {
            *self.counts.entry(count).or_default() += number;
        }
        other.faults.iter().for_each(|(&kind, &figures)| self.add_faults(kind, figures));
    }

    fn add_faults(&mut self, kind: FaultKind, more: FaultFigures) {
        let figures = self.faults.entry(kind).or_default();
        figures.count += more.count;
        figures.longest = figures.longest.max(more.longest);
        figures.longest_recovery = figures.longest_recovery.max(more.longest_recovery);
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (count, label) in Count::LABELS {
            writeln!(f, "  {label:24}{:>9}", self.get(count))?;
        }
        for (kind, FaultFigures { count, longest, longest_recovery }) in &self.faults {
            writeln!(
                f,
                "    {:22}{count:>9}   lasted up to {:.2} s, then progress within {:.2} s",
                name(kind),
                longest.as_secs_f64(),
                longest_recovery.as_secs_f64(),
            )?;
        }
        Ok(())
    }
}
