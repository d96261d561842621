//! What the core tells an operator.

use std::sync::Arc;

use crate::core::{ClaimId, Core, Event, Loss, Occurrence, ReleaseOutcome};
use crate::model::{CallSpan, Owner};

impl ReleaseOutcome {
    pub fn event(self) -> Option<Event> {
        match self {
            Self::Done => None,
            Self::Unconfirmed => Some(Event::ReleaseUnconfirmed),
            Self::Gone => Some(Event::Lost(Loss::Removed)),
        }
    }
}

impl Core {
    pub(super) fn notify(&mut self, id: ClaimId, event: Event) {
        let claim = &self.claims[id];
        let (type_name, key) =
            (claim.terms().type_name.clone(), self.lanes[claim.lane()].key().name.clone());
        let span = claim.terms().span.clone();
        self.effects.occurrences.push(Occurrence { type_name, key, event, span });
    }

    /// Whom the store has as the holder.
    pub fn owner_of(&self, id: ClaimId) -> Owner {
        let client = self.settings.identity.client;
        self.ticket_of(id).map_or(Owner::Unknown, |ticket| Owner::Ticket { client, ticket })
    }

    /// It must be dropped outside the core's mutex.
    pub fn span_of(&self, id: ClaimId) -> Option<Arc<CallSpan>> {
        self.claims.get(id)?.terms().span.upgrade()
    }

    pub fn set_span(&mut self, id: ClaimId, span: &Arc<CallSpan>) {
        if let Some(claim) = self.claims.get_mut(id) {
            claim.set_span(Arc::downgrade(span));
        }
    }

    /// For each type that has a running claim, how long the oldest has run.
    #[cfg(feature = "metrics")]
    pub fn oldest_holds(
        &self,
        now: crate::model::Time,
    ) -> Vec<(crate::model::Text, std::time::Duration)> {
        let mut oldest = std::collections::BTreeMap::new();
        for (name, run) in
            self.claims.values().filter_map(|claim| Some((&claim.terms().type_name, claim.run()?)))
        {
            let (_, since) = oldest.entry(&**name).or_insert((name, run.since));
            *since = run.since.min(*since);
        }
        oldest.into_values().map(|(name, since)| (name.clone(), now - since)).collect()
    }
}
