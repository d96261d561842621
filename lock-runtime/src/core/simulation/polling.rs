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
    let service = |number| (client(number), call("key", terms.clone(), TTL));
    let (mut fleet, mut now, mut filled) = (Vec::from_iter((1..=40).map(service)), began, None);
    let mut replays = 0;
    while replays < 39 {
        assert!(now - began < Duration::from_millis(1900), "only {replays} have the value");
        for ((identity, core), call) in &mut fleet {
            match filled {
                Some((filler, claim, stamp)) if filler == identity.client => {
                    if now == began + Duration::from_millis(500) {
                        let value = (stamp, TTL, b"value"[..].into());
                        core.remember(&"key".into(), claim, value, now).unwrap();
                        core.close_unawaited(claim, now);
                    }
                }
                _ if core.is_idle() && now > began => {}
                _ => match call.poll(core, now, Waker::noop()).map(Result::unwrap) {
                    Poll::Pending => {}
                    Poll::Ready(Acquired::Value(_)) => {
                        replays += 1;
                        (*identity, *core) = client(identity.client);
                    }
                    Poll::Ready(Acquired::Keys(keys, stamp)) => {
                        assert!(filled.replace((identity.client, keys[0].claim, stamp)).is_none());
                    }
                },
            }
            exchange(core, &mut store, identity, now, Duration::ZERO);
        }
        now = now + Duration::from_millis(10);
    }
}
