//! A ticket that has the key: how long its lease is certain to last, and when to renew it.

use std::time::Duration;

use super::{Presence, StoreLease, Ticket, TicketState, Title};
use crate::core::records::{Claim, wrong_state};
use crate::model::{Mode, Stamp, Time};
use crate::store::Token;

/// How many callers may hold under one token. A fence is `token * CALLERS_PER_TOKEN + passes`,
/// which fits an `i64` for any token below 2^53.
const CALLERS_PER_TOKEN: u16 = 1024;

/// A lease that the store gave in answer to a request sent at `sent`.
pub struct Grant {
    pub sent: Time,
    pub length: Duration,
    /// The cutoff and whether a rival fixes it, if the store said.
    pub cutoff: Option<(Time, bool)>,
    /// When the key would have come free by itself, which for a `Resume` is its reservation's end.
    pub taken_until: Time,
    /// The reply's, if it was to a renewal.
    pub floor: Token,
}

impl Grant {
    /// Until when it is certain to last. The margin covers clock rates that differ by 1%, and the
    /// store's rounding to milliseconds.
    fn valid_until(&self, claim: &Claim) -> Time {
        let length = self.length.min(claim.terms().ttl);
        self.sent + length - length / 100 - Duration::from_millis(2)
    }

    fn renew_at(&self, claim: &Claim) -> Time {
        let third = self.length.min(claim.terms().ttl) / 3;
        match claim.mode() {
            Mode::Exclusive => self.sent + third,
            // The holders of one key renew in one request. Each key has a phase of its own, because
            // such a request costs the store too much for those of many keys to come in a wave.
            _ => {
                let phase = Time::ZERO.jitter(claim.lane(), third);
                (self.sent + Duration::from_nanos(1) + phase).round_up(third) - phase
            }
        }
    }
}

impl Ticket {
    pub fn holding(&self) -> Option<&StoreLease> {
        if let TicketState::Holding(_, holding) = &self.state { Some(holding) } else { None }
    }

    fn holding_mut(&mut self) -> Option<&mut StoreLease> {
        if let TicketState::Holding(_, holding) = &mut self.state { Some(holding) } else { None }
    }

    /// Starts to hold. False if the grant is of no use, because its caller or its time has gone.
    pub fn on_granted(
        &mut self,
        token: Token,
        grant: &Grant,
        claim: Option<&Claim>,
        now: Time,
    ) -> bool {
        self.presence = self.presence.max(Presence::Possible);
        let Some((id, claim)) = self.claim().zip(claim) else { return false };
        let valid_until = grant.valid_until(claim);
        if valid_until - now <= grant.length.min(claim.terms().ttl) / 3 {
            self.ask_again();
            return false;
        }
        let (cutoff, has_rival) = grant.cutoff.unwrap_or((Time::ZERO, false));
        let holding = StoreLease {
            token,
            passes: 0,
            valid_until,
            renew_at: grant.renew_at(claim),
            update_at: Time::NEVER,
            confirmed: Some(now),
            cutoff,
            has_rival,
            full: false,
            is_renamed: false,
        };
        self.state = TicketState::Holding(id, holding);
        self.title = Some(Title::new(token, claim, grant.taken_until));
        true
    }

    /// The store has written a lease of `length`. An offer does not count, since its lease is short.
    pub fn on_written(&mut self, length: Duration, claim: &Claim, now: Time) {
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        holding.full |= length >= claim.full_lease(now);
    }

    pub fn on_renewed(&mut self, token: Option<Token>, grant: &Grant, claim: &Claim, now: Time) {
        self.on_written(grant.length, claim, now);
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        holding.valid_until = holding.valid_until.max(grant.valid_until(claim));
        (holding.renew_at, holding.confirmed) = (grant.renew_at(claim), Some(now));
        if let Some(cutoff) = grant.cutoff {
            (holding.cutoff, holding.has_rival) = cutoff;
        }
        if let Some(token) = token {
            (holding.token, holding.passes) = (token, 0);
        }
        if let Some(title) = &mut self.title {
            title.token = token.unwrap_or(title.token);
            title.floor = title.floor.max(title.token).max(grant.floor);
            title.desc = claim.holder_desc();
        }
    }

    /// Has the store describe its holder anew by `at`.
    pub fn rename(&mut self, at: Time) {
        if let Some(holding) = self.holding_mut() {
            (holding.is_renamed, holding.update_at) = (true, holding.update_at.min(at));
        }
    }

    /// Renews it at once, after a sign that the store may no longer have its lease.
    pub fn reconfirm(&mut self, now: Time) {
        let Some(holding) = self.holding_mut() else { return wrong_state() };
        (holding.confirmed, holding.update_at) = (None, now);
    }
}

impl StoreLease {
    pub fn fence(&self) -> i64 {
        self.token.0 * i64::from(CALLERS_PER_TOKEN) + i64::from(self.passes)
    }

    /// A token is no earlier than its grant by the store's clock, and so is this.
    pub fn latest_stamp(&self) -> Stamp {
        Stamp(self.token.0.unsigned_abs())
    }

    pub fn valid_until(&self) -> Time {
        self.valid_until
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn confirmed(&self) -> Option<Time> {
        self.confirmed
    }

    /// Whether a local caller that arrived then is next, and there is a fence left for it.
    pub fn can_serve(&self, arrived: Time) -> bool {
        arrived <= self.cutoff && self.passes + 1 < CALLERS_PER_TOKEN
    }

    /// Whether it will soon be unable to serve a caller that arrived then, unless it is renewed.
    pub fn is_running_out(&self, arrived: Time) -> bool {
        !self.has_rival && arrived > self.cutoff || self.passes > CALLERS_PER_TOKEN / 2
    }
}
