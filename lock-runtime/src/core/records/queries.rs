//! The open queries of one lane.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::claim::Serial;
use super::query::{Query, QueryId, Retry};
use super::retries::Retries;
use crate::model::Time;

/// How often listeners read the value, in case the store could not tell them of it. It is as long
/// as a dead waiter may hold them up.
const LISTEN_INTERVAL: Duration = crate::store::QUEUE_LIFE;

#[derive(Default)]
pub struct Queries {
    unsent: BTreeMap<Serial, QueryId>,
    /// Those that the request in flight is for.
    sent: BTreeMap<Serial, QueryId>,
    /// Those that wait for a value. Any read serves the ones that came before it was sent.
    listeners: BTreeMap<Serial, QueryId>,
    listen_at: Time,
    /// The last listener that the read in flight serves.
    served: Serial,
    /// The last query of the last request, if that failed. Others go first, since they may not.
    failed: Serial,
    /// The lane has sent its tickets' steps while these waited.
    passed_over: bool,
    /// The size of the key's value, as far as it is known.
    pub value_bytes: usize,
    /// A query may fail where the lock does not, as when an ACL denies the value's key.
    pub retries: Retries,
}

impl Queries {
    pub fn add(&mut self, id: QueryId, query: &Query, now: Time) {
        if let Retry::UntilValue { .. } = query.retry() {
            if self.listeners.is_empty() {
                self.listen_at = now + LISTEN_INTERVAL;
            }
            self.listeners.insert(query.serial(), id);
        } else {
            self.unsent.insert(query.serial(), id);
            // A caller that can wait shares the next attempt.
            if !matches!(query.retry(), Retry::ForCaller { deadline, fail_open: false } if deadline > now)
            {
                self.retries.cut();
            }
        }
    }

    pub fn remove(&mut self, query: &Query) {
        for queries in [&mut self.unsent, &mut self.sent, &mut self.listeners] {
            queries.remove(&query.serial());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty() && self.listeners.is_empty()
    }

    /// When they next need a request.
    pub fn due(&self) -> Time {
        self.retries.allows(match (self.unsent.is_empty(), self.listeners.is_empty()) {
            (false, _) => Time::ZERO,
            (true, false) => self.listen_at,
            (true, true) => Time::NEVER,
        })
    }

    /// The query whose step goes next.
    pub fn first(&self) -> Option<QueryId> {
        let later = self.unsent.range((Excluded(self.failed), Unbounded)).map(|(_, id)| id);
        later.chain(self.unsent.values()).chain(self.listeners.values()).next().copied()
    }

    /// There is reason to think that the key has a value, of about this size.
    pub fn expect_value(&mut self, bytes: usize) {
        (self.listen_at, self.value_bytes) = (Time::ZERO, bytes);
    }

    /// The key has changed hands, and a store with no pushes tells of a value in no other way.
    pub fn look_again(&mut self) {
        self.listen_at = Time::ZERO;
    }

    pub fn pass_over(&mut self, now: Time) {
        self.passed_over = self.due() <= now;
    }

    pub fn is_passed_over(&self) -> bool {
        self.passed_over
    }

    /// A request goes out for the first query, and for those that can `share` it, up to `most`.
    pub fn send(&mut self, share: impl Fn(QueryId) -> bool, most: usize, now: Time) {
        let first = self.first();
        let unsent = self.unsent.iter().map(|(serial, id)| (*serial, *id));
        self.sent = unsent.filter(|(_, id)| Some(*id) == first || share(*id)).take(most).collect();
        self.sent.keys().for_each(|serial| _ = self.unsent.remove(serial));
        self.passed_over = false;
        self.served = match self.listeners.last_key_value().filter(|(_, id)| share(**id)) {
            Some((last, _)) => {
                self.listen_at = now + LISTEN_INTERVAL;
                *last
            }
            None => Serial::default(),
        };
    }

    pub fn sent(&self) -> impl Iterator<Item = QueryId> {
        self.sent.values().copied()
    }

    /// The request has ended. Its queries count as unsent until they are removed.
    pub fn receive(&mut self, has_failed: bool) -> Vec<QueryId> {
        let sent = std::mem::take(&mut self.sent);
        self.failed = sent.keys().next_back().copied().filter(|_| has_failed).unwrap_or_default();
        self.unsent.extend(&sent);
        sent.into_values().collect()
    }

    /// The listeners that the last request served.
    pub fn served_listeners(&self) -> impl Iterator<Item = QueryId> {
        self.listeners.range(..=self.served).map(|(_, id)| *id)
    }
}
