//! Tells a proxy that has lost one connection to its server from one whose server is away. It
//! says the same of both, but only the second lasts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::store::FaultKind;

/// The requests that were on a lost connection fail together, well within this. It is also all
/// that a real outage is reported later.
const ONE_LOSS: Duration = Duration::from_millis(50);

/// The core tries a failed request again sooner than this, so failures further apart are unrelated.
const RELATED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Upstream(Option<Failures>);

struct Failures {
    first: Instant,
    last: Instant,
    /// That of the last. Another key may be on another server, so only this one shows that they are over.
    key: Arc<str>,
}

impl Upstream {
    pub fn on_cut_off(&mut self, key: Arc<str>, now: Instant) -> FaultKind {
        let related = self.0.take().filter(|it| now - it.last < RELATED);
        let first = related.map_or(now, |it| it.first);
        self.0 = Some(Failures { first, last: now, key });
        if now - first < ONE_LOSS { FaultKind::Transient } else { FaultKind::Outage }
    }

    pub fn on_answer(&mut self, key: &str) {
        self.0.take_if(|it| *it.key == *key);
    }
}
