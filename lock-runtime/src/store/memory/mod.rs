//! The store of `LockService::in_memory`.

mod grace;
mod record;
mod reservation;
mod settlement;
mod table;
mod value;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub(crate) use table::Table;

use super::{
    Abilities, Contact, Fault, FaultKind, Job, KeyPage, KeyPages, KeySearch, Message, ServerId,
    Servers, Store,
};
use crate::model::{Identity, Time};

pub(crate) struct MemoryStore {
    table: Mutex<Table>,
    identity: Identity,
    unavailable: AtomicBool,
    #[cfg_attr(not(any(test, feature = "test-util")), allow(dead_code))]
    recovery_grace: Duration,
}

impl MemoryStore {
    pub fn new(identity: Identity, recovery_grace: Duration) -> Self {
        Self {
            table: Mutex::default(),
            identity,
            unavailable: AtomicBool::new(false),
            recovery_grace,
        }
    }

    /// Loses all that it has. Returns what the service is to be told.
    #[cfg(any(test, feature = "test-util"))]
    pub fn forget(&self, now: Time) -> Message {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        table.go_back_to(Table::default(), now + self.recovery_grace);
        Message::Forgot { server: "memory".into(), grace_left: self.recovery_grace }
    }

    #[cfg(any(test, feature = "test-util"))]
    pub fn set_unavailable(&self, unavailable: bool) {
        self.unavailable.store(unavailable, Ordering::Relaxed);
    }
}

impl Store for MemoryStore {
    fn abilities(&self) -> Abilities {
        Abilities { answers_at_once: true, offers_are_grants: true }
    }

    fn submit(&self, jobs: Vec<Job>, now: Time) -> Vec<Message> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut messages, mut pushes) = (Vec::new(), Vec::new());
        for job in jobs {
            let result = if self.unavailable.load(Ordering::Relaxed) {
                Err(Fault::new(FaultKind::Outage, "a test made the store unavailable").unsent())
            } else {
                Ok(table.apply(now, &self.identity, &job.request, &mut pushes))
            };
            messages.push(Message::Reply(job, result));
            messages.extend(pushes.drain(..).map(|(_, push)| Message::Push(push)));
        }
        messages
    }

    fn list(&self, search: KeySearch) -> KeyPages {
        let mut page = KeyPage::default();
        for key in self.table.lock().unwrap_or_else(PoisonError::into_inner).keys() {
            page.scanned += 1;
            page.keys.extend(key.starts_with(&search.prefix).then(|| key.clone()));
        }
        Box::pin(futures_util::stream::iter([Ok(page)]))
    }
}

impl Servers for MemoryStore {
    fn server_of(&self, _: &str) -> ServerId {
        ServerId::default()
    }

    fn contact(&self, _: ServerId) -> Contact {
        if self.unavailable.load(Ordering::Relaxed) { Contact::Down } else { Contact::Answering }
    }
}
