//! Holds back grants and renewals until enough replicas have them.
//!
//! `WAIT` blocks its connection, so only one is out at a time, and leases that come meanwhile
//! share the next.

use std::time::Duration;

use redis::Cmd;
use tokio::time::Instant;

use crate::store::redis::job::RoutedJob;
use crate::store::{Answer, Reply, Step};

/// While replicas lag, a `WAIT` is always out, to see at once when they catch up. It is short,
/// because releases queue behind it, and each must renew news that lapses after 100 ms.
const WATCHING_WAIT: Duration = Duration::from_millis(75);

/// How long they are watched after a lease has failed: until the next renewal of a default lease.
const WATCH_FOR: Duration = Duration::from_secs(10);

pub(super) struct Replicas {
    pub wanted: u32,
    longest_wait: Duration,
    /// Those that the `WAIT` now out is for.
    awaited: Option<Vec<(RoutedJob, Reply)>>,
    next: Vec<(RoutedJob, Reply)>,
    watched_until: Option<Instant>,
}

impl Replicas {
    pub fn new(wanted: u32, longest_wait: Duration) -> Self {
        Self { wanted, longest_wait, awaited: None, next: Vec::new(), watched_until: None }
    }

    /// Gives back what needs no acknowledgement.
    pub fn hold_back(&mut self, job: RoutedJob, reply: Reply) -> Option<(RoutedJob, Reply)> {
        let relied_on = |(step, answer): (&Step, &Answer)| step.needs_replicas(answer);
        if self.wanted == 0 || !job.request.steps.iter().zip(&reply.answers).any(relied_on) {
            return Some((job, reply));
        }
        self.next.push((job, reply));
        None
    }

    /// The `WAIT` to send now, if any.
    pub fn next_wait(&mut self) -> Option<Cmd> {
        if self.awaited.is_some() || self.next.is_empty() && !self.are_lagging() {
            return None;
        }
        let longest = if self.next.is_empty() { WATCHING_WAIT } else { self.longest_wait };
        // To Redis, zero means for ever.
        let millis = longest.min(self.longest_wait).as_millis().max(1) as u64;
        self.awaited = Some(std::mem::take(&mut self.next));
        Some(redis::cmd("WAIT").arg(self.wanted).arg(millis).take())
    }

    /// Gives the replies that the `WAIT` was for. `lagging` is whether too few acknowledged.
    pub fn end_wait(&mut self, lagging: bool) -> Vec<(RoutedJob, Reply)> {
        let held_back = self.awaited.take().unwrap_or_default();
        let now = Instant::now();
        self.watched_until = match self.watched_until {
            _ if !lagging => None,
            _ if !held_back.is_empty() => Some(now + WATCH_FOR),
            until => until.filter(|until| now < *until),
        };
        held_back
    }

    pub fn are_lagging(&self) -> bool {
        self.watched_until.is_some()
    }

    pub fn into_jobs(self) -> impl Iterator<Item = RoutedJob> {
        self.awaited.into_iter().flatten().chain(self.next).map(|(job, _)| job)
    }
}
