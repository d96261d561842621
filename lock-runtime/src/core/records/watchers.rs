//! The tasks that want to hear when a claim's standing changes.

use std::collections::BTreeMap;
use std::task::Waker;

use super::effects::Effects;
use super::ids::ClaimId;

/// Tells apart the tasks that watch one claim.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(u64);

#[derive(Default)]
pub struct Watchers {
    wakers: BTreeMap<(ClaimId, WatchId), Option<Waker>>,
    issued: u64,
}

impl Watchers {
    pub fn new_id(&mut self) -> WatchId {
        self.issued += 1;
        WatchId(self.issued)
    }

    pub fn add(&mut self, claim: ClaimId, watch: WatchId, waker: &Waker, effects: &mut Effects) {
        effects.register(self.wakers.entry((claim, watch)).or_default(), waker);
    }

    pub fn remove(&mut self, claim: ClaimId, watch: WatchId) -> Option<Waker> {
        self.wakers.remove(&(claim, watch)).flatten()
    }

    pub fn first_of(&self, claim: ClaimId) -> Option<WatchId> {
        let mut of_claim = self.wakers.range((claim, WatchId(0))..=(claim, WatchId(u64::MAX)));
        of_claim.next().map(|((_, watch), _)| *watch)
    }

    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        std::mem::take(&mut self.wakers).into_values().flatten()
    }
}
