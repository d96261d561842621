//! One request, applied to one record.

use std::time::Duration;

use super::record::{Entry, Record, StoredHolder, micros};
use crate::model::{Identity, Mode, Owner, Stamp, Text, TicketNumber, Time};
use crate::store::{
    Answer, News, Offer, Page, Push, QUEUE_LIFE, QUEUE_SHOWN, Reply, Request, Snapshot, Step, Token,
};

/// The floor when the counter is out of reach: above every token.
const NO_FLOOR: Token = Token(1 << 53);

/// How soon a waiter that could not be queued asks again, and how long the key is kept for it:
/// for three such rounds, so that one slow reply does not cost its place. Part of format 2.
const UNQUEUED_RETRY: Duration = Duration::from_millis(100);
const UNQUEUED_LIFE: Duration = Duration::from_millis(300);

pub(super) struct Settlement<'a> {
    pub now: Time,
    pub caller: &'a Identity,
    pub request: &'a Request,
    pub record: &'a mut Record,
    /// `None` if it and the queue are out of reach, and then nothing is granted.
    pub counter: Option<&'a mut Token>,
    pub grace_ends: Time,
    pub pushes: &'a mut Vec<(u64, Push)>,
}

impl Settlement<'_> {
    pub fn run(mut self) -> Reply {
        let mut unqueued_until =
            self.record.sole_holder().map_or(Time::ZERO, |it| it.unqueued_until);
        if self.is_in_grace() {
            self.request.holds.iter().for_each(|hold| self.reclaim(hold));
        }
        match self.request.steps[..] {
            [Step::Value(ref step)] => return self.apply_to_value(step).into(),
            [Step::Stay(ticket)] => {
                return self.stay(ticket).unwrap_or_else(|| Answer::Gone.into());
            }
            _ => {}
        }
        let is_blind = self.counter.is_none();
        self.record.holders.retain(|holder| !is_blind || holder.owner != Owner::PLACEHOLDER);

        let steps = self.request.steps.iter().enumerate();
        let answers = steps.map(|(index, step)| self.apply(index, step)).collect();
        let floor = Token(if self.request.renews() { micros(self.now) as i64 - 1 } else { 0 });
        let mut reply = Reply { answers, snapshot: None, floor };
        if is_blind && self.record.queue.iter().any(|entry| entry.waiters > 0) {
            unqueued_until = self.now + UNQUEUED_LIFE;
        }
        if !is_blind {
            self.keep_for_the_unqueued(unqueued_until);
        }
        self.promote(&mut reply.answers);
        self.keep_for_the_unqueued(unqueued_until);

        let snapshot = self.snapshot(&reply.answers, unqueued_until);
        for (step, answer) in self.request.steps.iter().zip(&mut reply.answers) {
            if let Step::Look(_) = step {
                *answer = Answer::Page(Box::new(self.page(&snapshot)));
            }
        }
        Reply { snapshot: Some(Box::new(snapshot)), ..reply }
    }

    pub fn owner(&self, ticket: TicketNumber) -> Owner {
        Owner::Ticket { client: self.caller.client, ticket }
    }

    /// Beside a group there may be room by now, which only settling would find.
    fn stay(&mut self, ticket: TicketNumber) -> Option<Reply> {
        let owner = self.owner(ticket);
        self.record.holders.first().filter(|holder| holder.mode == Mode::Exclusive)?;
        let entry = self.record.queue.iter_mut().find(|entry| entry.owner() == owner)?;
        entry.until = self.now + QUEUE_LIFE;
        let snapshot = Snapshot { waiters: 0, ..self.snapshot(&[Answer::Blocked], Time::NEVER) };
        Some(Reply { snapshot: Some(Box::new(snapshot)), ..Answer::Blocked.into() })
    }

    fn keep_for_the_unqueued(&mut self, until: Time) {
        if until > self.now && self.record.holders.is_empty() {
            let desc = Text::Static("its waiters, while the key moves to another server");
            let process = Some((self.caller.host.clone(), self.caller.pid));
            let placeholder = StoredHolder::new(Owner::PLACEHOLDER, desc, self.now, until);
            self.record.holders.push(StoredHolder { process, ..placeholder });
        }
        if let Some(holder) = self.record.sole_holder() {
            holder.unqueued_until = until;
        }
    }

    fn apply(&mut self, index: usize, step: &Step) -> Answer {
        let now = self.now;
        let owner = match (step, step.ticket()) {
            (_, Some(ticket)) => self.owner(ticket),
            (Step::Evict(holder), None) => holder.0.owner.clone(),
            (Step::Reservation(step), None) => return self.apply_to_reservation(step, None),
            (_, None) => return Answer::Done,
        };
        let refusal = if self.is_in_grace() { Answer::Grace } else { Answer::Blocked };
        let Record { holders, queue, .. } = &mut *self.record;
        let held = holders.iter().position(|holder| holder.owner == owner);
        let mut leave_queue =
            || queue.iter().position(|entry| entry.owner() == owner).map(|at| queue.remove(at));

        match (step, held) {
            (Step::Reservation(step), _) => self.apply_to_reservation(step, held),
            (Step::Acquire { lease, .. }, Some(held)) => {
                let Some(token) = self.next_token() else {
                    // It takes itself to be queued, so its grant must last as a place would.
                    if self.is_in_grace() {
                        self.record.holders[held].extend(now + QUEUE_LIFE);
                    }
                    return self.without_token();
                };
                self.record.holders[held].extend(now + *lease);
                Answer::Granted(token)
            }
            (&Step::Acquire { ticket, mode, lease, age, waiters, ref desc }, None) => {
                let arrived = leave_queue().map_or(now - age, |entry| entry.arrived);
                let (who, desc, until) = (self.caller.clone(), desc.clone(), now + QUEUE_LIFE);
                let step = Some(index);
                let entry = Entry { who, ticket, mode, desc, arrived, until, lease, waiters, step };
                queue.insert(queue.partition_point(|ahead| ahead.place() < entry.place()), entry);
                refusal
            }
            (Step::Renew { lease, desc, .. }, Some(held)) => {
                let holder = &mut holders[held];
                holder.extend(now + *lease);
                let Some(desc) = desc else { return Answer::Done };
                (holder.desc, holder.since, holder.stamp) = (desc.clone(), now, Stamp(micros(now)));
                (holder.proof, holder.resumed) = (None, None);
                self.next_token().map_or(Answer::Done, Answer::Granted)
            }
            (&Step::Release { min_hold_left, .. }, Some(held)) => {
                self.end_hold(held, now + min_hold_left);
                Answer::Done
            }
            (Step::Release { .. }, None) => {
                leave_queue();
                Answer::Gone
            }
            (Step::Evict(seen), Some(held)) if seen.0.since == holders[held].stamp() => {
                self.end_hold(held, now);
                if let Owner::Ticket { client, ticket } = owner {
                    self.publish(client, ticket, News::Evicted);
                }
                Answer::Done
            }
            _ => Answer::Gone,
        }
    }

    /// Grants the key to the head of the queue for as long as the head fits.
    fn promote(&mut self, answers: &mut [Answer]) {
        let now = self.now;
        let mut offered = Vec::new();
        while let Some(head) = self.record.queue.first().filter(|_| !self.is_in_grace()) {
            let fits = head.mode.fits_beside(self.record.holders.iter().map(|holder| holder.mode));
            if !fits && head.waiters > 0 {
                break;
            }
            let entry = self.record.queue.remove(0);
            // One that only tries holds nobody up.
            if !fits {
                continue;
            }
            let (token, mut until) = (self.next_token(), now + entry.lease);
            if let Some(step) = entry.step {
                answers[step] = token.map_or(Answer::Later, Answer::Granted);
            }
            let Some(token) = token else { continue };
            if entry.step.is_none() {
                offered.push((entry.who.client, entry.ticket, token, entry.arrived));
                until = until.min(entry.until);
            }
            self.record.holders.push(entry.into_hold(now, until));
        }
        self.record.queue.retain_mut(|entry| {
            entry.step = None;
            entry.waiters > 0
        });
        for (client, ticket, token, arrived) in offered {
            let head_start = self.record.first_rival(client).unwrap_or(now) - arrived;
            self.publish(client, ticket, News::Offer(Offer { token, head_start }));
        }
    }

    fn publish(&mut self, client: u64, ticket: TicketNumber, news: News) {
        self.pushes.push((client, Push { key: self.request.key.clone(), ticket, news }));
    }

    fn floor(&self) -> Option<Token> {
        Some(Token(self.counter.as_ref()?.0.max(micros(self.now) as i64 - 1)))
    }

    pub fn next_token(&mut self) -> Option<Token> {
        let token = Token(self.floor().filter(|_| !self.is_in_grace())?.0 + 1);
        **self.counter.as_mut()? = token;
        Some(token)
    }

    /// The answer to a step that needs a token, when there is none to be had.
    pub fn without_token(&self) -> Answer {
        if self.is_in_grace() { Answer::Grace } else { Answer::Later }
    }

    fn snapshot(&self, answers: &[Answer], unqueued_until: Time) -> Snapshot {
        let (now, Record { holders, queue, .. }) = (self.now, &*self.record);
        let leases = holders.iter().map(|holder| holder.until - now);
        let rival_wait = now - self.record.first_rival(self.caller.client).unwrap_or(now);
        // In a grace, earlier waiters may not have taken their places back yet.
        let is_queue_whole = self.counter.is_some() && unqueued_until <= now && !self.is_in_grace();
        let blocker = holders.first().filter(|_| answers.contains(&Answer::Blocked));
        let retry = self.counter.is_none().then_some(UNQUEUED_RETRY);
        let grace_left = self.is_in_grace().then(|| self.grace_ends - now);
        Snapshot {
            floor: self.floor().unwrap_or(NO_FLOOR),
            rival_wait: is_queue_whole.then_some(rival_wait),
            next_expiry: retry.or(grace_left).or(leases.clone().min()),
            last_expiry: leases.max().unwrap_or_default(),
            waiters: queue.iter().map(|entry| entry.waiters).sum(),
            blocker: blocker.map(|holder| holder.describe(&self.request.key, now)),
        }
    }

    fn page(&self, &Snapshot { floor, waiters, .. }: &Snapshot) -> Page {
        let (now, Record { holders, queue, .. }) = (self.now, &*self.record);
        Page {
            holders: holders.iter().map(|it| it.describe(&self.request.key, now)).collect(),
            more_after: None,
            floor,
            waiters,
            queue: queue.iter().take(QUEUE_SHOWN).map(|entry| entry.describe(now)).collect(),
        }
    }
}
