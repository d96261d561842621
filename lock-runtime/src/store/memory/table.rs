//! The locks of the memory store and of the simulation. It follows `redis/settle.lua`
//! step for step, and a test holds the two to the same answers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Holder, HolderFacts, Identity, Mode, Owner, Text, TicketNumber, Time};
use crate::store::{Answer, News, Offer, Push, QUEUE_LIFE, Reply, Request, Snapshot, Step, Token};

#[derive(Default)]
pub(crate) struct Table {
    keys: HashMap<Arc<str>, Record>,
    expiries: BTreeSet<(Time, Arc<str>)>,
    counter: Token,
}

#[derive(Default)]
struct Record {
    holders: Vec<Party>,
    queue: Vec<Entry>,
}

struct Party {
    who: Identity,
    ticket: TicketNumber,
    kept: bool,
    mode: Mode,
    desc: Text,
    /// When it was granted, or in the queue when it arrived.
    since: Time,
    until: Time,
}

struct Entry {
    party: Party,
    lease: Duration,
    waiters: usize,
    /// The step of the current request that asked for it.
    step: Option<usize>,
}

/// One request being applied to one record.
struct Settlement<'a> {
    now: Time,
    caller: &'a Identity,
    key: &'a Arc<str>,
    record: Record,
    counter: &'a mut Token,
    pushes: &'a mut Vec<(u64, Push)>,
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
        self.sweep(now);
        let mut record = self.remove(&request.key);
        record.holders.retain(|holder| holder.until > now);
        record.queue.retain(|entry| entry.party.until > now);

        let counter = &mut self.counter;
        let mut settlement = Settlement { now, caller, key: &request.key, record, counter, pushes };
        let steps = request.steps.iter().enumerate();
        let answers = steps.map(|(index, step)| settlement.apply(index, step)).collect();
        let mut reply = Reply { answers, snapshot: None };
        settlement.promote(&mut reply.answers);
        reply.snapshot = Some(Box::new(settlement.snapshot(request, &reply.answers)));

        let record = settlement.record;
        if let Some(expiry) = record.expiry() {
            self.expiries.insert((expiry, request.key.clone()));
            self.keys.insert(request.key.clone(), record);
        }
        reply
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

    #[cfg(test)]
    pub fn is_held_by(&self, key: &str, owner: &Owner, now: Time) -> bool {
        let mut holders = self.keys.get(key).into_iter().flat_map(|record| &record.holders);
        holders.any(|holder| holder.owner() == *owner && holder.until > now)
    }

    #[cfg(test)]
    pub fn live_keys(&mut self, now: Time) -> usize {
        self.sweep(now);
        self.keys.len()
    }
}

impl Record {
    fn expiry(&self) -> Option<Time> {
        let queued = self.queue.iter().map(|entry| &entry.party);
        self.holders.iter().chain(queued).map(|party| party.until).max()
    }

    /// The arrival of the first waiter that is not `client`'s.
    fn first_rival(&self, client: u64) -> Option<Time> {
        let mut parties = self.queue.iter().map(|entry| &entry.party);
        parties.find(|party| party.who.client != client).map(|party| party.since)
    }
}

impl Party {
    fn owner(&self) -> Owner {
        let (client, ticket) = (self.who.client, self.ticket);
        if self.kept { Owner::Kept { client, ticket } } else { Owner::Ticket { client, ticket } }
    }
}

