//! One simulated caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use smallvec::SmallVec;

use super::call_kind::{CallKind, CallKinds};
use super::parts::Woken;
use super::timing::millis;
use crate::core::{Acquisition, ClaimId, Detachment, GrantedKey, QueryId, ReceiptId, WatchId};
use crate::model::{Mode, Purpose, Stamp, Terms, Text, TicketNumber, Time};

pub const LONGEST_MIN_HOLD: Duration = Duration::from_millis(700);
pub const LONGEST_TTL: Duration = Duration::from_secs(6);

pub struct Call {
    pub client: usize,
    pub kind: CallKind,
    /// The call in whose body this one is made.
    pub parent: Option<usize>,
    pub keys: Vec<Arc<str>>,
    pub terms: Terms,
    pub timeout: Duration,
    pub body: Duration,
    pub arrived: Time,
    /// When its question was answered or dropped, or its spare guard was.
    pub left: Time,
    /// What its value is to be stored under.
    pub stamp: Stamp,
    pub state: CallState,
    /// It is polled only when woken, so a lost wake-up shows as a hang.
    pub woken: Arc<Woken>,
    pub poll_due: bool,
    /// When it was last polled inside its parent's body. Outside that it is an ordinary call.
    pub polled_inside: Option<Time>,
    pub pace: Pace,
    /// Its body goes on after a loss, as a plain guard's holder does.
    pub outlives_loss: bool,
    pub guards: u32,
    /// Something outside the lock's control has delayed it.
    pub hindered: bool,
    /// When it was polled too late for its deadline, and asked once more.
    pub asked_again: Option<Time>,
    /// What the checks remember of each of its keys.
    pub notes: HashMap<Arc<str>, KeyNotes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Prompt,
    /// Until its body starts it ignores wake-ups, and is polled this often.
    Every(Duration),
}

#[derive(Default)]
pub struct KeyNotes {
    /// The store's name for the hold, if it is not shared with an outer call.
    pub ticket: Option<TicketNumber>,
    pub started: Time,
    /// The claim that it re-enters.
    pub outer: Option<ClaimId>,
    pub degraded: bool,
    /// When a reply first said that its line is in the queue.
    pub queued: Option<Time>,
    /// The last reply that found it waiting: its ticket, and the end of the holder's lease.
    pub blocked: Option<(TicketNumber, Time)>,
    /// Until when a holder that it has certainly seen may have its lease.
    pub taken_until: Time,
}

pub enum CallState {
    Unborn,
    Acquiring(Box<Acquisition>),
    Running {
        grants: SmallVec<[GrantedKey; 1]>,
        watch: WatchId,
    },
    /// Its body has ended, and it waits for its value to be stored.
    Storing {
        grants: SmallVec<[GrantedKey; 1]>,
        watch: WatchId,
        query: QueryId,
    },
    Asking(QueryId),
    Detaching(Detachment),
    Releasing {
        receipts: SmallVec<[ReceiptId; 2]>,
        since: Time,
    },
    Finished,
}

/// Sets the mix for a whole history, since some paths need many callers of one kind.
#[derive(Clone, Copy)]
pub struct Habits {
    pub keys: usize,
    /// One call in this many departs from the plain exclusive one, in each respect.
    pub rarity: u32,
    pub ttl: Duration,
    pub quick: bool,
    pub fail_open: bool,
    pub reads: bool,
    /// A caller that has had its turn calls again at once.
    pub loops: bool,
    pub kinds: CallKinds,
}

impl Habits {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            keys: rng.usize(1..=3),
            rarity: rng.u32(2..12),
            ttl: random_ttl(rng),
            quick: rng.bool(),
            fail_open: rng.u32(..3) == 0,
            loops: rng.u32(..4) == 0,
            reads: rng.u32(..6) == 0,
            kinds: CallKinds::random(rng),
        }
    }
}

fn random_ttl(rng: &mut Rng) -> Duration {
    millis(rng, &[100, 400, 1500, LONGEST_TTL.as_millis() as u64])
}

