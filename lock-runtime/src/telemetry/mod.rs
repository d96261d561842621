//! Log events and metrics.

#[cfg(feature = "metrics")]
mod gauges;
#[cfg_attr(not(feature = "metrics"), path = "no_meters.rs")]
mod meters;
mod outcome;
mod spans;
mod throttle;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use outcome::Success;
pub(crate) use spans::{WaitSpan, hold_span, name_holders};
pub(crate) use throttle::{counts_to_log, throttled};
#[cfg(feature = "metrics")]
pub(crate) use {
    gauges::{gauges_to_repeat, report_age, report_failing},
    meters::describe_again,
};

use crate::core::{Event, Notice};
use crate::model::{CallSpan, Plain, Text};

/// A recorder or a subscriber that panics disturbs neither the other nor the caller.
pub(crate) fn notice(notice: Notice) {
    #[cfg(feature = "metrics")]
    drop(catch_unwind(AssertUnwindSafe(|| meters::event(&notice.type_name, &notice.event))));
    drop(catch_unwind(AssertUnwindSafe(|| {
        let span = notice.span.clone();
        spans::note(span.as_deref(), &notice.event);
        CallSpan::within(span.as_deref(), || log(notice));
    })));
}

/// An async body was dropped before its end.
pub(crate) fn count_cut_short(type_name: &Text) {
    drop(catch_unwind(AssertUnwindSafe(|| meters::cut_short(type_name))));
}

/// A body has succeeded, and later calls may not get its value.
pub(crate) fn count_unstored(type_name: &Text) {
    drop(catch_unwind(AssertUnwindSafe(|| meters::unstored(type_name))));
}

/// A server has forgotten. With no grace left, the service has heard too late to be part of one.
pub(crate) fn note_grace(server: &str, grace_left: std::time::Duration) {
    if !grace_left.is_zero() {
        drop(catch_unwind(meters::grace));
        tracing::warn!(
            server = %Plain(server),
            ?grace_left,
            "Redis has lost data; nothing is granted during the recovery grace"
        );
    }
}

fn log(Notice { type_name, key, event, .. }: Notice) {
    let (message, reason, held) = match event {
        Event::Waiting => {
            return tracing::debug!(lock_type = &*type_name, key = %Plain(&key), "waiting for a lock");
        }
        Event::Lost(loss) => ("lock lost", Some(tracing::field::display(loss)), None),
        Event::Degraded => {
            ("running degraded: Redis is unavailable and the lock is fail_open", None, None)
        }
        Event::LongHold(held) => {
            ("lock held for longer than its ttl", None, Some(tracing::field::debug(held)))
        }
        Event::ReleaseUnconfirmed => {
            ("release not confirmed; retrying in the background", None, None)
        }
        #[cfg(feature = "metrics")]
        Event::Started | Event::Stopped(_) => return,
    };
    throttled(message, &type_name.clone(), move |suppressed| {
        tracing::warn!(lock_type = &*type_name, key = %Plain(&key), reason, held, suppressed, "{message}");
    });
}

pub(crate) fn wants_debug() -> bool {
    tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG
}
