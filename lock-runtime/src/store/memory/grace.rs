//! What the memory store does only in a grace.

use std::time::Duration;

use super::record::{Resumed, StoredHolder};
use super::settlement::Settlement;
use crate::model::{Owner, Time};
use crate::store::Hold;

impl Settlement<'_> {
    pub fn is_in_grace(&self) -> bool {
        self.now < self.grace_ends
    }

    /// Puts back a hold that the store has forgotten, unless another may have had the key since.
    pub fn reclaim(&mut self, hold: &Hold) {
        let Some(&mut counter) = self.counter else { return };
        let (now, owner, holders) = (self.now, self.owner(hold.ticket), &mut self.record.holders);
        let lease_ends = now + hold.lease_left;
        if let Some(holder) = holders.iter_mut().find(|holder| holder.owner == owner) {
            return holder.extend(lease_ends);
        }
        let token = hold.token.0.unsigned_abs();
        let ended = Owner::Kept { client: self.caller.client, ticket: hold.ticket };
        let conflicts = |other: &StoredHolder| !hold.mode.mixes_with(other.mode);
        let is_newer = |other: &StoredHolder| other.stamp().is_none_or(|since| since > token);
        if counter > hold.confirmed
            || holders
                .iter()
                .any(|other| other.owner == ended || conflicts(other) && is_newer(other))
        {
            return;
        }
        // These had left before it came, and the store has forgotten that.
        holders.retain(|other| !conflicts(other));
        self.record.queue.retain(|entry| entry.owner() != owner);

        let since = Time::ZERO + Duration::from_micros(token);
        let resumed =
            hold.reservation.map(|(_, left)| Resumed { lease_ends, reservation_ends: now + left });
        let until = resumed.map_or(lease_ends, |it| it.reservation_ends.max(lease_ends));
        holders.push(StoredHolder {
            process: Some((self.caller.host.clone(), self.caller.pid)),
            mode: hold.mode,
            proof: hold.reservation.map(|(proof, _)| proof),
            resumed,
            ..StoredHolder::new(owner, hold.desc.clone(), since, until)
        });
    }

    /// Ends a hold, and keeps the key taken until `kept_until`. In a grace it is kept to the end of
    /// that, which costs nobody a grant, so that no late request can put the hold back.
    pub fn end_hold(&mut self, place: usize, kept_until: Time) {
        let holder = &mut self.record.holders[place];
        (holder.until, holder.resumed) = (kept_until.max(self.grace_ends), None);
        if kept_until < self.grace_ends {
            holder.proof = None;
        }
        if let Owner::Ticket { client, ticket } = holder.owner {
            holder.owner = Owner::Kept { client, ticket };
        }
        if holder.until <= self.now || holder.process.is_none() {
            self.record.holders.remove(place);
        }
    }
}
