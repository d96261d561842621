//! A call's two spans: its wait, and then its hold.
//!
//! Neither is entered while the user's code runs, so `Span::current()` in a body is the caller's.

use std::sync::{Arc, Weak};

use tracing::Span;
use tracing::field::{Empty, display};

use super::meters::CallMeter;
use super::outcome::{self, Success};
use crate::core::{Event, GrantedKey};
use crate::model::{CallSpan, LockError, Owner, Plain, Text};

/// Follows a call from its arrival until it has its lock, is refused or is dropped.
pub(crate) struct WaitSpan {
    meter: CallMeter,
    span: Option<Arc<CallSpan>>,
    one_of_several: Option<Box<LateKey>>,
}

/// Which of several keys a span names is known only at its end: the one that refused it, if any.
struct LateKey(Span, Arc<str>);

impl Drop for LateKey {
    fn drop(&mut self) {
        self.0.record("key", display(Plain(&self.1)));
    }
}

impl WaitSpan {
    /// `action` names a call that is no plain request for a lock. `first_key` is asked only if
    /// someone listens.
    pub fn start(
        lock_type: &Text,
        action: Option<&str>,
        keys: usize,
        first_key: impl Fn() -> Option<Arc<str>>,
    ) -> Self {
        let span = tracing::info_span!(
            "lock_wait",
            lock_type = &**lock_type,
            key = (keys == 1).then(&first_key).flatten().as_deref().map(|key| display(Plain(key))),
            action,
            outcome = Empty
        );
        let late_key = (keys > 1 && !span.is_disabled()).then(first_key).flatten();
        Self {
            meter: CallMeter::start(lock_type),
            one_of_several: late_key.map(|key| Box::new(LateKey(span.clone(), key))),
            span: CallSpan::new(span, outcome::CANCELLED),
        }
    }

    pub fn span(&self) -> Weak<CallSpan> {
        self.span.as_ref().map_or_else(Weak::new, Arc::downgrade)
    }

    pub fn finish(mut self, lock_type: &Text, result: Result<Success, &LockError>) {
        let (outcome, error) = (outcome::of(result), result.err());
        if let Some(mut late) = self.one_of_several.take()
            && let Some(LockError::Busy { key, .. } | LockError::WouldDeadlock { key }) = error
        {
            late.1 = key.as_str().into();
        }
        self.meter.finish(outcome);
        if let Some(span) = &self.span {
            span.end_as(outcome);
        }
        if let Some(error) = error {
            let log = || tracing::debug!(lock_type = &**lock_type, %error, "lock refused");
            CallSpan::within(self.span.as_deref(), log);
        }
    }
}

pub(crate) fn hold_span(lock_type: &Text, key: &str, fence: i64) -> Option<Arc<CallSpan>> {
    let key = Plain(key);
    let span = tracing::info_span!("lock_hold", lock_type = &**lock_type, %key, fence, id = Empty, keys = Empty, outcome = Empty);
    CallSpan::new(span, if fence == 0 { "degraded" } else { "released" })
}

/// Gives a hold's span the ids that `lockctl show` prints. An id names a hold only with its key.
pub(crate) fn name_holders(span: &Span, keys: &[GrantedKey], owners: &[Owner]) {
    let ids = Vec::from_iter(owners.iter().map(|owner| owner.id().unwrap_or_default()));
    if ids.iter().any(|id| !id.is_empty()) {
        span.record("id", display(ids.join(",")));
    }
    if keys.len() > 1 {
        let keys = Vec::from_iter(keys.iter().map(|held| &*held.key));
        span.record("keys", display(Plain(&keys.join(","))));
    }
}

/// Gives a span the outcome that an event decides.
pub(super) fn note(span: Option<&CallSpan>, event: &Event) {
    match (span, event) {
        (Some(span), Event::Lost(_)) => span.end_as("lost"),
        (Some(span), Event::Degraded) => span.end_as("degraded"),
        (Some(span), Event::ReleaseUnconfirmed) => span.end_as("unconfirmed"),
        _ => {}
    }
}
