//! What the core is told of a server.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use boot_time::Instant;

use crate::store::Contact;
use crate::store::redis::net::NEWS_LIFETIME;

/// A shorter silence is only the time that an answer takes. It is just under the first tick of a
/// silence, at 25 ms.
const NOTABLE: Duration = Duration::from_millis(20);

// No silence is this many milliseconds long.
const ANSWERING: u64 = u64::MAX;
const DOWN: u64 = u64::MAX - 1;

/// Bad news lapses unless it is told again, so it cannot outlive its evidence: not when attempts
/// stop, and not while the process is frozen.
pub(in crate::store::redis) struct Health {
    origin: Instant,
    /// [`ANSWERING`], [`DOWN`], or the milliseconds of silence.
    news: AtomicU64,
    /// In milliseconds from `origin`.
    lapses: AtomicU64,
}

impl Default for Health {
    fn default() -> Self {
        Self { origin: Instant::now(), news: ANSWERING.into(), lapses: 0.into() }
    }
}

impl Health {
    pub fn tell(&self, contact: Contact) {
        let news = match contact {
            Contact::Silent(length) if length >= NOTABLE => millis(length),
            Contact::Down => DOWN,
            _ => return self.news.store(ANSWERING, Ordering::SeqCst),
        };
        self.news.store(news, Ordering::SeqCst);
        self.lapses.store(millis(self.origin.elapsed() + NEWS_LIFETIME), Ordering::SeqCst);
    }

    pub fn contact(&self) -> Contact {
        // In the opposite order to `tell`, so that old news is never read with a new date.
        let lapses = self.lapses.load(Ordering::SeqCst);
        match self.news.load(Ordering::SeqCst) {
            ANSWERING => Contact::Answering,
            _ if millis(self.origin.elapsed()) > lapses => Contact::Answering,
            DOWN => Contact::Down,
            length => Contact::Silent(Duration::from_millis(length)),
        }
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_news_lapses() {
        let health = Health::default();
        for contact in [Contact::Down, Contact::Silent(Duration::from_millis(75))] {
            lock_harness::eventually("it is read while fresh", || {
                health.tell(contact);
                health.contact() == contact
            });
            std::thread::sleep(NEWS_LIFETIME + Duration::from_millis(5));
            assert_eq!(health.contact(), Contact::Answering);
        }
    }
}
