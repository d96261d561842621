//! A worker's callers that remember values, reserve and lead.

use std::time::Duration;

use fastrand::Rng;
use lock_runtime::{Lease, LockError, LockService, MutexElement};
use tokio::time::{Instant, sleep};

use crate::history::{
    Computation, Ending, Grant, Hold, Journal, Key, LOCK_TYPE, Miss, Mode, Moment, REMEMBER,
    Record, Replay, Update,
};
use crate::worker::{CONFIRM_INTERVAL, TTL};

const TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub enum Errand {
    Remember,
    Reserve,
    Lead,
}

pub struct Errands<'a> {
    pub worker: usize,
    pub locks: &'a LockService,
    /// Another service, if the worker has one.
    pub other: &'a LockService,
    pub journal: &'a Journal,
}

/// A hold that is written down however it ends.
struct Diary<'a>(Hold, &'a Journal);

impl Diary<'_> {
    fn confirm(&mut self, lease: &Lease) {
        let before = Moment::now();
        self.0.confirmed = lease.is_held().then_some(before).or(self.0.confirmed);
    }
}

impl Drop for Diary<'_> {
    fn drop(&mut self) {
        self.1.write(&Record::Hold(self.0.clone()));
    }
}

fn mutex(key: Key) -> MutexElement {
    MutexElement::new(LOCK_TYPE, key).ttl(TTL)
}

impl Errands<'_> {
    pub async fn run(&self, errand: Errand, rng: &mut Rng) {
        let result = match errand {
            Errand::Remember => self.remember(Key(rng.u16(Key::REMEMBERED))).await,
            Errand::Reserve => self.reserve(Key(rng.u16(Key::RESERVED))).await,
            Errand::Lead => self.lead(Duration::from_millis(rng.u64(20..600))).await,
        };
        match result {
            Ok(()) | Err(LockError::Lost { .. }) => {}
            Err(LockError::Busy { .. }) => self.journal.write(&Record::Miss(Miss::Busy)),
            Err(LockError::Unavailable { .. }) => {
                self.journal.write(&Record::Miss(Miss::Unavailable))
            }
            Err(other) => self.journal.write(&Record::Error(format!("{other:?}"))),
        }
        sleep(CONFIRM_INTERVAL * 2).await;
    }

    /// A value is the moment at which it was computed.
    async fn remember(&self, key: Key) -> Result<(), LockError> {
        let mut own = None;
        let compute = |lease: Lease| {
            let at = *own.insert(Moment::now());
            if lease.is_held() {
                self.journal.write(&Record::Computation(Computation { key, at }));
            }
            async move {
                sleep(CONFIRM_INTERVAL * 4).await;
                Ok::<_, LockError>(at)
            }
        };
        let computed = self.locks.once(&mutex(key), TIMEOUT, REMEMBER, compute).await?;
        if own.is_none() {
            self.journal.write(&Record::Replay(Replay { key, computed, at: Moment::now() }));
        }
        Ok(())
    }

    /// It counts as one hold, since the key must never be free in between.
    async fn reserve(&self, key: Key) -> Result<(), LockError> {
        let asked = Moment::now();
        let guard = self.locks.lock(&mutex(key), TIMEOUT).await?;
        let mut diary = self.begin(key, asked, &guard);
        let reservation = guard.detach(TTL).await?;
        sleep(CONFIRM_INTERVAL * 4).await;
        self.other.extend(&reservation, TTL).await?;
        let guard = self.other.resume(&reservation).await?;
        diary.confirm(&guard);
        if guard.fence() <= diary.0.grants[0].fence {
            self.journal.write(&Record::Error(format!("resumed with no higher fence: {guard:?}")));
        }
        diary.0.ending = Ending::Finished;
        guard.unlock().await
    }

    async fn lead(&self, length: Duration) -> Result<(), LockError> {
        let (asked, key) = (Moment::now(), Key::LEADER);
        let reign = |lease: Lease| async move {
            let (mut diary, end) = (self.begin(key, asked, &lease), Instant::now() + length);
            while Instant::now() < end {
                sleep(CONFIRM_INTERVAL).await;
                diary.confirm(&lease);
            }
            diary.0.ending = Ending::Finished;
        };
        self.locks.lead(&mutex(key), reign).await
    }

    fn begin(&self, key: Key, asked: Moment, lease: &Lease) -> Diary<'_> {
        let hold = Hold {
            worker: self.worker,
            mode: Mode::Exclusive,
            grants: vec![Grant { key, fence: lease.fence(), update: Update::Unknown }],
            min_hold: None,
            asked,
            entered: Moment::now(),
            confirmed: None,
            ending: Ending::Lost,
        };
        let mut diary = Diary(hold, self.journal);
        diary.confirm(lease);
        diary
    }
}
