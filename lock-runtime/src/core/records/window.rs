//! How many requests one server may have in flight: enough to keep it busy, and few enough that
//! a renewal which is sent behind them is answered soon.

use std::time::Duration;

use crate::model::Time;

/// The number of requests that a window has room for.
#[derive(Clone, Copy, Debug)]
pub struct WindowSizes {
    pub smallest: usize,
    /// For a burst to a distant server.
    pub burst: usize,
    pub largest: usize,
}

impl Default for WindowSizes {
    fn default() -> Self {
        Self { smallest: 32, burst: 1024, largest: 2048 }
    }
}

/// A burst has room for one request in each such part of a round trip. A near server answers soon
/// enough to let the window grow, and a fleet that all began with a large one would swamp it.
const BURST_SPACING_MICROS: usize = 25;

/// Replies that take longer than the quickest round trip by the first of these slow the window's
/// growth. Only those past the second shrink it, since a healthy network may vary by less.
const SLOW: Duration = Duration::from_millis(80);
const TOO_SLOW: Duration = Duration::from_millis(250);
const SLOW_GROWTH: u32 = 8;

/// After this long with no reason to shrink, the window is ready for a burst again.
const RECOVERY: Duration = Duration::from_secs(10);

/// After this long with nothing in flight, what the window has grown to is out of date.
const IDLE: Duration = Duration::from_millis(100);

/// Upkeep pauses for this many times as long as its last request was kept waiting by others. So
/// however many services have too much of it, few of them are in a hand-over's way at a time.
const PAUSE_FACTOR: u32 = 6;
const OWN_DELAY: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// How many heartbeats that only keep a place cost a server as much as one that settles its key.
pub const SETTLE_COST: usize = 5;

/// A request and its reply are small if they have no more than this, and only their number counts.
pub const SMALL_BYTES: usize = 2048;

/// No further large request goes while this much is in flight. A link of 20 Mbit/s carries it in
/// 200 ms, and Redis closes a subscriber's connection at 32 MB.
const MOST_BYTES: usize = 512 * 1024;

/// What a request takes of the window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// A place, and this many bytes if it is large.
    Bytes(usize),
    /// This many places among the heartbeats.
    Upkeep(usize),
}

pub struct Window {
    sizes: WindowSizes,
    size: usize,
    in_flight: usize,
    /// Of the large requests in flight.
    bytes: usize,
    upkeep: usize,
    upkeep_at: Time,
    last_answer: Time,
    round_trip: Option<Duration>,
    recent: RecentRoundTrip,
    latest: LatestRoundTrips,
    slow_replies: u32,
    /// Requests that were sent before this say nothing about the present size.
    shrunk: Time,
}

/// The quickest reply of the last few seconds, which follows a server that has moved away. It is no
/// measure for shrinking, since a standing queue would soon pass for distance.
#[derive(Default)]
struct RecentRoundTrip {
    earlier: Duration,
    current: Option<Duration>,
    period_ends: Time,
}

impl RecentRoundTrip {
    const PERIOD: Duration = Duration::from_secs(3);

    fn note(&mut self, took: Duration, now: Time) {
        if now >= self.period_ends {
            (self.earlier, self.period_ends) =
                (self.current.take().unwrap_or(took), now + Self::PERIOD);
        }
        self.current = Some(self.current.map_or(took, |quickest| quickest.min(took)));
    }

    fn quickest(&self) -> Duration {
        self.earlier.min(self.current.unwrap_or_default())
    }
}

/// The last two round trips that came one after the other. One stall cannot lengthen both.
#[derive(Default)]
struct LatestRoundTrips {
    earlier: Duration,
    last: Duration,
    last_ended: Time,
}

impl LatestRoundTrips {
    fn note(&mut self, sent: Time, now: Time) {
        if sent >= self.last_ended {
            *self = Self { earlier: self.last, last: now - sent, last_ended: now };
        }
    }
}

