//! The lanes that have something to send, for each server. A request is written only when there
//! is room for it, so a caller that leaves before then has cost the store nothing.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::window::{Window, WindowSizes};
use crate::model::Time;
use crate::store::{LaneId, ServerId};

/// Once the oldest acquire has waited this long, every other one that is sent is the newest.
/// Otherwise callers that give up early would all do so just before their turn.
const STANDING_QUEUE: Duration = Duration::from_millis(20);

/// While a server has this many requests in flight, further ones gather to share a round trip:
/// until there are enough, or for about this long.
const BUSY: usize = 16;
const ENOUGH: usize = 256;
const GATHERING: Duration = Duration::from_millis(1);

/// How many more acquires must lately have joined a queue than not, for a backlog of them to be
/// paced as upkeep is. They lose no place by that, since each carries its caller's age.
const JOINING: u32 = 16;

/// With no news of a join for this long, the backlog is of something else.
const JOINING_ENDS: Duration = Duration::from_millis(500);

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Renew,
    /// Also a waiter that may have been granted the key.
    Release,
    /// A query that moves many bytes. Few go at a time, so they keep no acquire waiting.
    Large,
    /// Also most queries.
    Acquire,
    /// Heartbeats. They have room of their own, and slow down when the server does.
    Upkeep,
}

#[derive(Default)]
pub struct Outbox {
    sizes: WindowSizes,
    servers: Vec<Backlog>,
    /// Whose turn it is.
    turn: usize,
}

struct Backlog {
    window: Window,
    /// The lease that ends first goes first.
    renewals: BinaryHeap<Reverse<(Time, LaneId)>>,
    releases: VecDeque<LaneId>,
    large: Arrivals,
    acquires: Arrivals,
    upkeep: VecDeque<LaneId>,
    joins: u32,
    /// When the next acquire may go, while they are paced.
    join_at: Option<Time>,
}

/// Requests whose callers may give up while they wait.
#[derive(Default)]
struct Arrivals {
    entries: VecDeque<Entry>,
    last_came: Time,
    newest_next: bool,
    /// How long one has lately waited for each request that was ahead of it.
    pace: Duration,
}

struct Entry {
    lane: LaneId,
    since: Time,
    ahead: u32,
}

impl Outbox {
    pub fn new(sizes: WindowSizes) -> Self {
        Self { sizes, ..Self::default() }
    }

    /// `time` is when a renewal's lease ends, and for any other request the present.
    pub fn push(&mut self, server: ServerId, priority: Priority, lane: LaneId, time: Time) {
        if self.servers.len() <= server.0 {
            self.servers.resize_with(server.0 + 1, || Backlog::new(self.sizes));
        }
        let backlog = &mut self.servers[server.0];
        match priority {
            Priority::Renew => backlog.renewals.push(Reverse((time, lane))),
            Priority::Release => backlog.releases.push_back(lane),
            Priority::Upkeep => backlog.upkeep.push_back(lane),
            Priority::Large => backlog.large.push(lane, backlog.window.in_flight(), time),
            Priority::Acquire => backlog.acquires.push(lane, backlog.window.in_flight(), time),
        }
    }

    /// Now, or at [`send_at`](Self::send_at).
    pub fn can_send(&self) -> bool {
        self.servers.iter().any(|backlog| backlog.next(Time::NEVER).is_some())
    }

    /// Whether such a request is next, and none is in flight that others could gather behind.
    pub fn is_next_alone(&self, priority: Priority) -> bool {
        self.servers.iter().all(|backlog| backlog.window.in_flight() == 0)
            && self.servers.iter().any(|backlog| backlog.next(Time::ZERO) == Some(priority))
    }

    /// When the next request should be sent, if there is one.
    pub fn send_at(&self, now: Time) -> Time {
        self.servers.iter().map(|backlog| backlog.send_at(now)).min().unwrap_or(Time::NEVER)
    }

    /// The next lane that there is room for. It may have lost its reason to send.
    pub fn pop(&mut self, now: Time) -> Option<(ServerId, Priority, LaneId)> {
        let count = self.servers.len();
        let mut turns = (1..=count).map(|step| (self.turn + step) % count);
        self.turn = turns.find(|turn| self.servers[*turn].next(now).is_some())?;
        let (priority, lane) = self.servers[self.turn].pop(now)?;
        Some((ServerId(self.turn), priority, lane))
    }

