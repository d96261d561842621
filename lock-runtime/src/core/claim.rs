use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::{LaneId, TicketId};
use crate::model::{LockError, Mode, Terms, Time};
use crate::store::QUEUE_LIFE;

slotmap::new_key_type! {
    pub(crate) struct ClaimId;
}

/// One caller's wish for one key, and then its hold on it.
pub(super) struct Claim {
    /// Null once the claim is refused or skipped.
    pub lane: LaneId,
    pub terms: Terms,
    /// The mode that was asked for, which is what calls nested in this one may rely on.
    pub strength: Mode,
    pub phase: Phase,
    pub standing: Standing,
    pub ticket: Option<TicketId>,
    /// The hold that this claim re-enters, and keeps from being released.
    pub outer: Option<ClaimId>,
    /// Zero until the claim is offered, and where the store granted nothing.
    pub fence: i64,
    /// Made inside a body of this service, so `shutdown` lets it through.
    pub nested: bool,
    /// Present until the claim starts.
    pub wait: Option<Box<Wait>>,
    pub timer: Time,
}

pub(super) struct Wait {
    pub arrived: Time,
    pub deadline: Time,
    /// When to stop waiting for the store's answer.
    pub give_up: Time,
    /// The caller needs no other key, so it will start as soon as it is offered this one.
    pub firm: bool,
    pub attention: Attention,
    /// When it was let through for want of the store.
    pub degraded: Time,
    pub waker: Option<Waker>,
}

/// Whether anyone still polls a claim.
#[derive(Clone, Copy)]
pub(super) enum Attention {
    Polled(Time),
    /// Woken at this time, and not polled since.
    Nudged(Time),
}

pub(super) enum Phase {
    /// In the lane's line, under this number.
    Waiting(u64),
    /// The next answer from the store is final.
    Trying {
        number: u64,
        asked: bool,
    },
    /// The key is the caller's if it comes for it.
    Offered,
    Started {
        since: Time,
        keep_until: Time,
        /// Guards and nested claims that delay the release.
        keepers: u32,
        reported_long: bool,
    },
    /// Released under `min_hold`, and remembered in case the store cannot enforce it.
    Cooling {
        until: Time,
    },
    Refused(Box<LockError>),
    /// The offer lapsed. The caller may queue again.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Held,
    /// Running under `fail_open`, with nothing in the store to rely on.
    Degraded,
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Expired,
    Removed,
    MaxHold,
    Released,
}

impl Claim {
    pub fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_) | Phase::Trying { .. })
    }

    pub fn is_firm(&self) -> bool {
        self.wait.as_ref().is_none_or(|wait| wait.firm)
    }

    pub fn arrived(&self) -> Time {
        self.wait.as_ref().map_or(Time::ZERO, |wait| wait.arrived)
    }

    /// The lease that a running body needs, which covers what is left of its `min_hold`.
    pub fn full_lease(&self, now: Time) -> Duration {
        self.terms.ttl.max(match self.phase {
            Phase::Started { keep_until, .. } => keep_until - now,
            _ => self.terms.min_hold,
        })
    }

    /// The lease for a caller that may never start.
    pub fn short_lease(&self) -> Duration {
        self.terms.ttl.min(QUEUE_LIFE)
    }

    /// Whether the body must not start before the store has its [full lease](Self::full_lease).
    pub fn needs_pledge(&self) -> bool {
        self.is_firm() && !self.terms.min_hold.is_zero()
    }
}

impl Loss {
    pub fn to_error(self, key: &str) -> LockError {
        LockError::Lost { key: key.to_owned(), reason: self.to_string() }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease ran out before it could be renewed",
            Self::Removed => "its key was deleted or taken over",
            Self::MaxHold => "it was held for longer than max_hold",
            Self::Released => "it has been released",
        })
    }
}
