//! Waiters on a store that pushes nothing, as behind a proxy.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{TTL, call, client, exchange, terms};
use crate::core::Acquired;
use crate::model::{Mode, Purpose, Terms, Time};
use crate::store::memory::Table;

#[test]
fn waiters_for_a_value_read_it_once_the_key_has_changed_hands() {
    let terms = Terms { purpose: Purpose::Cache, ..terms(Mode::Exclusive) };
    let (mut store, began) = (Table::default(), Time::ZERO + Duration::from_secs(1));
    let service = |number| (client(number), Some(call("key", terms.clone(), TTL)), None);
    let (mut fleet, mut replays) = (Vec::from_iter((1..=40).map(service)), 0);
    // The listeners' own interval is longer than this.
    for millis in (0..1900).step_by(10) {
        let now = began + Duration::from_millis(millis);
        for ((identity, core), call, fill) in &mut fleet {
            let polled = call.as_mut().map(|call| call.poll(core, now, Waker::noop()));
            if let Some(Poll::Ready(outcome)) = polled {
                *call = None;
                match outcome.unwrap() {
                    Acquired::Value(_) => replays += 1,
                    Acquired::Keys(keys, stamp) => *fill = Some((keys[0].claim, stamp)),
                }
            }
            if let Some((claim, stamp)) = fill.take_if(|_| millis == 500) {
                core.remember(&"key".into(), claim, (stamp, TTL, b"value"[..].into()), now);
                core.close_unawaited(claim, now);
            }
            exchange(core, &mut store, identity, now, Duration::ZERO);
        }
    }
    assert_eq!(replays, 39);
}
