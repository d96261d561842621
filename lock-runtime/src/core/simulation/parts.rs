//! What the tests that drive a core by hand are made of.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use super::connection::Connection;
use super::timing::{ANSWER_TIMEOUT, CANCEL_DELAY, LEAD_GRACE};
use crate::core::{Acquisition, Core, Settings, WINDOW, WantedKey};
use crate::model::{Identity, Mode, Terms, Text, Time};
use crate::store::memory::Table;

pub const TTL: Duration = Duration::from_secs(30);

/// A waker that only notes that it was woken.
#[derive(Default)]
pub struct Woken(AtomicBool);

impl Woken {
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub fn settings(client: u64) -> Settings {
    Settings {
        identity: Identity { client, host: "host".into(), pid: 1 },
        answer_timeout: ANSWER_TIMEOUT,
        lead_grace: LEAD_GRACE,
        cancel_delay: CANCEL_DELAY,
        confirm_offers: false,
        saves_round_trips: true,
        window: WINDOW,
    }
}

pub fn client(client: u64) -> (Identity, Core) {
    let settings = settings(client);
    (settings.identity.clone(), Core::new(settings, Arc::<Connection>::default()))
}

pub fn terms(mode: Mode) -> Terms {
    Terms { mode, ..Terms::new(Text::Static("TYPE"), TTL) }
}

pub fn call(key: &str, terms: Terms, timeout: Duration) -> Acquisition {
    let wanted = WantedKey { key: key.into(), outer: None };
    Acquisition::new([wanted].into_iter(), terms, timeout, false)
}

/// Fires the timers and makes one request, whose pushes are lost. Returns the time after that.
pub fn exchange(
    core: &mut Core,
    store: &mut Table,
    identity: &Identity,
    now: Time,
    round_trip: Duration,
) -> Time {
    while core.tick(now) {}
    let (sent, now) = (core.next_request(now), now + round_trip);
    if let Some((lane, request)) = sent {
        let reply = store.apply(now, identity, &request, &mut Vec::new());
        core.on_reply(lane, &request, Ok(reply), now);
    }
    core.review(now);
    now
}