    /// A lone acquire has been answered.
    pub fn on_acquire(&mut self, server: ServerId, has_joined: bool, sent: Time, now: Time) {
        let backlog = &mut self.servers[server.0];
        backlog.joins = if has_joined {
            (backlog.joins + 1).min(JOINING * 2)
        } else {
            backlog.joins.saturating_sub(1)
        };
        let is_paced =
            backlog.joins > JOINING && backlog.acquires.oldest_wait(now) > STANDING_QUEUE;
        backlog.join_at = is_paced.then(|| now + backlog.window.pause_after(now - sent));
    }

    pub fn window(&mut self, server: ServerId) -> &mut Window {
        &mut self.servers[server.0].window
    }

    /// Whether a request that may turn out to be large would keep none waiting that is known to be.
    pub fn has_bytes_to_spare(&self, server: ServerId) -> bool {
        let backlog = &self.servers[server.0];
        backlog.large.entries.is_empty() && backlog.window.has_room_for_large()
    }

    pub fn last_answer(&self, server: ServerId) -> Time {
        self.servers.get(server.0).map_or(Time::ZERO, |backlog| backlog.window.last_answer())
    }

    /// About how long an acquire that came now would wait to be sent.
    pub fn wait(&self, server: ServerId, now: Time) -> Duration {
        let wait = |backlog: &Backlog| backlog.acquires.wait(backlog.window.in_flight(), now);
        self.servers.get(server.0).map_or(Duration::ZERO, wait)
    }

    /// A call has been refused as it came, so the flood goes on although nothing is added.
    pub fn on_refusal(&mut self, server: ServerId, now: Time) {
        if let Some(backlog) = self.servers.get_mut(server.0) {
            backlog.acquires.last_came = now;
        }
    }

    /// About how long a request will take, if acquires have to wait and new ones keep coming.
    pub fn reply_time_in_flood(&self, server: ServerId, now: Time) -> Option<Duration> {
        let Backlog { acquires, window, .. } = &self.servers[server.0];
        if acquires.oldest_wait(now) <= STANDING_QUEUE {
            return None;
        }
        window.reply_time(now).filter(|reply_time| now - acquires.last_came < *reply_time)
    }

    #[cfg(test)]
    pub fn lists(&self, lane: LaneId) -> bool {
        self.servers.iter().any(
            |Backlog { renewals, releases, large, acquires, upkeep, .. }| {
                let arrivals =
                    large.entries.iter().chain(&acquires.entries).map(|entry| &entry.lane);
                renewals
                    .iter()
                    .map(|Reverse((_, lane))| lane)
                    .chain(releases)
                    .chain(upkeep)
                    .chain(arrivals)
                    .any(|listed| *listed == lane)
            },
        )
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.servers.iter().map(|backlog| backlog.window.in_flight()).sum()
    }
}

impl Backlog {
    fn new(sizes: WindowSizes) -> Self {
        let (renewals, releases, large, acquires, upkeep) = Default::default();
        Self {
            window: Window::new(sizes),
            renewals,
            releases,
            large,
            acquires,
            upkeep,
            joins: 0,
            join_at: None,
        }
    }

    fn next(&self, now: Time) -> Option<Priority> {
        if !self.renewals.is_empty() && self.window.has_room_to_renew() {
            Some(Priority::Renew)
        } else if self.upkeep_at().is_some_and(|at| at <= now) {
            Some(Priority::Upkeep)
        } else if !self.window.has_room() {
            None
        } else if !self.releases.is_empty() {
            Some(Priority::Release)
        } else if !self.large.entries.is_empty() && self.window.has_room_for_large() {
            Some(Priority::Large)
        } else {
            self.acquire_at().filter(|at| *at <= now).map(|_| Priority::Acquire)
        }
    }

    /// When an acquire may go, if one waits and there is room for it.
    fn acquire_at(&self) -> Option<Time> {
        match self.join_at {
            _ if self.acquires.entries.is_empty() || !self.window.has_room() => None,
            None => Some(Time::ZERO),
            Some(at) if self.window.has_room_to_join() => Some(at),
            Some(at) => Some(at + JOINING_ENDS),
        }
    }

    fn upkeep_at(&self) -> Option<Time> {
        self.upkeep.front().and_then(|_| self.window.upkeep_at())
    }

    fn send_at(&self, now: Time) -> Time {
        let gathered = self.releases.len() + self.acquires.entries.len() >= ENOUGH;
        match self.next(now) {
            None => {
                self.upkeep_at().into_iter().chain(self.acquire_at()).min().unwrap_or(Time::NEVER)
            }
            Some(Priority::Renew | Priority::Upkeep) => Time::ZERO,
            Some(_) if gathered || self.window.in_flight() < BUSY => Time::ZERO,
            Some(_) => now + GATHERING,
        }
    }

