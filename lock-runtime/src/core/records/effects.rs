//! What must wait until the core is unlocked, because it runs the user's code.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::standing::Loss;
use crate::model::{CallSpan, Text};

#[derive(Default)]
pub struct Effects {
    pub wakers: SmallVec<[Waker; 2]>,
    /// Dropping a waker may drop its task, and a guard with it.
    pub retired: SmallVec<[Waker; 1]>,
    pub occurrences: Vec<Occurrence>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty() && self.occurrences.is_empty() && self.retired.is_empty()
    }

    pub fn wake(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.wakers.push(waker);
        }
    }

    pub fn retire(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.retired.push(waker);
        }
    }

    /// Leaves `waker` in `slot`.
    pub fn register(&mut self, slot: &mut Option<Waker>, waker: &Waker) {
        if !slot.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.retire(slot.replace(waker.clone()));
        }
    }
}

/// Something that an operator may want to know about a lock.
pub struct Notice {
    pub type_name: Text,
    pub key: Arc<str>,
    pub event: Event,
    pub span: Option<Arc<CallSpan>>,
}

/// A notice that does not keep its span open, so dropping it runs none of the user's code.
pub struct Occurrence {
    pub type_name: Text,
    pub key: Arc<str>,
    pub event: Event,
    pub span: Weak<CallSpan>,
}

impl From<Occurrence> for Notice {
    fn from(Occurrence { type_name, key, event, span }: Occurrence) -> Self {
        Self { type_name, key, event, span: span.upgrade() }
    }
}

pub enum Event {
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
