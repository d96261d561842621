//! A value that was stored is not computed again while Redis keeps it.

use std::collections::BTreeMap;

use super::{EXPIRY_ROUNDING, Verdict, Violation};
use crate::history::{Computation, Fault, History, Moment, REMEMBER, Replay};
use crate::schedule::FaultKind::{FailoverForced, PrimaryFrozen, PrimaryKilled};

impl Verdict {
    /// A replay shows that its value had been stored by then.
    pub(super) fn check_values(&mut self, history: &History) {
        let mut first_seen = BTreeMap::new();
        for &Replay { key, computed, at } in &history.replays {
            let seen = first_seen.entry((key, computed)).or_insert(at);
            *seen = at.min(*seen);
        }
        for &Computation { key, at } in &history.computations {
            let oldest_kept =
                Moment(at.0.saturating_sub((REMEMBER - EXPIRY_ROUNDING).as_micros() as u64));
            for (&(_, computed), &seen) in first_seen.range((key, oldest_kept)..(key, at)) {
                let may_be_lost = |fault| loses_value(fault, computed, seen, at);
                if seen < at && !history.faults.iter().any(may_be_lost) {
                    self.report(Violation::ComputedAgain, || {
                        format!("on key {key} at {at:?}: {computed:?} was replayed at {seen:?}")
                    });
                }
            }
        }
    }
}

/// A wipe loses any value. A failover may lose one that was read before a replica had it.
fn loses_value(fault: &Fault, computed: Moment, seen: Moment, missed: Moment) -> bool {
    match (&fault.amnesia, fault.kind) {
        (Some(wipe), _) => wipe.start <= missed && computed <= wipe.end,
        (None, PrimaryKilled | PrimaryFrozen | FailoverForced) => {
            fault.began <= seen.plus(crate::worker::IO_TIMEOUT) && computed <= fault.ended
        }
        (None, _) => false,
    }
}
