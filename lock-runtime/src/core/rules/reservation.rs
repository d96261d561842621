//! A claim whose key comes from a reservation, or goes to one. The request that moves the key is
//! not the core's: until it is answered, the claim is in transit.

use std::sync::Arc;

use crate::core::records::{Claim, Grant, LaneKey, Right, Wait};
use crate::core::{ClaimId, Core, Standing};
use crate::model::{BusyReason, LockError, Mode, Purpose, Terms, TicketNumber, Time};
use crate::store::Token;

impl Core {
    /// Starts a claim with a lease that counts from now, for a store that is about to be asked to
    /// give the key to its ticket. It does not queue, since the key is already its caller's.
    pub fn begin_resume(
        &mut self,
        key: &Arc<str>,
        terms: Terms,
        now: Time,
    ) -> Result<(ClaimId, TicketNumber), LockError> {
        if self.shutting_down {
            return Err(LockError::ShutDown);
        }
        let lane = self.lane_for(LaneKey { name: key.clone(), within: None });
        if !self.lanes[lane].holders.has_room(Mode::Exclusive) {
            return Err(self.busy(lane, BusyReason::Held, now));
        }

        self.last_serial.0 += 1;
        let grant = Grant { sent: now, length: terms.ttl, cutoff: None };
        let terms = Terms { purpose: Purpose::Resuming, ..terms };
        let wait = Wait::new(now, Time::NEVER, true, false, now);
        let id = self.claims.insert(Claim::new(
            lane,
            self.last_serial,
            terms,
            Mode::Exclusive,
            None,
            wait,
        ));
        let ticket = self.issue_ticket(id);
        self.tickets[ticket].on_granted(Token::default(), &grant, Some(&self.claims[id]), now);
        self.tickets[ticket].on_written(grant.length, &self.claims[id], now);
        self.lanes[lane].holders.add(self.last_serial, id, Mode::Exclusive);
        self.claims[id].offer(Right::Ticket(ticket), 0, now);
        self.plan_ticket(ticket, now);
        self.start(id, now);
        Ok((id, self.tickets[ticket].number()))
    }

    /// The store has granted `token` to the claim's ticket. Returns the fence, unless it is too late.
    pub fn finish_resume(&mut self, id: ClaimId, token: Token, now: Time) -> Option<i64> {
        if self.standing(id, now) != Standing::Held {
            return None;
        }
        self.claims[id].set_purpose(Purpose::Resumed);
        self.tickets[self.claims[id].ticket()?].set_token(token)
    }

    /// Returns the ticket and terms of a held claim, unless anything but one guard has a share in it.
    pub fn begin_detach(&mut self, id: ClaimId, now: Time) -> Option<(TicketNumber, Terms)> {
        let claim = self.claims.get_mut(id)?;
        let alone = claim.terms().mode == Mode::Exclusive
            && claim.has_one_guard()
            && claim.min_hold_left(now).is_zero();
        let ticket = claim.ticket().filter(|_| alone)?;
        claim.set_purpose(Purpose::Detaching);
        Some((self.tickets[ticket].number(), claim.terms().clone()))
    }

    pub fn is_in_transit(&self, id: ClaimId) -> bool {
        self.claims.get(id).is_some_and(|claim| claim.terms().purpose.is_in_transit())
    }
}
