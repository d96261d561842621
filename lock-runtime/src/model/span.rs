use std::sync::{Arc, OnceLock};

use tracing::Span;
use tracing::level_filters::LevelFilter;

/// The span of a call's wait or of its hold, to which every event about the call belongs.
///
/// Closing it runs the user's subscriber, so the core has only a `Weak` to it.
#[derive(Debug)]
pub(crate) struct CallSpan {
    span: Span,
    /// `None` if the library's spans are off, and `span` is the caller's own.
    usual_outcome: Option<&'static str>,
    outcome: OnceLock<&'static str>,
}

impl CallSpan {
    /// `None` if neither `span` nor the caller's is enabled.
    pub fn new(span: Span, usual_outcome: &'static str) -> Option<Arc<Self>> {
        if LevelFilter::current() == LevelFilter::OFF {
            return None;
        }
        let usual_outcome = (!span.is_disabled()).then_some(usual_outcome);
        let span = Some(span.or_current()).filter(|span| !span.is_disabled())?;
        Some(Arc::new(Self { span, usual_outcome, outcome: OnceLock::new() }))
    }

    /// `None` if it stands for the caller's span, whose fields are not ours to fill.
    pub fn own(&self) -> Option<&Span> {
        self.usual_outcome.and(Some(&self.span))
    }

    /// The first outcome that is given stands.
    pub fn end_as(&self, outcome: &'static str) {
        self.outcome.get_or_init(|| outcome);
    }

    /// Runs `log` in the span and under the span's own subscriber, on whichever thread this is.
    pub fn within(span: Option<&Self>, log: impl FnOnce()) {
        let dispatch =
            span.and_then(|own| own.span.with_subscriber(|(_, dispatch)| dispatch.clone()));
        match span.zip(dispatch) {
            Some((own, dispatch)) => {
                tracing::dispatcher::with_default(&dispatch, || own.span.in_scope(log))
            }
            None => log(),
        }
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        if let Some(usual) = self.usual_outcome {
            self.span.record("outcome", self.outcome.get().copied().unwrap_or(usual));
        }
    }
}
