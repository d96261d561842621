//! What one server has in flight: enough to keep it busy, and little enough that a renewal which
//! is sent behind it is answered soon.

use std::time::Duration;

use crate::model::Time;

/// The most requests that may be in flight. It takes this many to make 4,000 calls a second over a
/// round trip of 250 ms. A window starts at half of it, for a server whose speed is not yet known.
pub const WINDOW: usize = 2048;

/// A window shrinks by up to this factor. A hundred services then have no more in flight than Redis
/// answers within [`LATE`].
const MOST_SHRINKAGE: usize = 64;

/// A reply that takes this much longer than the quickest has waited in a queue, since a healthy
/// network varies by less. A lease of one second can be renewed behind twice that.
const LATE: Duration = Duration::from_millis(300);

/// A request and its reply are small if they have no more than this, and only their number counts.
/// A window of them is an eighth of the 32 MB at which Redis closes a subscriber's connection.
pub const SMALL_BYTES: usize = 2048;

/// No further large request goes while this much is in flight. A link of 20 Mbit/s carries it in
/// 200 ms.
const MOST_BYTES: usize = 512 * 1024;

pub struct Window {
    largest: usize,
    size: usize,
    in_flight: usize,
    /// Of the large requests in flight.
    bytes: usize,
    quickest: Duration,
    last_answer: Time,
}

impl Window {
    pub fn new(largest: usize) -> Self {
        Self {
            largest,
            size: largest.div_ceil(2),
            quickest: Duration::MAX,
            in_flight: 0,
            bytes: 0,
            last_answer: Time::ZERO,
        }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    /// Renewals need not wait for other requests to end.
    pub fn has_room_to_renew(&self) -> bool {
        self.in_flight < self.size + self.largest
    }

    pub fn has_room_for_large(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn last_answer(&self) -> Time {
        self.last_answer
    }

    /// A full window doubles in a round trip, so it grows only while twice the delay is not late.
    pub fn on_answer(&mut self, sent: Time, now: Time) {
        (self.quickest, self.last_answer) = (self.quickest.min(now - sent), now);
        let delay = now - sent - self.quickest;
        if delay > LATE {
            self.size = (self.size - 1).max(self.largest.div_ceil(MOST_SHRINKAGE));
        } else if delay < LATE / 2 && self.in_flight >= self.size / 2 {
            self.size = (self.size + 1).min(self.largest);
        }
    }

    pub fn add(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight + 1, self.bytes + bytes);
    }

    pub fn remove(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - bytes);
    }
}
