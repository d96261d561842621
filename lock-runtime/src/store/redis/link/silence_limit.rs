//! For how long a silent connection is kept.
//!
//! Giving one up throws its replies away, and the next costs the server a handshake. A fleet that
//! did that at every `silence_timeout` would keep a slow server slow. Callers' deadlines are the core's,
//! and do not move.

use std::time::Duration;

use boot_time::Instant;

/// Eight times the default `io_timeout` is still within the 10 s between renewals of a default lease.
const MOST_DOUBLINGS: u32 = 3;

/// A connection that has not been overdue for this long shows that the server is well again. It
/// is the time between checkups, so even an idle connection has been answered in it.
const RECOVERY: Duration = Duration::from_secs(5);

pub(super) struct SilenceLimit {
    silence_timeout: Duration,
    /// Connections that were given up in a row. One alone is an ordinary outage.
    given_up: u32,
    /// When the connection was made, or was last overdue. `None` from giving one up to the next.
    well_since: Option<Instant>,
}

impl SilenceLimit {
    pub fn new(silence_timeout: Duration) -> Self {
        Self { silence_timeout, given_up: 0, well_since: None }
    }

    pub fn on_connected(&mut self, now: Instant) {
        self.well_since.get_or_insert(now);
    }

    /// A connection's `silence` has passed `silence_timeout`. True if it is to be kept all the same.
    pub fn on_overdue(&mut self, silence: Duration, now: Instant) -> bool {
        if self.well_since.is_some_and(|since| now - since > RECOVERY + self.silence_timeout) {
            self.given_up = 0;
        }
        let doublings = self.given_up.saturating_sub(1).min(MOST_DOUBLINGS);
        let keeps = silence < self.silence_timeout * (1 << doublings);
        self.given_up = self.given_up.saturating_add((!keeps).into());
        self.well_since = keeps.then_some(now);
        keeps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Connects, goes silent after `well` seconds, and returns the silence that is given up.
    fn seconds_borne(limit: &mut SilenceLimit, now: &mut Instant, well: u32) -> u32 {
        limit.on_connected(*now);
        *now += SECOND * well;
        let is_given_up = |&silence: &u32| {
            *now += SECOND;
            !limit.on_overdue(SECOND * silence, *now)
        };
        (1..100).find(is_given_up).unwrap()
    }

    #[test]
    fn it_doubles_while_connections_die_young_and_ends_once_one_is_well() {
        let (mut limit, mut now) = (SilenceLimit::new(SECOND), Instant::now());
        let mut borne = |well| seconds_borne(&mut limit, &mut now, well);
        assert_eq!([0, 0, 1, 0, 4, 0].map(&mut borne), [1, 1, 2, 4, 8, 8]);
        assert_eq!([6, 6, 6, 0, 0].map(&mut borne), [1, 1, 1, 1, 2]);
    }

    #[test]
    fn the_time_that_connecting_takes_is_no_recovery() {
        let (mut limit, mut now) = (SilenceLimit::new(SECOND), Instant::now());
        for expected in [1, 1, 2] {
            now += SECOND * 9;
            assert_eq!(seconds_borne(&mut limit, &mut now, 0), expected);
        }
    }
}
