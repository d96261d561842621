//! Tells a proxy that has lost one connection to its server from one whose server is away. It
//! says the same of both, but only the second lasts.

use std::time::{Duration, Instant};

use crate::store::FaultKind;

/// The requests that were on a lost connection fail together, well within this. It is also all
/// that a real outage is reported later.
const ONE_LOSS: Duration = Duration::from_millis(50);

/// The core tries a failed request again sooner than this, so failures further apart are unrelated.
const RELATED: Duration = Duration::from_secs(2);

/// The first and the last of the proxy's recent failures.
#[derive(Default)]
pub(super) struct Upstream(Option<(Instant, Instant)>);

impl Upstream {
    pub fn on_cut_off(&mut self, now: Instant) -> FaultKind {
        let first =
            self.0.filter(|(_, last)| now - *last < RELATED).map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        if now - first < ONE_LOSS { FaultKind::Transient } else { FaultKind::Outage }
    }
}