impl Window {
    pub fn new(sizes: WindowSizes) -> Self {
        Self {
            sizes,
            size: sizes.smallest * 2,
            in_flight: 0,
            bytes: 0,
            upkeep: 0,
            upkeep_at: Time::ZERO,
            last_answer: Time::ZERO,
            round_trip: None,
            recent: RecentRoundTrip::default(),
            latest: LatestRoundTrips::default(),
            slow_replies: 0,
            shrunk: Time::ZERO,
        }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    /// Renewals need not wait for other requests to end.
    pub fn has_room_to_renew(&self) -> bool {
        self.in_flight < self.size + self.size.max(self.sizes.burst / 4)
    }

    pub fn has_room_for_large(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    /// When a heartbeat may go, if there is room for one.
    pub fn upkeep_at(&self) -> Option<Time> {
        (self.upkeep < self.upkeep_room()).then_some(self.upkeep_at)
    }

    /// Heartbeats are not counted.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn last_answer(&self) -> Time {
        self.last_answer
    }

    /// About how long the next reply will take, under a load that goes on.
    pub fn reply_time(&self, now: Time) -> Option<Duration> {
        let LatestRoundTrips { earlier, last, last_ended } = self.latest;
        (now - last_ended < last * 2).then(|| earlier.min(last) * 3 / 2)
    }

    pub fn pause_after(&self, took: Duration) -> Duration {
        let delay = took.saturating_sub(self.recent.quickest() + OWN_DELAY);
        (delay * PAUSE_FACTOR).min(LONGEST_PAUSE)
    }

    /// Whether a request that settles its key would fit, if it were upkeep.
    pub fn has_room_to_join(&self) -> bool {
        self.in_flight * SETTLE_COST < self.upkeep_room()
    }

    fn upkeep_room(&self) -> usize {
        self.burst() / 2
    }

    fn burst(&self) -> usize {
        let spaced = self.recent.quickest().as_micros() as usize / BURST_SPACING_MICROS;
        spaced.clamp(self.sizes.smallest * 2, self.sizes.burst)
    }

    pub fn on_send(&mut self, load: Load, now: Time) {
        if self.in_flight == 0 && now - self.last_answer > IDLE {
            self.size = self.size.min(self.burst());
        }
        match load {
            Load::Bytes(bytes) => {
                (self.in_flight, self.bytes) = (self.in_flight + 1, self.bytes + bytes)
            }
            Load::Upkeep(cost) => self.upkeep += cost,
        }
    }

    pub fn on_failure(&mut self, load: Load, now: Time) {
        match load {
            Load::Bytes(bytes) => {
                (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - bytes)
            }
            Load::Upkeep(cost) => {
                self.upkeep -= cost;
                self.upkeep_at = now + PAUSE_AFTER_FAILURE;
            }
        }
    }

    pub fn on_answer(&mut self, load: Load, sent: Time, now: Time) {
        let (took, in_flight) = (now - sent, self.in_flight);
        self.on_failure(load, now);
        self.recent.note(took, now);
        self.latest.note(sent, now);
        let round_trip = self.round_trip.map_or(took, |quickest| quickest.min(took));
        (self.last_answer, self.round_trip) = (now, Some(round_trip));
        let (delay, WindowSizes { smallest, largest, .. }) = (took - round_trip, self.sizes);
        if let Load::Upkeep(_) = load {
            self.upkeep_at = now + self.pause_after(took);
        } else if delay <= TOO_SLOW {
            self.slow_replies =
                if delay > SLOW { (self.slow_replies + 1) % SLOW_GROWTH } else { 0 };
            let grows = self.slow_replies == 0 && in_flight * 2 >= self.size;
            let least = if now - self.shrunk > RECOVERY { self.burst() } else { smallest };
            self.size = (self.size + usize::from(grows)).clamp(least, largest);
        } else if sent >= self.shrunk && in_flight >= smallest {
            // If even the smallest window is slow, the server has moved away or slowed down.
            if self.size == smallest {
                self.round_trip = Some(took);
            }
            (self.size, self.shrunk) = (smallest.max(self.size * 2 / 3), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const SMALL: Load = Load::Bytes(0);

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// Keeps a server busy for a minute. Returns the requests that it served in a second, and the
    /// last latency.
    fn saturate(mut distance: impl FnMut() -> Duration, each: Duration) -> (u32, Duration) {
        let (mut window, mut flights) = (Window::new(WindowSizes::default()), VecDeque::new());
        let start = Time::ZERO + RECOVERY * 2;
        let (mut now, mut free_at, mut served, mut took) = (start, start, 0, Duration::ZERO);
        while now - start < Duration::from_secs(60) {
            while window.has_room() {
                window.on_send(SMALL, now);
                free_at = free_at.max(now) + each;
                flights.push_back((now, free_at + distance()));
            }
            let (sent, arrives) = flights.pop_front().unwrap();
            now = now.max(arrives);
            window.on_answer(SMALL, sent, now);
            (served, took) = (served + 1, now - sent);
        }
        (served / 60, took)
    }

    #[test]
    fn slow_replies_to_a_few_requests_leave_room_for_a_burst() {
        let (mut window, mut now) = (Window::new(WindowSizes::default()), Time::ZERO + RECOVERY);
        for took in [240, 680, 680, 680, 680, 680, 680].map(millis) {
            window.on_send(SMALL, now);
            window.on_answer(SMALL, now, now + took);
            now = now + took;
        }
        assert_eq!(window.size, window.sizes.burst);
    }

    #[test]
    fn a_slow_server_stays_busy_and_its_queue_stays_short() {
        for (distance, each) in [(0, 1), (240, 1), (1, 5)] {
            let (served, took) = saturate(|| millis(distance), millis(each));
            let is_busy = u64::from(served) * each > 700;
            assert!(is_busy && took < millis(distance + 500), "{distance}: {served} {took:?}");
        }
    }

    #[test]
    fn a_round_trip_that_varies_is_not_taken_for_a_queue() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (served, _) = saturate(|| millis(rng.u64(20..=200)), Duration::from_micros(10));
        assert!(served > 8000, "{served}");
    }

    #[test]
    fn replies_are_expected_to_be_slow_only_after_two_slow_round_trips_and_not_for_long() {
        let (mut window, mut now) = (Window::new(WindowSizes::default()), Time::ZERO);
        for (took, expected) in [(2, 0), (400, 3), (400, 600), (2, 3), (400, 3), (400, 600)] {
            (0..9).for_each(|_| window.on_send(SMALL, now));
            (0..9).for_each(|_| window.on_answer(SMALL, now, now + millis(took)));
            now = now + millis(took);
            assert_eq!(window.reply_time(now), Some(millis(expected)));
        }
        assert_eq!(window.reply_time(now + millis(800)), None);
    }

    #[test]
    fn heartbeats_get_used_to_a_server_that_has_moved_away() {
        let (mut window, mut now) = (Window::new(WindowSizes::default()), Time::ZERO);
        for took in [1].into_iter().chain([70; 100]).map(millis) {
            window.on_send(Load::Upkeep(1), now);
            window.on_answer(Load::Upkeep(1), now, now + took);
            now = now + took;
        }
        assert_eq!((window.upkeep_at(), window.upkeep_room()), (Some(now), 512));
    }

    #[test]
    fn heartbeats_have_their_own_room_and_pause_when_they_were_kept_waiting() {
        let (mut window, now) = (Window::new(WindowSizes::default()), Time::ZERO);
        while window.upkeep_at().is_some() {
            window.on_send(Load::Upkeep(1), now);
        }
        assert!(window.has_room());
        for (took, next) in [(1, 1), (11, 59), (500, 900)] {
            window.on_answer(Load::Upkeep(1), now, now + millis(took));
            assert_eq!(window.upkeep_at(), Some(now + millis(next)));
        }
    }
}
