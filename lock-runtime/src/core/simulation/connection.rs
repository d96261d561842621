//! What a simulated client knows of its way to the store.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use super::timing::STORE_TIMEOUT;
use crate::model::Time;
use crate::store::{Contact, Fault, FaultKind, Reply, ServerId, Servers};

/// Less silence than this is no reason for anything: a third of the shortest lease.
const NOTICEABLE: Duration = Duration::from_millis(33);

/// A client's connection, which knows of outages what a real one would.
#[derive(Default)]
pub struct Connection(Mutex<ConnectionState>);

#[derive(Default)]
struct ConnectionState {
    cut: Range<Time>,
    owed: usize,
    owed_since: Time,
    contact: Option<Contact>,
    last_trouble: Time,
    last_fault: Time,
    last_answer: Time,
}

impl Connection {
    pub fn cut(&self, span: Range<Time>) {
        self.0.lock().unwrap().cut = span;
    }

    /// Brings the link up to `now`. It learns nothing while its process is paused.
    pub fn observe(&self, awake_since: Time, now: Time) {
        let link = &mut *self.0.lock().unwrap();
        let silence = now - link.owed_since.max(awake_since);
        link.contact =
            if link.cut.contains(&now) && now - link.cut.start.max(awake_since) > STORE_TIMEOUT {
                Some(Contact::Down)
            } else {
                (link.owed > 0 && silence >= NOTICEABLE).then_some(Contact::Silent(silence))
            };
        if link.contact.is_some() {
            link.last_trouble = now;
        }
    }

    /// Says whether the request gets through.
    pub fn on_send(&self, now: Time) -> bool {
        let link = &mut *self.0.lock().unwrap();
        if link.owed == 0 {
            link.owed_since = now;
        }
        link.owed += 1;
        !link.cut.contains(&now)
    }

    pub fn on_reply(&self, result: &Result<Reply, Fault>, now: Time) {
        let link = &mut *self.0.lock().unwrap();
        (link.owed, link.owed_since) = (link.owed - 1, now);
        *if result.is_ok() { &mut link.last_answer } else { &mut link.last_fault } = now;
        if result.as_ref().is_err_and(|fault| fault.kind == FaultKind::Outage) {
            link.last_trouble = now;
        }
    }

    pub fn last_answer(&self) -> Time {
        self.0.lock().unwrap().last_answer
    }

    pub fn last_fault(&self) -> Time {
        self.0.lock().unwrap().last_fault
    }

    pub fn was_cut(&self) -> bool {
        !self.0.lock().unwrap().cut.is_empty()
    }

    /// When the client last had a reason to think that the store was away.
    pub fn last_trouble(&self) -> Time {
        self.0.lock().unwrap().last_trouble
    }
}

impl Servers for Connection {
    fn server_of(&self, _: &str) -> ServerId {
        ServerId::default()
    }

    fn contact(&self, _: ServerId) -> Contact {
        self.0.lock().unwrap().contact.unwrap_or(Contact::Answering)
    }
}
