//! A step that a caller wants answered, and that is not a ticket's own: a read, a value to store,
//! or a reservation to extend.

use std::task::{Poll, Waker};

use super::claim::Serial;
use super::effects::Effects;
use super::ids::ClaimId;
use crate::model::Time;
use crate::store::{Answer, Fault, FaultKind, LaneId, ReservationStep, Step, ValueStep};

slotmap::new_key_type! {
    /// Whoever gets one must drop the query.
    pub struct QueryId;
}

pub struct Query {
    lane: LaneId,
    serial: Serial,
    step: Step,
    retry: Retry,
    /// The step, as it is now, may have run without its answer being heard.
    may_have_arrived: bool,
    caller: Caller,
    is_open: bool,
}

/// For how long a query is asked.
#[derive(Clone, Copy)]
pub enum Retry {
    /// While its caller waits. From `deadline` on, only a passing fault is tried again, and
    /// `fail_open` sits out no outage.
    ForCaller { deadline: Time, fail_open: bool },
    /// A cache's read. It sits out no fault but a passing one, and no silence. While the store
    /// answers other requests it waits until `give_up`, or the cache's load would go to its database.
    ForCache { give_up: Time },
    /// Now and then, until the key has a value, or with `fail_open` until an outage.
    UntilValue { fail_open: bool },
    /// Through any fault and with no caller, while this claim holds. It is one of the claim's
    /// guards. Its first failure sets `abandon_at`. A cache's value is dropped if its stamp has
    /// changed, since that may be a `forget`'s doing.
    WhileHeld { claim: ClaimId, abandon_at: Time, is_cache: bool },
}

enum Caller {
    Waiting { give_up: Time, waker: Option<Waker> },
    Told(Result<Answer, Fault>),
    Gone,
}

impl Query {
    pub fn new(lane: LaneId, serial: Serial, step: Step, retry: Retry, give_up: Time) -> Self {
        let caller = Caller::Waiting { give_up, waker: None };
        Self { lane, serial, step, retry, may_have_arrived: false, caller, is_open: true }
    }

    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn step(&self) -> &Step {
        &self.step
    }

    pub fn retry(&self) -> Retry {
        self.retry
    }

    /// Whether it is still in its lane.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether neither its lane nor its caller needs it.
    pub fn is_spent(&self) -> bool {
        !self.is_open && matches!(self.caller, Caller::Gone)
    }

    /// When its caller stops waiting.
    pub fn deadline(&self) -> Time {
        if let Caller::Waiting { give_up, .. } = self.caller { give_up } else { Time::NEVER }
    }

    /// Whether one request can serve both. Of two that remove a holder, only one may succeed.
    pub fn can_share_with(&self, other: &Self) -> bool {
        self.step == other.step && !self.removes_a_holder() || self.verifies() && other.verifies()
    }

    /// Such steps differ by their tickets, and go in one request all the same.
    pub fn verifies(&self) -> bool {
        matches!(self.step, Step::Renew { .. })
    }

    fn removes_a_holder(&self) -> bool {
        matches!(self.step, Step::Evict(_) | Step::Reservation(ReservationStep::Cancel(_)))
    }

    /// What its caller should be told, or `None` if it has taken `answer` in and is to be asked again.
    pub fn on_answer(&mut self, answer: &Answer) -> Option<Answer> {
        use ReservationStep::{Cancel, Extend};
        use ValueStep::{Forget, Remember, TellAfter};
        let is_own_doing = std::mem::take(&mut self.may_have_arrived) && self.removes_a_holder();
        match (&mut self.step, answer) {
            // One with no stamp yet cannot have been why the reservation is gone.
            (Step::Reservation(Cancel(voucher)), Answer::Gone) if voucher.stamp.0 == 0 => {
                return Some(Answer::Gone);
            }
            (_, Answer::Gone) if is_own_doing => return Some(Answer::Done),
            (_, Answer::Stamp(_))
                if matches!(self.retry, Retry::WhileHeld { is_cache: true, .. }) =>
            {
                return Some(Answer::Gone);
            }
            (Step::Value(Remember { stamp, .. } | Forget(stamp)), Answer::Stamp(found)) => {
                *stamp = *found;
            }
            (Step::Reservation(Extend { voucher, .. } | Cancel(voucher)), Answer::Stamp(found)) => {
                voucher.stamp = *found;
            }
            (step, Answer::MoreAfter(place)) => *step = Step::Value(TellAfter(*place)),
            (_, Answer::Larger(_)) => {}
            _ => return Some(answer.clone()),
        }
        None
    }

    /// Whether it is to be asked again. One that outlives its caller gives up `bound` after its
    /// first fault.
    pub fn on_fault(&mut self, fault: &Fault, bound: Time, now: Time) -> bool {
        self.may_have_arrived |= fault.may_have_arrived;
        match (&mut self.retry, fault.kind) {
            (Retry::WhileHeld { abandon_at, .. }, _) => {
                *abandon_at = bound.min(*abandon_at);
                now < *abandon_at
            }
            (Retry::UntilValue { fail_open }, kind) => !(*fail_open && kind == FaultKind::Outage),
            (_, FaultKind::Transient) => true,
            (Retry::ForCache { .. }, _)
            | (Retry::ForCaller { fail_open: true, .. }, FaultKind::Outage) => false,
            (Retry::ForCaller { deadline, .. }, _) => !fault.is_refusal() && now < *deadline,
        }
    }

    pub fn wait_until(&mut self, at: Time) {
        match &mut self.caller {
            Caller::Waiting { give_up, .. } => *give_up = at,
            _ => super::wrong_state(),
        }
    }

    /// Only the first result reaches a caller.
    pub fn tell(&mut self, result: Result<Answer, Fault>, effects: &mut Effects) {
        if let Caller::Waiting { waker, .. } = &mut self.caller {
            effects.wake(waker.take());
            self.caller = Caller::Told(result);
        }
    }

    pub fn wake(&mut self, effects: &mut Effects) {
        if let Caller::Waiting { waker, .. } = &mut self.caller {
            effects.wake(waker.take());
        }
    }

    pub fn close(&mut self) {
        if !std::mem::take(&mut self.is_open) {
            super::wrong_state();
        }
    }

    pub fn poll(&mut self, waker: &Waker, effects: &mut Effects) -> Poll<Result<Answer, Fault>> {
        match &mut self.caller {
            Caller::Told(result) => return Poll::Ready(result.clone()),
            Caller::Waiting { waker: slot, .. } => effects.register(slot, waker),
            Caller::Gone => super::wrong_state(),
        }
        Poll::Pending
    }

    /// Its caller has gone. Returns that caller's waker.
    pub fn leave(&mut self) -> Option<Waker> {
        match std::mem::replace(&mut self.caller, Caller::Gone) {
            Caller::Waiting { waker, .. } => waker,
            _ => None,
        }
    }
}
