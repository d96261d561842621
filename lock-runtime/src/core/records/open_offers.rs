//! The offers whose callers have been woken and have not come yet. When there are many, their age
//! says how far behind the application's runtime is.

use std::time::Duration;

use super::claim::{Claim, ClaimState, Serial};
use super::small_map::SmallMap;
use crate::model::Time;

/// Fewer than this many may be one large `join`, or futures that nobody polls.
const FEWEST_FOR_LAG: usize = 16_384;

#[derive(Default)]
pub struct OpenOffers(SmallMap<(Time, Serial), ()>);

impl OpenOffers {
    pub fn expect(&mut self, claim: &Claim) {
        if let Some(key) = key(claim) {
            self.0.insert(key, ());
        }
    }

    pub fn forget(&mut self, claim: &Claim) {
        if let Some(key) = key(claim) {
            self.0.remove(key);
        }
    }

    /// About how long a caller that is woken now will take to come. A runtime that has
    /// fallen this far behind is still falling, so it is twice what has been seen.
    pub fn lag(&self, now: Time) -> Duration {
        let oldest = self.0.first().filter(|_| self.0.len() >= FEWEST_FOR_LAG);
        oldest.map_or(Duration::ZERO, |((offered, _), ())| (now - offered) * 2)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

fn key(claim: &Claim) -> Option<(Time, Serial)> {
    let ClaimState::Offered { at, .. } = claim.state() else { return None };
    Some((*at, claim.serial()))
}
