//! The core's deadlines. Nearly all are cancelled before they come, so cancelling is free: the
//! heap keeps the entry, and only the one that its claim or lane still names counts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{ClaimId, Core, LaneId};
use crate::model::Time;

/// How many cancelled entries may lie in the heap beyond twice the live ones.
const SLACK: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Claim(ClaimId),
    Lane(LaneId),
}

pub(super) type Timers = BinaryHeap<Reverse<(Time, Timer)>>;

impl Core {
    /// When [`tick`](Self::tick) may next have something to do.
    pub fn next_tick(&self) -> Time {
        self.timers.peek().map_or(Time::NEVER, |Reverse((at, _))| *at)
    }

    /// Handles the earliest timer that is due, and says whether there was one.
    pub fn tick(&mut self, now: Time) -> bool {
        if self.next_tick() > now {
            return false;
        }
        let Some(Reverse((at, timer))) = self.timers.pop() else { return false };
        if let Some(slot) = self.timer_slot(timer).filter(|slot| **slot == at) {
            *slot = Time::NEVER;
            match timer {
                Timer::Claim(id) => self.on_claim_timer(id, now),
                Timer::Lane(id) => self.advance(id, now),
            }
        }
        true
    }

    /// Makes the timer fire by `at`. One that fires early does no harm, so none is ever put back.
    pub(super) fn fire_by(&mut self, timer: Timer, at: Time) {
        let Some(slot) = self.timer_slot(timer).filter(|slot| at < **slot) else { return };
        *slot = at;
        self.timers.push(Reverse((at, timer)));
        if self.timers.len() > 2 * (self.claims.len() + self.lanes.len()) + SLACK {
            let mut timers = std::mem::take(&mut self.timers).into_vec();
            timers.retain(|Reverse((at, timer))| {
                self.timer_slot(*timer).is_some_and(|slot| slot == at)
            });
            timers.sort_unstable();
            timers.dedup();
            self.timers = timers.into();
        }
    }

    fn timer_slot(&mut self, timer: Timer) -> Option<&mut Time> {
        match timer {
            Timer::Claim(id) => self.claims.get_mut(id).map(|claim| &mut claim.timer),
            Timer::Lane(id) => self.lanes.get_mut(id).map(|lane| &mut lane.timer),
        }
    }
}
