//! What the workers did and what was done to them, on a clock that all processes share.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use lock_runtime::LockType;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::schedule::FaultKind;

pub const WORKERS: usize = 4;
pub const PERMITS: usize = 2;
pub const REMEMBER: Duration = Duration::from_secs(1);
pub const LOCK_TYPE: LockType = LockType::new("COUNTER");

/// Microseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        Self(0).plus(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into())
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_micros() as u64)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// A lock, and the counter that it guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub u16);

impl Key {
    /// Held for a few milliseconds at a time, by many callers.
    pub const HOT: Range<u16> = 0..8;
    /// Held across renewals, so that every fault meets a holder in mid-lease.
    pub const LONG: Range<u16> = 8..10;
    /// Seldom wanted by two callers at once, so that requests go out in batches.
    pub const SPREAD: Range<u16> = 10..500;
    /// For overload. They guard no counter, so that the ledger does not set the pace.
    pub const SURGE: Range<u16> = 500..20_000;
    /// The hot key that the whole fleet queues for.
    pub const CROWDED: Range<u16> = 0..1;
    pub const REMEMBERED: Range<u16> = 20_000..20_004;
    pub const RESERVED: Range<u16> = 20_004..20_006;
    pub const LEADER: Self = Self(20_006);

    pub fn with_counters() -> impl Iterator<Item = Self> {
        Self::HOT.chain(Self::LONG).chain(Self::SPREAD).map(Self)
    }

    pub fn in_redis(self) -> String {
        format!("COUNTER:{self}")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    Exclusive,
    Shared,
    Permit,
}

/// What became of a holder's read-modify-write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Update {
    /// None was tried, or the holder did not stay for the answer.
    Unknown,
    Acknowledged(u64),
    FencedOut,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub key: Key,
    pub fence: i64,
    pub update: Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Finished,
    Lost,
    Cancelled,
}

/// One acquisition. It is written when it ends, so a worker's death takes its open ones with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub worker: usize,
    pub mode: Mode,
    pub grants: Vec<Grant>,
    pub min_hold: Option<Duration>,
    /// Read before the call.
    pub asked: Moment,
    /// Read after the grant.
    pub entered: Moment,
    /// Read before the last `is_held()` that was true.
    pub confirmed: Option<Moment>,
    pub ending: Ending,
}

/// The body of a call with `remember` began, under a valid lease.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Computation {
    pub key: Key,
    pub at: Moment,
}

/// A call got the value of an earlier computation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Replay {
    pub key: Key,
    pub computed: Moment,
    pub at: Moment,
}

/// Why a call got no lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Miss {
    Busy,
    Unavailable,
    Cancelled,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Hold(Hold),
    Miss(Miss),
    Computation(Computation),
    Replay(Replay),
    /// An error that no fault should cause.
    Error(String),
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub began: Moment,
    /// When the deployment was whole again.
    pub ended: Moment,
    /// Whether another fault was under way for some of its time.
    pub overlapped: bool,
    /// When Redis lost all its keys, and so its values, if it did.
    pub amnesia: Option<Range<Moment>>,
}

#[derive(Default)]
pub struct History {
    pub holds: Vec<Hold>,
    pub misses: Vec<Miss>,
    pub computations: Vec<Computation>,
    pub replays: Vec<Replay>,
    pub errors: Vec<String>,
    pub faults: Vec<Fault>,
}

/// A worker's end of its file. Nothing is buffered, since it can be killed at any time.
pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> Self {
        Self(File::options().append(true).open(path).unwrap())
    }

    pub fn write(&self, record: &Record) {
        let mut line = serde_json::to_vec(record).unwrap();
        line.push(b'\n');
        (&self.0).write_all(&line).unwrap();
    }
}

/// The other end, which follows the file as it grows.
pub struct JournalReader {
    file: BufReader<File>,
    unfinished_line: String,
}

impl JournalReader {
    pub fn open(path: &Path) -> Self {
        Self { file: BufReader::new(File::open(path).unwrap()), unfinished_line: String::new() }
    }

    pub fn read_into(&mut self, history: &mut History) {
        let line = &mut self.unfinished_line;
        while self.file.read_line(line).unwrap() > 0 && line.ends_with('\n') {
            match serde_json::from_str(line).unwrap() {
                Record::Hold(hold) => history.holds.push(hold),
                Record::Miss(miss) => history.misses.push(miss),
                Record::Computation(computation) => history.computations.push(computation),
                Record::Replay(replay) => history.replays.push(replay),
                Record::Error(error) => history.errors.push(error),
            }
            line.clear();
        }
    }
}
