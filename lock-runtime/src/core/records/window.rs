//! How many requests one server may have in flight: enough to keep it busy, and few enough that
//! a renewal which is sent behind them is answered soon.

use std::time::Duration;

use crate::model::Time;

/// The number of requests that a window has room for.
#[derive(Clone, Copy, Debug)]
pub struct WindowSizes {
    pub smallest: usize,
    pub initial: usize,
    pub largest: usize,
}

impl Default for WindowSizes {
    fn default() -> Self {
        Self { smallest: 32, initial: 1024, largest: 2048 }
    }
}

/// How much longer than a bare round trip a request may take before the window shrinks.
const QUEUEING: Duration = Duration::from_millis(80);

/// After this long with no reason to shrink, the window is ready for a burst again.
const RECOVERY: Duration = Duration::from_secs(10);

/// A request and its reply are small if they have no more than this, and only their number counts.
pub const SMALL_BYTES: usize = 2048;

/// No further large request goes while this much is in flight. A link of 20 Mbit/s carries it in
/// 200 ms, and Redis closes a subscriber's connection at 32 MB.
const MOST_BYTES: usize = 512 * 1024;

pub struct Window {
    sizes: WindowSizes,
    size: usize,
    in_flight: usize,
    /// Of the large requests in flight.
    bytes: usize,
    last_answer: Time,
    round_trip: Duration,
    /// Requests that were sent before this say nothing about the present size.
    shrunk: Time,
}

impl Window {
    pub fn new(sizes: WindowSizes) -> Self {
        Self {
            sizes,
            size: sizes.initial,
            in_flight: 0,
            bytes: 0,
            last_answer: Time::ZERO,
            round_trip: Duration::MAX,
            shrunk: Time::ZERO,
        }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    /// Renewals need not wait for other requests to end.
    pub fn has_room_to_renew(&self) -> bool {
        self.in_flight < self.size + self.size.max(self.sizes.initial / 4)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_room_for_large(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    pub fn last_answer(&self) -> Time {
        self.last_answer
    }

    pub fn on_send(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight + 1, self.bytes + bytes);
    }

    pub fn on_failure(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - bytes);
    }

    pub fn on_answer(&mut self, bytes: usize, sent: Time, now: Time) {
        let WindowSizes { smallest, initial, largest } = self.sizes;
        let (took, load) = (now - sent, self.in_flight);
        self.on_failure(bytes);
        self.last_answer = now;
        self.round_trip = self.round_trip.min(took);
        if took <= self.round_trip + QUEUEING {
            let least = if now - self.shrunk > RECOVERY { initial } else { smallest };
            self.size = (self.size + usize::from(load * 2 >= self.size)).clamp(least, largest);
        } else if sent >= self.shrunk && load >= smallest {
            // If even the smallest window is slow, the server has moved away or slowed down.
            if self.size == smallest {
                self.round_trip = took;
            }
            (self.size, self.shrunk) = (smallest.max(self.size * 2 / 3), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Keeps a server busy for a minute. Returns its share of time at work, and the last latency.
    fn saturate(distance: Duration, each: Duration) -> (f64, Duration) {
        let (mut window, mut flights) = (Window::new(WindowSizes::default()), VecDeque::new());
        let (mut now, mut free_at, mut served, mut took) = (Time::ZERO, Time::ZERO, 0, distance);
        while now - Time::ZERO < Duration::from_secs(60) {
            while window.has_room() {
                window.on_send(0);
                free_at = free_at.max(now) + each;
                flights.push_back((now, free_at + distance));
            }
            let sent;
            (sent, now) = flights.pop_front().unwrap();
            window.on_answer(0, sent, now);
            (served, took) = (served + 1, now - sent);
        }
        ((each * served).as_secs_f64() / 60.0, took)
    }

    #[test]
    fn slow_replies_to_a_few_requests_leave_room_for_a_burst() {
        let (mut window, mut now) = (Window::new(WindowSizes::default()), Time::ZERO);
        for took in [240, 480, 480, 480, 480, 480, 480].map(Duration::from_millis) {
            window.on_send(0);
            window.on_answer(0, now, now + took);
            now = now + took;
        }
        assert_eq!(window.size, window.sizes.initial);
    }

    #[test]
    fn a_slow_server_stays_busy_and_its_queue_stays_short() {
        let millis = Duration::from_millis;
        for (distance, each) in [(0, 1), (240, 1), (1, 5)] {
            let (busy, took) = saturate(millis(distance), millis(each));
            assert!(busy > 0.7 && took < millis(distance + 500), "{distance}: {busy} {took:?}");
        }
    }
}
