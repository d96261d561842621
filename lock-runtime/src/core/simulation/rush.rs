//! A fleet that has far more callers for one key's permits than it can serve in time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::crowds::core_of;
use crate::core::{Acquired, Acquisition, ClaimId, Core, WantedKey};
use crate::model::{Identity, LockError, Mode, Terms, Text, Time};
use crate::store::memory::Table;
use crate::store::{Answer, LaneId, Push, Reply, Request, Step};

const TTL: Duration = Duration::from_secs(30);
const HOP: Duration = Duration::from_millis(1);
const WARM_UP: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
struct Rush {
    services: u64,
    callers: usize,
    permits: u32,
    body: Duration,
    timeout: Duration,
}

struct Service {
    identity: Identity,
    core: Core,
    callers: Vec<(Caller, Arc<Woken>)>,
    answered: Vec<(LaneId, Request, Reply)>,
}

enum Caller {
    Resting { until: Time },
    Waiting(Box<Acquisition>),
    Running { claim: ClaimId, until: Time },
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// What came after the warm-up.
#[derive(Debug, Default)]
struct Counts {
    grants: usize,
    served_services: BTreeSet<u64>,
    steps: usize,
    full_leases: usize,
    tries: usize,
}

impl Rush {
    fn run(self) -> Counts {
        let (mut store, mut counts) = (Table::default(), Counts::default());
        let began = Time::ZERO + Duration::from_secs(1);
        let mut fleet = Vec::from_iter((0..self.services).map(|it| self.service(it, began)));
        let mut now = began;
        while now < began + WARM_UP + LENGTH {
            let mut pushes = Vec::new();
            for service in &mut fleet {
                self.run_callers(service, &mut counts, now);
                service.talk_to(&mut store, &mut pushes, &mut counts, now);
            }
            let callers = fleet.iter().flat_map(|service| &service.callers);
            let running = callers.filter(|(it, _)| matches!(it, Caller::Running { .. })).count();
            assert!(running <= self.permits as usize);
            now = now + HOP;
            for (client, push) in pushes {
                fleet[client as usize].core.on_push(push, now);
            }
            if now == began + WARM_UP {
                counts = Counts::default();
            }
        }
        counts
    }

    fn service(self, client: u64, began: Time) -> Service {
        let identity = Identity { client, host: "host".into(), pid: 1 };
        let until = began + HOP * client as u32;
        let callers = (0..self.callers).map(|_| (Caller::Resting { until }, Arc::default()));
        let core = core_of(&identity);
        Service { identity, core, callers: callers.collect(), answered: Vec::new() }
    }

    fn run_callers(self, service: &mut Service, counts: &mut Counts, now: Time) {
        let core = &mut service.core;
        while core.tick(now) {}
        core.effects.wakers.drain(..).for_each(Waker::wake);
        for (caller, woken) in &mut service.callers {
            match *caller {
                Caller::Running { claim, until } if until <= now => {
                    core.close(claim, now).into_iter().for_each(|receipt| core.discard(receipt));
                    *caller = Caller::Resting { until: now + HOP };
                }
                Caller::Resting { until } if until <= now => {
                    *caller = Caller::Waiting(Box::new(self.call()));
                    woken.0.store(true, Relaxed);
                }
                _ => {}
            }
            if let Caller::Waiting(call) = caller
                && woken.0.swap(false, Relaxed)
                && let Poll::Ready(outcome) = call.poll(core, now, &woken.clone().into())
            {
                *caller = match outcome {
                    Ok(Acquired::Keys(keys, _)) => {
                        counts.grants += 1;
                        counts.served_services.insert(service.identity.client);
                        Caller::Running { claim: keys[0].claim, until: now + self.body }
                    }
                    Err(LockError::Busy { .. }) => Caller::Resting { until: now + HOP },
                    other => panic!("{:?}", other.err()),
                };
            }
            core.review(now);
        }
    }

    fn call(self) -> Acquisition {
        let terms = Terms::new(Text::Static("TYPE"), TTL);
        let terms = Terms { mode: Mode::Permits(self.permits), ..terms };
        let wanted = WantedKey { key: "key".into(), outer: None };
        Acquisition::new([wanted].into_iter(), terms, self.timeout, false)
    }
}

impl Service {
    fn talk_to(
        &mut self,
        store: &mut Table,
        pushes: &mut Vec<(u64, Push)>,
        counts: &mut Counts,
        now: Time,
    ) {
        for (lane, request, reply) in self.answered.drain(..) {
            self.core.on_reply(lane, &request, Ok(reply), now);
        }
        while let Some((lane, request)) = self.core.next_request(now) {
            let reply = store.apply(now, &self.identity, &request, pushes);
            for pair in request.steps.iter().zip(&reply.answers) {
                counts.steps += 1;
                match pair {
                    (Step::Acquire { waiters: 0, .. }, _) => counts.tries += 1,
                    (Step::Acquire { lease: TTL, .. }, Answer::Granted(_))
                    | (Step::Renew { lease: TTL, .. }, _) => counts.full_leases += 1,
                    _ => {}
                }
            }
            self.answered.push((lane, request, reply));
        }
    }
}

const USUAL: Rush = Rush {
    services: 40,
    callers: 80,
    permits: 40,
    body: Duration::from_millis(100),
    timeout: Duration::from_secs(2),
};

#[test]
fn its_permits_stay_busy_for_little_more_than_an_acquire_and_a_release_each() {
    for rush in [
        USUAL,
        Rush { services: 10, permits: 200, ..USUAL },
        Rush { services: 2, callers: 600, permits: 150, ..USUAL },
        Rush { services: 20, callers: 30, permits: 20, timeout: Duration::MAX, ..USUAL },
    ] {
        let counts = rush.run();
        let ideal = f64::from(rush.permits) * LENGTH.div_duration_f64(rush.body);
        assert!(counts.grants as f64 > 0.95 * ideal, "{rush:?} {counts:?}");
        assert!(counts.steps * 4 < counts.grants * 11 && counts.tries == 0, "{rush:?} {counts:?}");
        assert!(counts.served_services.len() as u64 * 2 > rush.services, "{rush:?} {counts:?}");
    }
}

#[test]
fn a_body_that_goes_on_soon_has_its_full_lease() {
    let rush = Rush { services: 10, callers: 40, body: Duration::from_millis(210), ..USUAL };
    let counts = rush.run();
    assert!(counts.full_leases + rush.permits as usize >= counts.grants, "{counts:?}");
}
