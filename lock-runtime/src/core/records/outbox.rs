//! The lanes that have something to send, for each server. A request is written only when there
//! is room for it, so a caller that leaves before then has cost the store nothing.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::window::Window;
use crate::model::Time;
use crate::store::{LaneId, ServerId};

/// Once the oldest acquire has waited this long, every other one that is sent is the newest.
/// Otherwise callers that give up early would all do so just before theirs is sent. It is below any
/// timeout that a web client would have.
const STANDING_QUEUE: Duration = Duration::from_millis(20);

/// The pace is an average over about this many requests, so that one slow reply refuses nobody.
const PACE_SAMPLES: u32 = 64;

/// Calls that come faster than they are served make a wait grow. It is taken to become at most
/// this many times what has been seen, since the pace may be that of an earlier bad moment.
const MOST_GROWTH: u32 = 4;

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Renew,
    /// Also a waiter that has a place to keep, or may have been granted the key.
    Release,
    /// A query that moves many bytes. Few go at a time, so they keep no acquire waiting.
    Large,
    /// Also most queries.
    Acquire,
}

pub struct Outbox {
    window: usize,
    servers: Vec<Backlog>,
    /// The server that was last sent to.
    last: usize,
}

struct Backlog {
    window: Window,
    /// The lease that ends first goes first.
    renewals: BinaryHeap<Reverse<(Time, LaneId)>>,
    releases: VecDeque<LaneId>,
    large: Arrivals,
    acquires: Arrivals,
}

/// Requests whose callers may give up while they wait.
#[derive(Default)]
struct Arrivals {
    entries: VecDeque<Entry>,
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
    pub fn new(window: usize) -> Self {
        Self { window, servers: Vec::new(), last: 0 }
    }

    /// `time` is when a renewal's lease ends, and for any other request the present.
    pub fn push(&mut self, server: ServerId, priority: Priority, lane: LaneId, time: Time) {
        if self.servers.len() <= server.0 {
            self.servers.resize_with(server.0 + 1, || Backlog::new(self.window));
        }
        let backlog = &mut self.servers[server.0];
        match priority {
            Priority::Renew => backlog.renewals.push(Reverse((time, lane))),
            Priority::Release => backlog.releases.push_back(lane),
            Priority::Large => backlog.large.push(lane, backlog.window.in_flight(), time),
            Priority::Acquire => backlog.acquires.push(lane, backlog.window.in_flight(), time),
        }
    }

    pub fn can_send(&self) -> bool {
        self.servers.iter().any(|backlog| backlog.next().is_some())
    }

    /// Whether such a request is next, and none is in flight.
    pub fn is_next_alone(&self, priority: Priority) -> bool {
        self.servers.iter().all(|backlog| backlog.window.in_flight() == 0)
            && self.servers.iter().any(|backlog| backlog.next() == Some(priority))
    }

    /// The next lane that there is room for. It may have lost its reason to send.
    pub fn pop(&mut self, now: Time) -> Option<(ServerId, Priority, LaneId)> {
        let count = self.servers.len();
        let mut servers = (1..=count).map(|step| (self.last + step) % count);
        self.last = servers.find(|server| self.servers[*server].next().is_some())?;
        let (priority, lane) = self.servers[self.last].pop(now)?;
        Some((ServerId(self.last), priority, lane))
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

    #[cfg(test)]
    pub fn lists(&self, lane: LaneId) -> bool {
        self.servers.iter().any(|Backlog { renewals, releases, large, acquires, .. }| {
            let arrivals = large.entries.iter().chain(&acquires.entries).map(|entry| &entry.lane);
            renewals
                .iter()
                .map(|Reverse((_, lane))| lane)
                .chain(releases)
                .chain(arrivals)
                .any(|listed| *listed == lane)
        })
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.servers.iter().map(|backlog| backlog.window.in_flight()).sum()
    }
}

impl Backlog {
    fn new(window: usize) -> Self {
        let (renewals, releases, large, acquires) = Default::default();
        Self { window: Window::new(window), renewals, releases, large, acquires }
    }

    fn next(&self) -> Option<Priority> {
        if !self.renewals.is_empty() && self.window.has_room_to_renew() {
            Some(Priority::Renew)
        } else if !self.window.has_room() {
            None
        } else if !self.releases.is_empty() {
            Some(Priority::Release)
        } else if !self.large.entries.is_empty() && self.window.has_room_for_large() {
            Some(Priority::Large)
        } else {
            self.acquires.entries.front().map(|_| Priority::Acquire)
        }
    }

    fn pop(&mut self, now: Time) -> Option<(Priority, LaneId)> {
        let priority = self.next()?;
        let lane = match priority {
            Priority::Renew => self.renewals.pop().map(|Reverse((_, lane))| lane),
            Priority::Release => self.releases.pop_front(),
            Priority::Large => self.large.pop(now),
            Priority::Acquire => self.acquires.pop(now),
        };
        Some((priority, lane?))
    }
}

impl Arrivals {
    fn push(&mut self, lane: LaneId, in_flight: usize, now: Time) {
        self.entries.push_back(Entry { lane, since: now, ahead: self.ahead(in_flight) });
    }

    fn pop(&mut self, now: Time) -> Option<LaneId> {
        self.newest_next = !self.newest_next && self.oldest_wait(now) > STANDING_QUEUE;
        if self.newest_next {
            return self.entries.pop_back().map(|entry| entry.lane);
        }
        let Entry { lane, since, ahead } = self.entries.pop_front()?;
        self.pace = (self.pace * (PACE_SAMPLES - 1) + (now - since) / ahead) / PACE_SAMPLES;
        Some(lane)
    }

    fn wait(&self, in_flight: usize, now: Time) -> Duration {
        (self.pace * self.ahead(in_flight)).min(self.oldest_wait(now) * MOST_GROWTH)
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
        let (mut outbox, now, full) = (Outbox::new(8), Time::ZERO, ServerId(0));
        let [acquire, release, renew, elsewhere] = lanes();
        outbox.push(full, Priority::Acquire, acquire, now);
        outbox.push(full, Priority::Release, release, now);
        outbox.push(full, Priority::Renew, renew, now);
        while outbox.window(full).has_room() {
            outbox.window(full).add(0);
        }
        outbox.push(ServerId(2), Priority::Acquire, elsewhere, now);
        assert_eq!(drain(&mut outbox, now), [elsewhere, renew]);
        assert!(!outbox.can_send());
        outbox.window(full).remove(0);
        assert_eq!(drain(&mut outbox, now), [release, acquire]);
    }

    #[test]
    fn large_requests_wait_for_their_bytes_and_keep_no_other_waiting() {
        let (mut outbox, now, server) = (Outbox::new(8), Time::ZERO, ServerId(0));
        let [large, acquire] = lanes();
        outbox.push(server, Priority::Large, large, now);
        outbox.push(server, Priority::Acquire, acquire, now);
        outbox.window(server).add(1 << 20);
        assert_eq!(drain(&mut outbox, now), [acquire]);
        outbox.window(server).remove(1 << 20);
        assert_eq!(drain(&mut outbox, now), [large]);
    }

    #[test]
    fn a_standing_queue_is_served_from_both_ends() {
        let [a, b, c, d] = lanes();
        for (waited, order) in [(Duration::ZERO, [a, b, c, d]), (STANDING_QUEUE * 2, [d, a, c, b])]
        {
            let mut outbox = Outbox::new(8);
            for lane in [a, b, c, d] {
                outbox.push(ServerId(0), Priority::Acquire, lane, Time::ZERO);
            }
            assert_eq!(drain(&mut outbox, Time::ZERO + waited), order);
        }
    }
}
