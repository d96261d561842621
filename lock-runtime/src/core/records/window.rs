//! What one server has in flight: enough to keep it busy, and little enough that a renewal which
//! is sent behind it is answered soon.

use crate::model::Time;

/// How many requests may be in flight. It takes this many to make 4,000 calls a second over a round
/// trip of 250 ms, and Redis answers them in a tenth of a second.
pub const WINDOW: usize = 2048;

/// A request and its reply are small if they have no more than this, and only their number counts.
/// A window of them is an eighth of the 32 MB at which Redis closes a subscriber's connection.
pub const SMALL_BYTES: usize = 2048;

/// No further large request goes while this much is in flight. A link of 20 Mbit/s carries it in
/// 200 ms.
const MOST_BYTES: usize = 512 * 1024;

pub struct Window {
    size: usize,
    in_flight: usize,
    /// Of the large requests in flight.
    bytes: usize,
    pub last_answer: Time,
}

impl Window {
    pub fn new(size: usize) -> Self {
        Self { size, in_flight: 0, bytes: 0, last_answer: Time::ZERO }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    /// Renewals need not wait for other requests to end.
    pub fn has_room_to_renew(&self) -> bool {
        self.in_flight < 2 * self.size
    }

    pub fn has_room_for_large(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn add(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight + 1, self.bytes + bytes);
    }

    pub fn remove(&mut self, bytes: usize) {
        (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - bytes);
    }
}
