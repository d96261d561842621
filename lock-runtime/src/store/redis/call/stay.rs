//! Calls of the script that keeps waiters' places.

use std::time::Duration;

use redis::{Cmd, Value};

use super::{Args, Encoder, SideKey, bytes, int};
use crate::store::redis::format;
use crate::store::redis::layout::Layout;
use crate::store::{Answer, Reply, Request, Snapshot, Token};

/// Where the script has found a waiter, as `stay.lua` numbers the places.
const IN_FRONT: i64 = 1;
const IN_BACK: i64 = 2;

impl Encoder {
    pub fn stay<'a>(&self, requests: impl Iterator<Item = &'a Request> + Clone, cmd: &mut Cmd) {
        let count = requests.clone().count();
        cmd.arg(3 * count + 1);
        for request in requests.clone() {
            cmd.arg(&*request.key);
        }
        let mut args = Args { cmd, buffer: Vec::with_capacity(128) };
        let side_keys: [(SideKey, _); 3] =
            [(Layout::counter, 1), (Layout::queue, count), (Layout::back, count)];
        for (name_of, count) in side_keys {
            for request in requests.clone().take(count) {
                args.add(|name| name_of(&self.layout, &request.key, name));
            }
        }
        for ticket in requests.filter_map(|request| request.steps[0].ticket()) {
            cmd.arg(self.signature.owner(ticket));
        }
    }
}

pub(in crate::store::redis) fn read_stay_replies<'a>(
    value: &Value,
    requests: impl ExactSizeIterator<Item = &'a Request>,
) -> Option<Vec<Reply>> {
    let [floor, now, locks @ ..] = value.as_sequence()? else { return None };
    let (floor, now) = (Token(int(floor)?), u64::try_from(int(now)?).ok()?);
    let read = |(request, [place, left, value]): (&Request, &[Value; 3])| {
        let place @ (IN_FRONT | IN_BACK) = int(place)? else { return Some(Answer::Gone.into()) };
        let (left, value) =
            (u64::try_from(int(left)?).ok().map(Duration::from_millis), bytes(value)?);
        let holder = format::read_holder(
            &request.key,
            &String::from_utf8_lossy(value),
            now,
            left.unwrap_or_default(),
        );
        let snapshot = Snapshot {
            floor,
            rival_wait: None,
            next_expiry: left.filter(|_| place == IN_FRONT),
            last_expiry: left.unwrap_or(Duration::MAX),
            waiters: 0,
            blocker: holder
                .or_else(|| Some(format::foreign_holder(&request.key, Some(value), left))),
        };
        Some(Reply { snapshot: Some(Box::new(snapshot)), ..Answer::Blocked.into() })
    };
    let (locks, _) = locks.as_chunks();
    (locks.len() == requests.len()).then(|| requests.zip(locks).map(read).collect())?
}
