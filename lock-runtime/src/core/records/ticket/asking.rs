//! A ticket that does not have the key yet: its place in the queue, its heartbeats and its offers.

use std::time::Duration;

use super::{Presence, Queued, Ticket, TicketState};
use crate::core::records::wrong_state;
use crate::model::{Holder, Mode, Time};
use crate::store::{Offer, Snapshot};

/// How often a queued ticket is kept alive. This is also the poll for what publishes nothing. With
/// the life of an entry it stays within the 3 s that dead waiters may cost.
const HEARTBEAT: Duration = Duration::from_millis(800);

/// The same behind a foreign holder, whose release is never published. docs/guarantees.md has it.
const FOREIGN_HEARTBEAT: Duration = Duration::from_millis(500);

/// Heartbeats fall on multiples of this, so that those of many keys share a script. It is an
/// eighth of a heartbeat.
const HEARTBEAT_GRID: Duration = Duration::from_millis(100);

/// A store counts in these.
const ROUNDING: Duration = Duration::from_millis(1);

impl Ticket {
    /// How many callers it stands for in the store's queue, if it is there.
    pub fn queued_callers(&self) -> Option<usize> {
        match self.state {
            TicketState::Asking { queued, .. } => queued.map(|queued| queued.callers),
            _ => None,
        }
    }

    /// The store has it in its queue for `callers`, or, with none, has turned it away.
    pub fn on_blocked(&mut self, callers: usize, sent: Time, key: &Snapshot, now: Time) {
        if self.presence != Presence::Stray {
            self.presence = if callers > 0 { Presence::Possible } else { Presence::None };
        }
        if let TicketState::Asking { queued, offer, .. } = &mut self.state {
            // Waiters that came together must not beat together ever after.
            let is_foreign = key.blocker.as_ref().is_some_and(Holder::is_foreign);
            let period = if is_foreign { FOREIGN_HEARTBEAT } else { HEARTBEAT } - HEARTBEAT_GRID;
            let early = queued.is_none().then(|| sent.jitter(self.lane, period * 4 / 5));
            let expiry = key.next_expiry.map_or(Time::NEVER, |left| now + left + ROUNDING);
            let ask_at =
                expiry.min((sent + period - early.unwrap_or_default()).round_up(HEARTBEAT_GRID));
            let (floor, may_stay) = (key.floor, needs_no_settling(key));
            *queued = (callers > 0).then_some(Queued {
                lease_from: sent,
                floor,
                ask_at,
                callers,
                may_stay,
            });
            *offer = offer.filter(|_| callers > 0);
        }
    }

    /// As for [`on_blocked`](Self::on_blocked), but a lease that the store had given it stays.
    pub fn on_grace(&mut self, callers: usize, sent: Time, key: &Snapshot, now: Time) {
        let earlier = Some(self.presence).filter(|presence| *presence != Presence::InFlight);
        self.on_blocked(callers, sent, key, now);
        // A `Resume` has left the stamp as it was, so a copy could still work. A `GiveBack` voids that.
        let least = if self.voucher.is_some() { Presence::Possible } else { Presence::None };
        self.presence = self.presence.max(earlier.unwrap_or(least)).max(least);
    }

    pub fn on_offer(&mut self, news: Offer) {
        if let TicketState::Asking { offer, .. } = &mut self.state {
            *offer = Some(news);
        }
    }

    /// An offer that can be believed, and the time that its lease counts from.
    pub fn take_offer(&mut self) -> Option<(Offer, Time)> {
        let TicketState::Asking { queued: Some(queued), offer, .. } = &mut self.state else {
            return None;
        };
        // An offer from before the ticket was last seen queued is for a lease that is over.
        Some((offer.take().filter(|offer| offer.token > queued.floor)?, queued.lease_from))
    }

    /// It neither holds nor is known to be queued.
    pub fn ask_again(&mut self) {
        let Some(claim) = self.claim() else { return wrong_state() };
        (self.state, self.title) = (TicketState::Asking { claim, queued: None, offer: None }, None);
    }

    /// A `Stay` has found it queued.
    pub fn on_stayed(&mut self, sent: Time, key: &Snapshot, now: Time) {
        let TicketState::Asking { queued: Some(before), .. } = self.state else {
            return wrong_state();
        };
        self.on_blocked(before.callers, sent, key, now);
        if let TicketState::Asking { queued: Some(queued), .. } = &mut self.state {
            queued.lease_from = before.lease_from;
        }
    }
}

/// Whether a waiter is behind one holder, with nothing more to learn from the store.
fn needs_no_settling(key: &Snapshot) -> bool {
    let has_one_holder = key.blocker.as_ref().is_some_and(|it| it.0.mode == Mode::Exclusive);
    // A store that counts this waiter and not its rivals has not been able to queue it.
    let is_unqueued = key.waiters > 0 && key.rival_wait.is_none();
    has_one_holder && !is_unqueued && key.next_expiry != Some(Duration::ZERO)
}