    fn pop(&mut self, now: Time) -> Option<(Priority, LaneId)> {
        let priority = self.next(now)?;
        let lane = match priority {
            Priority::Renew => self.renewals.pop().map(|Reverse((_, lane))| lane),
            Priority::Release => self.releases.pop_front(),
            Priority::Upkeep => self.upkeep.pop_front(),
            Priority::Large => self.large.pop(now),
            Priority::Acquire => self.acquires.pop(now),
        };
        self.join_at.take_if(|at| self.acquires.entries.is_empty() || now >= *at + JOINING_ENDS);
        Some((priority, lane?))
    }
}

impl Arrivals {
    fn push(&mut self, lane: LaneId, in_flight: usize, now: Time) {
        self.entries.push_back(Entry { lane, since: now, ahead: self.ahead(in_flight) });
        self.last_came = now;
    }

    fn pop(&mut self, now: Time) -> Option<LaneId> {
        self.newest_next = !self.newest_next && self.oldest_wait(now) > STANDING_QUEUE;
        if self.newest_next {
            return self.entries.pop_back().map(|entry| entry.lane);
        }
        let Entry { lane, since, ahead } = self.entries.pop_front()?;
        self.pace = (self.pace * 63 + (now - since) / ahead) / 64;
        Some(lane)
    }

    fn wait(&self, in_flight: usize, now: Time) -> Duration {
        // The pace may be that of an earlier bad moment, so the wait must also be seen.
        (self.pace * self.ahead(in_flight)).min(self.oldest_wait(now) * 4)
    }

    fn ahead(&self, in_flight: usize) -> u32 {
        u32::try_from(1 + self.entries.len() + in_flight).unwrap_or(u32::MAX)
    }

    fn oldest_wait(&self, now: Time) -> Duration {
        self.entries.front().map_or(Duration::ZERO, |entry| now - entry.since)
    }
}

#[cfg(test)]
mod tests {
    use super::super::window::Load;
    use super::*;

    fn lanes<const N: usize>() -> [LaneId; N] {
        let mut lanes = slotmap::SlotMap::with_key();
        [(); N].map(|()| lanes.insert(()))
    }

    fn drain(outbox: &mut Outbox, now: Time) -> Vec<LaneId> {
        std::iter::from_fn(|| outbox.pop(now)).map(|(.., lane)| lane).collect()
    }

    #[test]
    fn renewals_go_first_and_need_no_room_and_a_full_server_holds_up_no_other() {
        let (mut outbox, now, full) = (Outbox::default(), Time::ZERO, ServerId(0));
        let [acquire, release, renew, elsewhere] = lanes();
        outbox.push(full, Priority::Acquire, acquire, now);
        outbox.push(full, Priority::Release, release, now);
        outbox.push(full, Priority::Renew, renew, now);
        while outbox.window(full).has_room() {
            outbox.window(full).on_send(Load::Bytes(0), now);
        }
        outbox.push(ServerId(2), Priority::Acquire, elsewhere, now);
        assert_eq!(drain(&mut outbox, now), [elsewhere, renew]);
        assert!(!outbox.can_send());
        outbox.window(full).on_failure(Load::Bytes(0), now);
        assert_eq!(drain(&mut outbox, now), [release, acquire]);
    }

    #[test]
    fn large_requests_wait_for_their_bytes_and_keep_no_other_waiting() {
        let (mut outbox, now, server) = (Outbox::default(), Time::ZERO, ServerId(0));
        let [large, acquire] = lanes();
        outbox.push(server, Priority::Large, large, now);
        outbox.push(server, Priority::Acquire, acquire, now);
        outbox.window(server).on_send(Load::Bytes(1 << 20), now);
        assert_eq!(drain(&mut outbox, now), [acquire]);
        outbox.window(server).on_answer(Load::Bytes(1 << 20), now, now);
        assert_eq!(drain(&mut outbox, now), [large]);
    }

    #[test]
    fn a_standing_queue_is_served_from_both_ends() {
        let [a, b, c, d] = lanes();
        for (waited, order) in [(Duration::ZERO, [a, b, c, d]), (STANDING_QUEUE * 2, [d, a, c, b])]
        {
            let mut outbox = Outbox::default();
            for lane in [a, b, c, d] {
                outbox.push(ServerId(0), Priority::Acquire, lane, Time::ZERO);
            }
            assert_eq!(drain(&mut outbox, Time::ZERO + waited), order);
        }
    }
}