impl Settlement<'_> {
    fn apply(&mut self, index: usize, step: &Step) -> Answer {
        let (now, client) = (self.now, self.caller.client);
        let owner = match *step {
            Step::Acquire { ticket, .. }
            | Step::Renew { ticket, .. }
            | Step::Release { ticket, .. } => Owner::Ticket { client, ticket },
            Step::Evict(ref holder) => holder.0.owner.clone(),
            Step::Look => return Answer::Done,
        };
        let Record { holders, queue } = &mut self.record;
        let held = holders.iter().position(|holder| holder.owner() == owner);
        let queued = queue.iter().position(|entry| entry.party.owner() == owner);

        match (step, held) {
            (Step::Acquire { lease, .. }, Some(held)) => {
                holders[held].until = holders[held].until.max(now + *lease);
                return Answer::Granted(self.next_token());
            }
            (&Step::Acquire { ticket, mode, lease, age, waiters, ref desc }, None) => {
                let since = queued.map_or(now - age, |queued| queue[queued].party.since);
                let (who, desc, until) = (self.caller.clone(), desc.clone(), now + QUEUE_LIFE);
                let party = Party { who, ticket, kept: false, mode, desc, since, until };
                let entry = Entry { party, lease, waiters, step: Some(index) };
                match queued {
                    Some(queued) => queue[queued] = entry,
                    None => {
                        let place = queue.partition_point(|ahead| ahead.party.since <= since);
                        queue.insert(place, entry);
                    }
                }
                return Answer::Blocked;
            }
            (Step::Renew { lease, desc, .. }, Some(held)) => {
                let holder = &mut holders[held];
                holder.until = holder.until.max(now + *lease);
                if let Some(desc) = desc {
                    (holder.desc, holder.since) = (desc.clone(), now);
                    return Answer::Granted(self.next_token());
                }
            }
            (Step::Release { min_hold_left, .. }, Some(held)) if !min_hold_left.is_zero() => {
                (holders[held].kept, holders[held].until) = (true, now + *min_hold_left);
            }
            (Step::Release { .. }, Some(held)) => drop(holders.remove(held)),
            (Step::Release { .. }, None) => {
                queue.retain(|entry| entry.party.owner() != owner);
                return Answer::Gone;
            }
            (Step::Evict(seen), Some(held))
                if seen.0.since == Some(micros(holders[held].since)) =>
            {
                let Party { who, ticket, kept, .. } = holders.remove(held);
                if !kept {
                    self.publish(who.client, ticket, News::Evicted);
                }
            }
            (Step::Renew { .. }, None) | (Step::Evict(_) | Step::Look, _) => return Answer::Gone,
        }
        Answer::Done
    }

    /// Grants the key to the head of the queue for as long as the head fits.
    fn promote(&mut self, answers: &mut [Answer]) {
        let now = self.now;
        let mut offered = Vec::new();
        while let Some(head) = self.record.queue.first() {
            if !head.party.mode.fits_beside(self.record.holders.iter().map(|holder| holder.mode)) {
                break;
            }
            let Entry { mut party, lease, step, .. } = self.record.queue.remove(0);
            let token = self.next_token();
            if let Some(step) = step {
                answers[step] = Answer::Granted(token);
                party.until = now + lease;
            } else {
                offered.push((party.who.client, party.ticket, token, party.since));
                party.until = party.until.min(now + lease);
            }
            party.since = now;
            self.record.holders.push(party);
        }
        self.record.queue.retain_mut(|entry| {
            entry.step = None;
            entry.waiters > 0
        });
        for (client, ticket, token, arrived) in offered {
            let lead = self.record.first_rival(client).unwrap_or(now) - arrived;
            self.publish(client, ticket, News::Offer(Offer { token, lead }));
        }
    }

    fn publish(&mut self, client: u64, ticket: TicketNumber, news: News) {
        self.pushes.push((client, Push { key: self.key.clone(), ticket, news }));
    }

    fn floor(&self) -> Token {
        Token(self.counter.0.max(micros(self.now) as i64 - 1))
    }

    fn next_token(&mut self) -> Token {
        *self.counter = Token(self.floor().0 + 1);
        *self.counter
    }

    fn snapshot(&self, request: &Request, answers: &[Answer]) -> Snapshot {
        let (now, Record { holders, queue }) = (self.now, &self.record);
        let shown = if request.steps.iter().any(|step| matches!(step, Step::Look)) {
            holders.len()
        } else {
            usize::from(answers.contains(&Answer::Blocked))
        };
        let describe = |holder: &Party| {
            Holder::new(HolderFacts {
                key: self.key.clone(),
                owner: holder.owner(),
                since: Some(micros(holder.since)),
                mode: holder.mode,
                desc: holder.desc.clone(),
                process: Some((holder.who.host.clone(), holder.who.pid)),
                held_for: Some(now - holder.since),
                lease_left: Some(holder.until - now),
            })
        };
        let leases = holders.iter().map(|holder| holder.until - now);
        Snapshot {
            floor: self.floor(),
            rival_wait: Some(now - self.record.first_rival(self.caller.client).unwrap_or(now)),
            next_expiry: leases.clone().min(),
            last_expiry: leases.max().unwrap_or_default(),
            waiters: queue.iter().map(|entry| entry.waiters).sum(),
            holders: holders.iter().take(shown).map(describe).collect(),
        }
    }
}

fn micros(time: Time) -> u64 {
    (time - Time::ZERO).as_micros() as u64
}
