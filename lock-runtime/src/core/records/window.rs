//! How many requests one server may have in flight: enough to keep it busy, and few enough that
//! a renewal which is sent behind them is answered soon.

use std::time::Duration;

use crate::model::Time;

const SMALLEST: usize = 32;
const INITIAL: usize = 1024;
const LARGEST: usize = 2048;

/// How much longer than a bare round trip a request may take before the window shrinks.
const QUEUEING: Duration = Duration::from_millis(80);

/// After this long with no reason to shrink, the window is ready for a burst again.
const RECOVERY: Duration = Duration::from_secs(10);

pub struct Window {
    size: usize,
    in_flight: usize,
    round_trip: Duration,
    /// Requests that were sent before this say nothing about the present size.
    shrunk: Time,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: INITIAL, in_flight: 0, round_trip: Duration::MAX, shrunk: Time::ZERO }
    }
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    /// Renewals need not wait for other requests to end.
    pub fn has_room_to_renew(&self) -> bool {
        self.in_flight < self.size + self.size.max(INITIAL / 4)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn on_send(&mut self) {
        self.in_flight += 1;
    }

    pub fn on_failure(&mut self) {
        self.in_flight -= 1;
    }

    pub fn on_answer(&mut self, sent: Time, now: Time) {
        let (took, load) = (now - sent, self.in_flight);
        self.in_flight -= 1;
        self.round_trip = self.round_trip.min(took);
        if took <= self.round_trip + QUEUEING {
            let least = if now - self.shrunk > RECOVERY { INITIAL } else { SMALLEST };
            self.size = (self.size + usize::from(load * 2 >= self.size)).clamp(least, LARGEST);
        } else if sent >= self.shrunk && load >= SMALLEST {
            // If even the smallest window is slow, the server has moved away or slowed down.
            if self.size == SMALLEST {
                self.round_trip = took;
            }
            (self.size, self.shrunk) = (SMALLEST.max(self.size * 2 / 3), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Keeps a server busy for a minute. Returns its share of time at work, and the last latency.
    fn saturate(distance: Duration, each: Duration) -> (f64, Duration) {
        let (mut window, mut flights) = (Window::default(), VecDeque::new());
        let (mut now, mut free_at, mut served, mut took) = (Time::ZERO, Time::ZERO, 0, distance);
        while now - Time::ZERO < Duration::from_secs(60) {
            while window.has_room() {
                window.on_send();
                free_at = free_at.max(now) + each;
                flights.push_back((now, free_at + distance));
            }
            let sent;
            (sent, now) = flights.pop_front().unwrap();
            window.on_answer(sent, now);
            (served, took) = (served + 1, now - sent);
        }
        ((each * served).as_secs_f64() / 60.0, took)
    }

    #[test]
    fn slow_replies_to_a_few_requests_leave_room_for_a_burst() {
        let (mut window, mut now) = (Window::default(), Time::ZERO);
        for took in [240, 480, 480, 480, 480, 480, 480].map(Duration::from_millis) {
            window.on_send();
            window.on_answer(now, now + took);
            now = now + took;
        }
        assert_eq!(window.size, INITIAL);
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
