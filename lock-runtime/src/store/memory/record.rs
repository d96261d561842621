//! What the memory store knows of one key.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Holder, HolderFacts, Identity, Mode, Owner, Proof, Stamp, Text, TicketNumber, Time, Waiter,
};

#[derive(Clone, Default)]
pub(super) struct Record {
    /// In order of grant.
    pub holders: Vec<StoredHolder>,
    /// In order of [`Entry::place`].
    pub queue: Vec<Entry>,
    /// A remembered value, and its end.
    pub value: Option<(Arc<[u8]>, Time)>,
}

#[derive(Clone)]
pub(super) struct StoredHolder {
    pub owner: Owner,
    /// `None` if the owner is foreign.
    pub process: Option<(Arc<str>, u32)>,
    pub mode: Mode,
    pub desc: Text,
    pub since: Time,
    pub stamp: Stamp,
    /// The end of the lease or of the reservation, whichever is later.
    pub until: Time,
    /// Of the reservation that it is, or has resumed.
    pub proof: Option<Proof>,
    pub resumed: Option<Resumed>,
    /// Until when waiters that could not be queued may ask again. Only an exclusive hold has it.
    pub unqueued_until: Time,
}

#[derive(Clone, Copy)]
pub(super) struct Resumed {
    pub lease_ends: Time,
    pub reservation_ends: Time,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub who: Identity,
    pub ticket: TicketNumber,
    pub mode: Mode,
    pub desc: Text,
    pub arrived: Time,
    pub until: Time,
    pub lease: Duration,
    pub waiters: usize,
    /// The step of the current request that asked for it.
    pub step: Option<usize>,
}

impl Record {
    pub fn prune(&mut self, now: Time) {
        self.holders.retain(|holder| holder.until > now);
        self.queue.retain(|entry| entry.until > now);
        self.value.take_if(|(_, until)| *until <= now);
        if let Some(holder) = self.holders.first_mut()
            && holder.resumed.take_if(|resumed| resumed.lease_ends <= now).is_some()
        {
            holder.owner = Owner::RESERVED;
        }
    }

    pub fn sole_holder(&mut self) -> Option<&mut StoredHolder> {
        self.holders.first_mut().filter(|it| it.mode == Mode::Exclusive && it.process.is_some())
    }

    pub fn expiry(&self) -> Option<Time> {
        let remembered = self.value.as_ref().map(|(_, until)| *until);
        let queued = self.queue.iter().map(|entry| entry.until);
        self.holders.iter().map(|holder| holder.until).chain(queued).max().max(remembered)
    }

    /// The arrival of the first waiter that is not `client`'s.
    pub fn first_rival(&self, client: u64) -> Option<Time> {
        self.queue.iter().find(|entry| entry.who.client != client).map(|entry| entry.arrived)
    }
}

impl StoredHolder {
    /// An exclusive hold of no process.
    pub fn new(owner: Owner, desc: Text, since: Time, until: Time) -> Self {
        Self {
            owner,
            process: None,
            mode: Mode::Exclusive,
            desc,
            since,
            stamp: Stamp(micros(since)),
            until,
            proof: None,
            resumed: None,
            unqueued_until: Time::ZERO,
        }
    }

    pub fn extend(&mut self, until: Time) {
        self.until = self.until.max(until);
        if let Some(resumed) = &mut self.resumed {
            resumed.lease_ends = resumed.lease_ends.max(until);
        }
    }

    /// As [`HolderFacts::since`] has it.
    pub fn stamp(&self) -> Option<u64> {
        self.process.is_some().then_some(self.stamp.0)
    }

    pub fn describe(&self, key: &Arc<str>, now: Time) -> Holder {
        Holder::new(HolderFacts {
            key: key.clone(),
            owner: self.owner.clone(),
            since: self.stamp(),
            mode: self.mode,
            desc: self.desc.clone(),
            process: self.process.clone(),
            held_for: self.stamp().map(|_| now - self.since),
            lease_left: Some(self.resumed.map_or(self.until, |it| it.lease_ends) - now),
        })
    }
}

impl Entry {
    pub fn place(&self) -> (Time, u64, TicketNumber) {
        (self.arrived, self.who.client, self.ticket)
    }

    pub fn owner(&self) -> Owner {
        Owner::Ticket { client: self.who.client, ticket: self.ticket }
    }

    pub fn into_hold(self, since: Time, until: Time) -> StoredHolder {
        let (owner, process) = (self.owner(), Some((self.who.host, self.who.pid)));
        StoredHolder {
            process,
            mode: self.mode,
            ..StoredHolder::new(owner, self.desc, since, until)
        }
    }

    pub fn describe(&self, now: Time) -> Waiter {
        Waiter {
            mode: self.mode,
            desc: self.desc.clone(),
            host: self.who.host.clone(),
            pid: self.who.pid,
            waited_for: now - self.arrived,
            callers: self.waiters,
        }
    }
}

pub(super) fn micros(time: Time) -> u64 {
    (time - Time::ZERO).as_micros() as u64
}