impl Call {
    pub fn random(rng: &mut Rng, client: usize, habits: Habits) -> Self {
        let mut coin = rng.fork();
        let mut rarely = || coin.u32(..habits.rarity) == 0;
        let modes = [Mode::Shared, Mode::Shared, Mode::Permits(2), Mode::Permits(3)];
        let count = if rarely() || habits.fail_open && rng.bool() { rng.usize(2..=3) } else { 1 };
        Self {
            client,
            kind: CallKind::Lock,
            left: Time::NEVER,
            stamp: Stamp::default(),
            parent: None,
            keys: (0..count).map(|_| ["a", "b", "c"][rng.usize(..habits.keys)].into()).collect(),
            terms: Terms {
                mode: if rarely() || habits.reads && rng.bool() {
                    modes[rng.usize(..modes.len())]
                } else {
                    Mode::Exclusive
                },
                ttl: if rarely() { random_ttl(rng) } else { habits.ttl },
                min_hold: if rarely() && rarely() {
                    LONGEST_MIN_HOLD / rng.u32(1..20)
                } else {
                    Duration::ZERO
                },
                max_hold: if rarely() && rarely() { millis(rng, &[1, 300]) } else { Duration::MAX },
                max_waiters: if rarely() && rarely() { rng.u32(..3) } else { u32::MAX },
                fail_open: rarely() != habits.fail_open,
                ..Terms::new(Text::Static("T"), habits.ttl)
            },
            timeout: match rng.u32(..5) {
                0 => Duration::ZERO,
                1 => Duration::MAX,
                _ => millis(rng, &[1, 50, 900, 5000]),
            },
            body: if habits.quick && !rarely() {
                Duration::from_micros(rng.u64(..1500))
            } else {
                millis(rng, &[0, 3, 20, 250, 900, 2500])
            },
            arrived: Time::NEVER,
            state: CallState::Unborn,
            woken: Arc::default(),
            poll_due: false,
            polled_inside: None,
            pace: Pace::Prompt,
            outlives_loss: rarely(),
            guards: 1,
            hindered: false,
            asked_again: None,
            notes: HashMap::new(),
        }
    }

    /// Gives it a kind, and only the terms that the API allows for that.
    pub fn of_kind(mut self, kind: CallKind, rng: &mut Rng) -> Self {
        self.kind = kind;
        match kind {
            CallKind::Lock => return self,
            CallKind::Lead => {
                (self.terms.fail_open, self.terms.max_waiters) = (false, u32::MAX);
                (self.terms.purpose, self.timeout) = (Purpose::Leader, Duration::MAX);
                self.body = millis(rng, &[20, 900, 9000]);
                return self;
            }
            CallKind::Once(..) if rng.u32(..3) == 0 => {
                (self.terms.purpose, self.terms.fail_open) = (Purpose::Cache, false)
            }
            CallKind::Once(..) => self.terms.purpose = Purpose::Once,
            CallKind::Resume(..) | CallKind::Redeem(..) => {
                self.terms = Terms::new(self.terms.type_name.clone(), self.terms.ttl);
                self.timeout = Duration::ZERO;
            }
            CallKind::Reserve(_) => {
                self.terms.mode = Mode::Exclusive;
                return self;
            }
            CallKind::Ask(_) => {}
        }
        self.keys.truncate(1);
        self.terms.mode = Mode::Exclusive;
        self
    }

    pub fn grants(&self) -> &[GrantedKey] {
        match &self.state {
            CallState::Running { grants, .. } | CallState::Storing { grants, .. } => grants,
            _ => &[],
        }
    }

    /// Whether it stands for an async body with `on_lost = "abort"`, and not for a guard.
    pub fn is_droppable_body(&self) -> bool {
        !self.outlives_loss
            && matches!(self.kind, CallKind::Lock | CallKind::Once(..) | CallKind::Lead)
    }

    pub fn is_acquiring(&self, key: &str) -> bool {
        matches!(self.state, CallState::Acquiring(_)) && self.keys.iter().any(|own| &**own == key)
    }

    pub fn forget_holder(&mut self, key: &str) {
        if let Some(notes) = self.notes.get_mut(key) {
            (notes.blocked, notes.taken_until) = (None, Time::ZERO);
        }
    }

    pub fn grant(&self, key: &str) -> Option<&GrantedKey> {
        self.grants().iter().find(|grant| &*grant.key == key)
    }
}
