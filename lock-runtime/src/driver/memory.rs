//! Connects a core to a store in its own process.

use crate::core::Core;
use crate::model::{Identity, Time};
use crate::store::memory::MemoryStore;
use crate::store::{Fault, FaultKind, Push, Reply, Request};

pub(super) struct Memory {
    store: MemoryStore,
    identity: Identity,
    pushes: Vec<(u64, Push)>,
    pub unavailable: bool,
}

impl Memory {
    pub fn new(identity: Identity) -> Self {
        Self { store: MemoryStore::default(), identity, pushes: Vec::new(), unavailable: false }
    }

    pub fn apply(&mut self, request: &Request, now: Time) -> Result<Reply, Fault> {
        if self.unavailable {
            return Err(Fault::new(FaultKind::Outage, "a test made the store unavailable").unsent());
        }
        Ok(self.store.apply(now, &self.identity, request, &mut self.pushes))
    }

    /// Answers the core until it has nothing more to ask, and says whether it had anything.
    pub fn serve(&mut self, core: &mut Core, now: Time) -> bool {
        let mut served = false;
        loop {
            self.pushes.drain(..).for_each(|(_, push)| core.on_push(push, now));
            let Some((lane, request)) = core.next_request(now) else { return served };
            let result = self.apply(&request, now);
            core.on_reply(lane, &request, result, now);
            served = true;
        }
    }
}
