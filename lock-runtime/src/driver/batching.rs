//! Decides how soon the service's thread must send the requests that are ready.
//!
//! Waking it for each one costs a busy service more than the request does. But large batches
//! travel in a convoy, in which Redis and the callers take turns to be idle.

use std::time::Duration;

use crate::core::Traffic;
use crate::model::Time;

/// The requests that the thread sends at a time.
pub(super) const BATCH: usize = 64;

/// About how long a request may wait for company. Any reply ends the wait sooner, so this matters when
/// one Cluster node hangs and the others could be answering.
const GATHERING: Duration = Duration::from_millis(1);

pub(super) fn send_by(Traffic { ready, in_flight }: Traffic, now: Time) -> Time {
    match ready {
        0 => Time::NEVER,
        1..BATCH if in_flight >= BATCH => now + GATHERING,
        _ => Time::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_waits_for_company_only_while_redis_has_a_batch_to_work_on() {
        let now = Time::ZERO + Duration::from_secs(1);
        let due = |ready, in_flight| send_by(Traffic { ready, in_flight }, now);
        assert_eq!(due(0, BATCH), Time::NEVER);
        assert_eq!(due(1, 0), Time::ZERO);
        assert_eq!(due(1, BATCH - 1), Time::ZERO);
        assert_eq!(due(BATCH - 1, BATCH), now + GATHERING);
        assert_eq!(due(BATCH, BATCH), Time::ZERO);
    }
}
