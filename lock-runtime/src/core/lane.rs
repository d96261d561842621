use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{ClaimId, TicketId};
use crate::model::{Holder, TicketNumber, Time};
use crate::store::{Fault, FaultKind};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LaneKey {
    pub name: Arc<str>,
    /// Calls that re-enter one hold take turns in a lane of their own, which the store never sees.
    pub within: Option<ClaimId>,
}

/// This service's business with one key. At most one request is in flight for it, so the store
/// sees its steps in order.
pub(super) struct Lane {
    pub key: LaneKey,
    /// Claims that are offered, started or cooling.
    pub holders: SmallVec<[ClaimId; 2]>,
    /// In the order of their numbers.
    pub tickets: SmallVec<[TicketId; 2]>,
    /// Present while any claim is pending.
    pub line: Option<Box<Line>>,
    /// Present from a failed request until the next success.
    pub trouble: Option<Box<Trouble>>,
    pub last_sent: Time,
    pub timer: Time,
    pub in_flight: bool,
    /// Listed in `Core::ready`.
    pub ready: bool,
    /// The store last showed others wanting the key.
    pub contended: bool,
    /// It has had a reader or a permit holder.
    pub grouped: bool,
}

#[derive(Default)]
pub(super) struct Line {
    pub waiting: BTreeMap<u64, ClaimId>,
    pub trying: BTreeMap<u64, ClaimId>,
    /// Some claim in `trying` is in no request yet.
    pub unasked: bool,
    /// Pending claims with `fail_open`.
    pub fail_open: usize,
    /// Some waiter may prove to be past its `max_waiters` when the store answers.
    pub crowded: bool,
    /// How many waiters the store was last told of.
    pub reported: usize,
    pub blocker: Option<Holder>,
    /// Until when a holder that was seen elsewhere may have its lease.
    pub blocked_until: Time,
    /// A ticket of ours that a late request revived after its release.
    pub orphan: Option<TicketNumber>,
}

pub(super) struct Trouble {
    pub fault: Fault,
    pub failures: u32,
    pub retry_at: Time,
}

impl Lane {
    pub fn new(key: LaneKey) -> Self {
        Self {
            key,
            holders: SmallVec::new(),
            tickets: SmallVec::new(),
            line: None,
            trouble: None,
            last_sent: Time::ZERO,
            timer: Time::NEVER,
            in_flight: false,
            ready: false,
            contended: false,
            grouped: false,
        }
    }

    pub fn is_nested(&self) -> bool {
        self.key.within.is_some()
    }

    pub fn fault_kind(&self) -> Option<FaultKind> {
        self.trouble.as_ref().map(|trouble| trouble.fault.kind)
    }

    pub fn waiting(&self) -> impl Iterator<Item = ClaimId> {
        self.line.iter().flat_map(|line| line.waiting.values().copied())
    }

    pub fn trying(&self) -> impl Iterator<Item = ClaimId> {
        self.line.iter().flat_map(|line| line.trying.values().copied())
    }

    pub fn waiters(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.waiting.len())
    }

    /// A new caller or release deserves an attempt of its own.
    pub fn cut_backoff(&mut self) {
        if let Some(trouble) = &mut self.trouble {
            trouble.retry_at = Time::ZERO;
        }
    }

    pub fn take_empty_line(&mut self) -> Option<Box<Line>> {
        self.line.take_if(|line| line.waiting.is_empty() && line.trying.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_none() && self.holders.is_empty() && self.tickets.is_empty() && !self.in_flight
    }
}
