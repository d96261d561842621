//! Whether a claim may go on without the store. Nothing else decides that.

use std::time::Duration;

use crate::core::records::{ClaimState, LastFailure, OfferBasis};
use crate::core::{ClaimId, Core, Standing};
use crate::model::Time;
use crate::store::{Contact, FaultKind};

/// How old news of an outage may be and still count as the present, as for [`Contact::Down`].
const FRESH: Duration = Duration::from_millis(100);

/// When the question is asked.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    /// The claim could still wait for an answer.
    Pending,
    /// It can wait no longer.
    LastChance,
    /// Its body is about to start on an offer that was made at this time.
    Start(Time),
    /// Its body is running, and its lease has just run out.
    LeaseExpired,
}

impl Core {
    pub(super) fn may_fail_open(&self, id: ClaimId, moment: Moment, now: Time) -> bool {
        let (claim, lane) = (&self.claims[id], &self.lanes[self.claims[id].lane()]);
        // A claim that is among the holders has been let past the others already.
        let unopposed = || {
            !claim.is_pending()
                || self.taken_until(id) <= now && lane.admitted.has_room_without_fence(claim.mode())
        };
        let contact = || self.servers.contact(self.server_of(claim.lane()));
        let long_silence = match moment {
            Moment::LeaseExpired => (claim.terms().ttl / 3).min(self.settings.answer_timeout / 2),
            _ => self.settings.answer_timeout / 2,
        };
        claim.terms().fail_open
            && unopposed()
            && is_away(contact(), lane.last_failure(), moment, long_silence, now)
    }

    /// Whether a claim was offered the key with nothing in the store behind that.
    pub(in crate::core) fn is_offered_without_store(&mut self, id: ClaimId, now: Time) -> bool {
        match (self.claims[id].state(), self.claims[id].outer()) {
            (_, Some(outer)) => self.standing(outer, now) == Standing::Degraded,
            (state, None) => matches!(state, ClaimState::Offered { basis: OfferBasis::Outage, .. }),
        }
    }

    /// Whether a claim was offered the key for an outage that may have ended since.
    pub(in crate::core) fn has_stale_offer(&self, id: ClaimId, now: Time) -> bool {
        matches!(self.claims[id].state(), ClaimState::Offered { basis: OfferBasis::Outage, at, .. }
            if !self.may_fail_open(id, Moment::Start(*at), now))
    }
}

/// Whether the store is known to be unusable now: by its connection, or by the lane's last reply.
fn is_away(
    contact: Contact,
    failure: Option<&LastFailure>,
    moment: Moment,
    long_silence: Duration,
    now: Time,
) -> bool {
    let outage = failure.filter(|failure| failure.fault.kind == FaultKind::Outage);
    match (contact, moment) {
        (Contact::Down, _) => true,
        (_, Moment::Start(offered)) => now - offered <= FRESH,
        (Contact::Silent(silence), Moment::LastChance | Moment::LeaseExpired) => {
            silence >= long_silence || outage.is_some()
        }
        // A holder cannot choose its moment, and may be between two attempts.
        (_, Moment::LeaseExpired) => {
            outage.is_some_and(|outage| now - outage.at <= outage.pause + FRESH)
        }
        (_, Moment::Pending | Moment::LastChance) => outage.is_some_and(|outage| outage.at == now),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::records::Retries;
    use crate::store::Fault;

    #[test]
    fn only_an_outage_that_is_known_now_counts() {
        let millis = Duration::from_millis;
        let failed_at = Time::ZERO + millis(1000);
        let away = |contact, kind: Option<FaultKind>, moment, later| {
            let mut retries = Retries::default();
            if let Some(kind) = kind {
                retries.fail(Fault::new(kind, ""), millis(20), "a", failed_at);
            }
            is_away(contact, retries.last_failure(), moment, millis(300), failed_at + millis(later))
        };
        let (answering, outage) = (Contact::Answering, Some(FaultKind::Outage));
        for moment in [Moment::Pending, Moment::LastChance, Moment::LeaseExpired] {
            assert!(away(Contact::Down, None, moment, 0) && away(answering, outage, moment, 0));
            assert!(!away(answering, outage, moment, 200), "an outage that may be over");
            assert!(!away(Contact::Silent(millis(100)), None, moment, 0));
            for kind in [FaultKind::Transient, FaultKind::Denied, FaultKind::Config] {
                assert!(!away(answering, Some(kind), moment, 0));
            }
        }
        let silent = Contact::Silent(millis(400));
        assert!(
            away(silent, None, Moment::LastChance, 0) && !away(silent, None, Moment::Pending, 0)
        );
        let start = Moment::Start(failed_at);
        assert!(away(answering, None, start, 50) && !away(answering, None, start, 200));
    }
}
