//! What a call reads of its first key, apart from claiming it.
//!
//! A call that remembers reads the key's value: before it claims the key, while it waits, and once
//! the key is its own. A call that resumes first has the store prove its reservation.

use std::task::{Poll, Waker};

use super::Acquisition;
use crate::core::records::Retry;
use crate::core::rules::RECALL;
use crate::core::{Core, QueryId};
use crate::model::{LockError, Purpose, Stamp, Time};
use crate::store::{Answer, Fault, ReservationStep, Step};

#[derive(Clone, Copy)]
pub(super) enum Read {
    /// Before it makes any claim.
    First(Option<QueryId>),
    Nothing,
    /// While it waits for the key.
    Listening(QueryId),
    /// Under the offer of the key.
    Last(QueryId),
    /// Under this offer there is no value.
    Missed(Stamp),
}

impl Read {
    fn query(self) -> Option<QueryId> {
        match self {
            Self::First(query) => query,
            Self::Listening(query) | Self::Last(query) => Some(query),
            Self::Nothing | Self::Missed(_) => None,
        }
    }
}

impl Acquisition {
    pub(super) fn poll_read(
        &mut self,
        core: &mut Core,
        deadline: Time,
        now: Time,
        waker: &Waker,
    ) -> Poll<Result<Answer, Fault>> {
        if let Read::First(None) = self.read {
            let step = match self.terms.purpose {
                Purpose::Resume(voucher) => {
                    Step::Reservation(ReservationStep::Prove(voucher.proof))
                }
                _ => RECALL,
            };
            self.read = Read::First(Some(self.open_read(core, step, deadline, now)));
        }
        self.read.query().map_or(Poll::Pending, |query| core.poll_query(query, now, waker))
    }

    pub(super) fn listen(&mut self, core: &mut Core, now: Time) {
        let retry = Retry::UntilValue { fail_open: self.terms.purpose == Purpose::Cache };
        let query = core.open_query(&self.call_keys[0].key, RECALL, retry, Time::NEVER, now);
        self.read = Read::Listening(query);
    }

    pub(super) fn read_last(&mut self, core: &mut Core, deadline: Time, now: Time) {
        self.end_read(core, now);
        self.read = Read::Last(self.open_read(core, RECALL, deadline, now));
    }

    fn open_read(&self, core: &mut Core, step: Step, deadline: Time, now: Time) -> QueryId {
        let answer_timeout = core.settings.answer_timeout;
        let (retry, deadline) = match self.terms.purpose {
            Purpose::Cache => {
                (Retry::ForCache { give_up: deadline + answer_timeout }, deadline.min(now))
            }
            _ => (Retry::ForCaller { deadline, fail_open: self.can_skip_read() }, deadline),
        };
        core.open_query(&self.call_keys[0].key, step, retry, deadline + answer_timeout, now)
    }

    /// Whether a new claim could do without the read. A nested one would only be offered again.
    pub(super) fn can_skip_read(&self) -> bool {
        self.terms.fail_open
            && (matches!(self.read, Read::First(_)) || self.call_keys[0].outers.is_empty())
    }

    pub(super) fn needs_last_read(&self, core: &mut Core, now: Time) -> bool {
        self.terms.purpose.wants_value()
            && !matches!(self.read, Read::Missed(_))
            && !self.claims().any(|claim| core.is_offered_without_store(claim, now))
    }

    pub(super) fn on_read(
        &mut self,
        core: &mut Core,
        answer: &Answer,
        now: Time,
    ) -> Result<(), LockError> {
        let (read, key) = (self.end_read(core, now), &self.call_keys[0].key);
        match (answer, read, &mut self.terms.purpose) {
            (Answer::NoValue(stamp), Read::Last(_), _) => self.read = Read::Missed(*stamp),
            (Answer::Stamp(stamp), _, Purpose::Resume(voucher)) => voucher.stamp = *stamp,
            (Answer::Blocked, ..) => return Err(LockError::taken(key)),
            (Answer::Gone, ..) => return Err(LockError::no_reservation(key)),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn end_read(&mut self, core: &mut Core, now: Time) -> Read {
        if let Some(query) = self.read.query() {
            core.drop_query(query, now);
        }
        std::mem::replace(&mut self.read, Read::Nothing)
    }
}
