use std::sync::Arc;
use std::time::Duration;

use super::{ClaimId, Core, Loss};
use crate::model::Text;

/// Something that an operator may want to know about a lock.
pub(crate) struct Notice {
    pub type_name: Text,
    pub key: Arc<str>,
    pub event: Event,
}

pub(crate) enum Event {
    Waiting,
    Lost(Loss),
    Degraded,
    LongHold(Duration),
    ReleaseUnconfirmed,
    #[cfg(feature = "metrics")]
    Started,
    #[cfg(feature = "metrics")]
    Stopped(Duration),
}

impl Core {
    pub(super) fn notify(&mut self, id: ClaimId, event: Event) {
        let claim = &self.claims[id];
        self.effects.notices.push(Notice {
            type_name: claim.terms.type_name.clone(),
            key: self.lanes[claim.lane].key.name.clone(),
            event,
        });
    }
}
