//! Reservations in the memory store.

use std::time::Duration;

use super::record::{Resumed, micros};
use super::settlement::Settlement;
use crate::model::{Owner, Proof, Stamp, Time, Voucher};
use crate::store::Answer;
use crate::store::ReservationStep::{
    self, Cancel, Detach, Extend, GiveBack, Prove, Resume, Revoke,
};

/// A detach raises the stamp by at least this, which tells it from the steps that add 1: one hold
/// has a few of those at most. Part of format 2.
const MOVE: u64 = 64;

impl Settlement<'_> {
    /// `own` is the place among the holders of the step's ticket.
    pub fn apply_to_reservation(&mut self, step: &ReservationStep, own: Option<usize>) -> Answer {
        match (step, own) {
            (GiveBack { .. }, Some(own)) => self.give_back(own),
            _ => self.apply_to_sole_holder(step, own.is_some()).unwrap_or(Answer::Gone),
        }
    }

    fn give_back(&mut self, own: usize) -> Answer {
        let holder = &self.record.holders[own];
        match holder.resumed.filter(|it| it.reservation_ends > self.now).zip(holder.proof) {
            Some((resumed, proof)) => {
                self.reserve(Owner::RESERVED, proof, resumed.reservation_ends)
            }
            None => self.end_hold(own, self.now),
        }
        Answer::Done
    }

    fn apply_to_sole_holder(&mut self, step: &ReservationStep, is_own: bool) -> Option<Answer> {
        let Voucher { proof, stamp } = match *step {
            Detach { voucher, .. } | Resume { voucher, .. } | Extend { voucher, .. } => voucher,
            Revoke { voucher, .. } | Cancel(voucher) => voucher,
            GiveBack { voucher, .. } => voucher?,
            Prove(proof) => proof.into(),
        };
        let (now, holder) = (self.now, self.record.sole_holder()?);
        let has_moved = holder.stamp.0 >= stamp.0 + MOVE;
        let ends = holder.resumed.map_or(holder.until, |resumed| resumed.reservation_ends);
        let (until, is_reserved) = (holder.until, holder.owner == Owner::RESERVED);
        match *step {
            Detach { .. } if is_own && holder.stamp > stamp => {
                return Some(Answer::Stamp(holder.stamp));
            }
            Detach { span, ref desc, .. } if is_own => {
                holder.desc = desc.clone().unwrap_or_else(|| holder.desc.clone());
                holder.stamp = Stamp(stamp.0 + MOVE - 1);
                self.reserve(Owner::RESERVED, proof, now + span);
            }
            _ if holder.proof != Some(proof) => return None,
            Detach { span, .. }
                if !has_moved
                    || ends < Time::ZERO + Duration::from_millis(stamp.0 / 1000) + span =>
            {
                return None;
            }
            Detach { .. } => {}
            Revoke { .. } if is_own || is_reserved && !has_moved => self.end_hold(0, now),
            Revoke { .. } => return None,
            Resume { lease, .. } if is_own => {
                let Some(token) = self.next_token() else { return Some(self.without_token()) };
                self.record.holders[0].extend(now + lease);
                return Some(Answer::Granted(token));
            }
            GiveBack { .. } if is_reserved && holder.stamp == stamp => holder.stamp.0 += 1,
            GiveBack { .. } => {}
            _ if !is_reserved => return Some(Answer::Blocked),
            Prove(_) => return Some(Answer::Stamp(holder.stamp)),
            _ if holder.stamp != stamp => return Some(Answer::Stamp(holder.stamp)),
            Cancel(_) => self.end_hold(0, now),
            Extend { span, .. } => holder.extend(now + span),
            Resume { ticket, lease, .. } => {
                let Some(token) = self.next_token() else { return Some(self.without_token()) };
                self.reserve(self.owner(ticket), proof, until.max(now + lease));
                self.record.holders[0].resumed =
                    Some(Resumed { lease_ends: now + lease, reservation_ends: until });
                return Some(Answer::Granted(token));
            }
        }
        Some(Answer::Done)
    }

    /// Moves the sole hold to another owner, under a later stamp.
    fn reserve(&mut self, owner: Owner, proof: Proof, until: Time) {
        let holder = &mut self.record.holders[0];
        (holder.owner, holder.proof, holder.resumed) = (owner, Some(proof), None);
        holder.stamp = Stamp(micros(self.now).max(holder.stamp.0 + 1));
        (holder.since, holder.until) = (Time::ZERO + Duration::from_micros(holder.stamp.0), until);
        holder.process = Some((self.caller.host.clone(), self.caller.pid));
    }
}
