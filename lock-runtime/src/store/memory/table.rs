//! The locks of the memory store and of the simulation: the store's contract at its plainest.
//! A test holds the Redis scripts to the same answers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::record::Record;
use super::settlement::Settlement;
use crate::model::{Identity, Time};
use crate::store::{Push, Reply, Request, Token};

#[derive(Clone, Default)]
pub(crate) struct Table {
    keys: HashMap<Arc<str>, Record>,
    expiries: BTreeSet<(Time, Arc<str>)>,
    counter: Token,
    grace_ends: Time,
}

impl Table {
    /// Applies `request` at `now`, the store's time since 1970. Messages for clients go to `pushes`.
    pub fn apply(
        &mut self,
        now: Time,
        caller: &Identity,
        request: &Request,
        pushes: &mut Vec<(u64, Push)>,
    ) -> Reply {
        let mut record = self.take(&request.key, now);
        let (counter, grace_ends) = (Some(&mut self.counter), self.grace_ends);
        let reply =
            Settlement { now, caller, request, record: &mut record, counter, grace_ends, pushes }
                .run();
        self.put(&request.key, record);
        reply
    }

    /// Forgets all that has happened since `earlier` was cloned, and begins a grace.
    #[cfg(any(test, feature = "test-util"))]
    pub fn go_back_to(&mut self, earlier: Self, grace_ends: Time) {
        *self = Self { grace_ends, ..earlier };
    }

    /// Some may have run out.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.keys.keys()
    }

    /// What lives of a key's record.
    fn take(&mut self, key: &Arc<str>, now: Time) -> Record {
        self.sweep(now);
        let mut record = self.remove(key);
        record.prune(now);
        record
    }

    fn put(&mut self, key: &Arc<str>, record: Record) {
        if let Some(expiry) = record.expiry() {
            self.expiries.insert((expiry, key.clone()));
            self.keys.insert(key.clone(), record);
        }
    }

    fn remove(&mut self, key: &Arc<str>) -> Record {
        let record = self.keys.remove(key).unwrap_or_default();
        if let Some(expiry) = record.expiry() {
            self.expiries.remove(&(expiry, key.clone()));
        }
        record
    }

    fn sweep(&mut self, now: Time) {
        while let Some((_, key)) = self.expiries.first().filter(|(expiry, _)| *expiry <= now) {
            self.remove(&key.clone());
        }
    }
}

#[cfg(test)]
mod for_tests {
    use super::super::record::StoredHolder;
    use super::*;
    use crate::model::{Owner, Proof, Text};

    impl Table {
        /// As [`apply`](Self::apply), in a store that can reach only the holders for now, as Redis
        /// while the key's slot migrates.
        pub fn apply_without_queue(
            &mut self,
            now: Time,
            caller: &Identity,
            request: &Request,
            pushes: &mut Vec<(u64, Push)>,
        ) -> Reply {
            let mut record = self.take(&request.key, now);
            let queue = std::mem::take(&mut record.queue);
            let reply = Settlement {
                now,
                caller,
                request,
                record: &mut record,
                counter: None,
                grace_ends: self.grace_ends,
                pushes,
            }
            .run();
            self.put(&request.key, Record { queue, ..record });
            reply
        }

        /// Takes the key if nobody holds it, as a `SETNX` client does.
        pub fn write_foreign(&mut self, now: Time, key: &Arc<str>, value: &str, until: Time) {
            let mut record = self.take(key, now);
            if record.holders.is_empty() {
                let (owner, desc) = (Owner::Foreign(value.into()), Text::Shared(value.into()));
                record.holders.push(StoredHolder::new(owner, desc, now, until));
            }
            self.put(key, record);
        }

        pub fn is_held_by(&self, key: &str, owner: &Owner, now: Time) -> bool {
            let mut holders = self.keys.get(key).into_iter().flat_map(|record| &record.holders);
            holders.any(|holder| {
                holder.owner == *owner
                    && holder.resumed.map_or(holder.until, |it| it.lease_ends) > now
            })
        }

        /// The reservation that has the key, resumed or not.
        pub fn reservation(&self, key: &str, now: Time) -> Option<Proof> {
            self.keys.get(key)?.holders.first().filter(|holder| holder.until > now)?.proof
        }

        pub fn value(&self, key: &str, now: Time) -> Option<&Arc<[u8]>> {
            let (value, until) = self.keys.get(key)?.value.as_ref()?;
            (*until > now).then_some(value)
        }

        pub fn has_holder_of(&self, whose: u64, now: Time) -> bool {
            let mut holders = self.keys.values().flat_map(|record| &record.holders);
            holders.any(|it| {
                it.until > now
                    && matches!(it.owner, Owner::Ticket { client, .. } if client == whose)
            })
        }

        /// Those that have a holder or a waiter.
        pub fn locked_keys(&mut self, now: Time) -> Vec<Arc<str>> {
            self.keys.values_mut().for_each(|record| record.prune(now));
            let locked = self.keys.iter().filter(|(_, it)| it.holders.len() + it.queue.len() > 0);
            locked.map(|(key, _)| key.clone()).collect()
        }
    }
}
