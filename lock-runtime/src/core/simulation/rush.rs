//! A fleet that has far more callers for one key's permits than it can serve in time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::parts::{TTL, Woken, call, client, terms};
use crate::core::{Acquired, Acquisition, ClaimId, Core};
use crate::model::{Identity, LockError, Mode, Time};
use crate::store::memory::Table;
use crate::store::{Answer, LaneId, Push, Reply, Request, Step};

const HOP: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const WARM_UP: Duration = SECOND;
const LENGTH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
struct Rush {
    services: u64,
    callers: usize,
    permits: u32,
    body: Duration,
    timeout: Duration,
    /// Between the first calls of a service's callers.
    stagger: Duration,
    /// Between a `Busy` and the next call.
    pause: Duration,
    loners: Loners,
}

/// Services with one caller each, which come after the warm-up.
#[derive(Clone, Copy, Debug)]
struct Loners {
    services: u64,
    timeout: Duration,
    pause: Duration,
}

struct Service {
    identity: Identity,
    core: Core,
    rush: Rush,
    callers: Vec<(Caller, Arc<Woken>)>,
    sent: Vec<(LaneId, Request)>,
    answered: Vec<(LaneId, Request, Reply)>,
}

enum Caller {
    Resting { until: Time },
    Waiting { call: Box<Acquisition>, since: Time },
    Running { claim: ClaimId, until: Time },
}

/// What came after the warm-up.
#[derive(Debug, Default)]
struct Counts {
    grants: usize,
    /// For each service that was served, how long before the end it was last.
    served: BTreeMap<u64, Duration>,
    /// By how much a caller that was served came after the one that had waited longest.
    most_ahead: Duration,
    requests: usize,
    steps: usize,
    full_leases: usize,
    tries: usize,
    /// The moments at which a service saw a crowd.
    crowded: usize,
}

fn end() -> Time {
    Time::ZERO + SECOND + WARM_UP + LENGTH
}

impl Rush {
    fn run(self) -> Counts {
        let (mut store, mut counts) = (Table::default(), Counts::default());
        let began = end() - LENGTH - WARM_UP;
        let mut fleet = Vec::from_iter((0..self.services).map(|it| self.service(it, began)));
        let Loners { services, timeout, pause } = self.loners;
        let loner = Self { callers: 1, timeout, pause, ..self };
        fleet.extend((0..services).map(|it| loner.service(self.services + it, began + WARM_UP)));
        let mut now = began;
        while now < end() {
            let mut pushes = Vec::new();
            let callers = fleet.iter().flat_map(|service| &service.callers);
            let oldest = callers.filter_map(|(caller, _)| caller.waits_since()).min();
            for service in &mut fleet {
                service.rush.run_callers(service, oldest.unwrap_or(now), &mut counts, now);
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

    fn service(self, number: u64, began: Time) -> Service {
        let (identity, core) = client(number);
        let until = |caller| began + HOP * number as u32 + self.stagger * caller as u32;
        let callers =
            (0..self.callers).map(|it| (Caller::Resting { until: until(it) }, Arc::default()));
        let callers = callers.collect();
        Service { identity, core, rush: self, callers, sent: Vec::new(), answered: Vec::new() }
    }

    fn run_callers(self, service: &mut Service, oldest: Time, counts: &mut Counts, now: Time) {
        let core = &mut service.core;
        counts.crowded += usize::from(core.has_a_crowd(&"key".into()));
        while core.tick(now) {}
        core.effects.wakers.drain(..).for_each(Waker::wake);
        for (caller, woken) in &mut service.callers {
            match *caller {
                Caller::Running { claim, until } if until <= now => {
                    core.close_unawaited(claim, now);
                    // The service's thread does not wait for the other callers.
                    service.sent.extend(core.next_request(now));
                    *caller = Caller::Resting { until: now + HOP };
                }
                Caller::Resting { until } if until <= now => {
                    let call = call("key", terms(Mode::Permits(self.permits)), self.timeout);
                    *caller = Caller::Waiting { call: Box::new(call), since: now };
                    woken.wake_by_ref();
                }
                _ => {}
            }
            if let Caller::Waiting { call, since } = caller
                && woken.take()
                && let Poll::Ready(outcome) = call.poll(core, now, &woken.clone().into())
            {
                *caller = match outcome {
                    Ok(Acquired::Keys(keys, _)) => {
                        counts.grants += 1;
                        counts.served.insert(service.identity.client, end() - now);
                        counts.most_ahead = counts.most_ahead.max(*since - oldest);
                        Caller::Running { claim: keys[0].claim, until: now + self.body }
                    }
                    Err(LockError::Busy { .. }) => Caller::Resting { until: now + self.pause },
                    other => panic!("{:?}", other.err()),
                };
            }
            core.review(now);
        }
    }
}

impl Caller {
    fn waits_since(&self) -> Option<Time> {
        if let Self::Waiting { since, .. } = self { Some(*since) } else { None }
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
        self.sent.extend(std::iter::from_fn(|| self.core.next_request(now)));
        for (lane, request) in self.sent.drain(..) {
            let reply = store.apply(now, &self.identity, &request, pushes);
            counts.requests += 1;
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
    stagger: Duration::ZERO,
    pause: HOP,
    loners: Loners { services: 0, ..LONER },
};
const LONER: Loners = Loners { services: 1, timeout: SECOND, pause: HOP };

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
    }
}

/// The callers of all services come in between each other.
const MINGLED: Rush = Rush { permits: 200, timeout: Duration::MAX, stagger: HOP, ..USUAL };

#[test]
fn a_request_serves_several_grants() {
    let timing_out = Rush { permits: 200, timeout: SECOND / 2, ..USUAL };
    for (rush, grants_each) in [(MINGLED, 3), (timing_out, 5)] {
        let counts = rush.run();
        assert!(counts.requests * grants_each < counts.grants, "{rush:?} {counts:?}");
    }
}

/// Beyond its 100 ms, a turn may pass the waiters whose tickets are still on their way.
#[test]
fn a_turn_takes_no_caller_far_ahead() {
    for (permits, stagger) in [(200, 1), (200, 10), (200, 20), (40, 40), (10, 100)] {
        let rush = Rush { permits, stagger: Duration::from_millis(stagger), ..MINGLED };
        let counts = rush.run();
        assert!(counts.most_ahead < Duration::from_millis(200), "{rush:?} {counts:?}");
    }
}

#[test]
fn a_body_that_goes_on_soon_has_its_full_lease() {
    let rush = Rush { services: 10, callers: 40, body: Duration::from_millis(210), ..USUAL };
    let counts = rush.run();
    assert!(counts.full_leases + rush.permits as usize >= counts.grants, "{counts:?}");
}

/// Its callers never stop timing out, so kept places fill the front of the queue.
const STEADY: Rush = Rush { timeout: SECOND, stagger: Duration::from_millis(12), ..USUAL };

#[test]
fn every_service_is_served_although_most_callers_time_out() {
    for rush in [
        Rush { loners: Loners { timeout: USUAL.timeout, ..LONER }, ..USUAL },
        Rush { loners: LONER, ..STEADY },
        Rush { loners: Loners { timeout: Duration::MAX, ..LONER }, ..STEADY },
    ] {
        let counts = rush.run();
        assert_eq!(counts.served.len() as u64, rush.services + 1, "{rush:?} {counts:?}");
    }
}

#[test]
fn a_place_is_kept_for_a_caller_that_retries_within_half_a_second() {
    for (pause, is_served) in [(450, true), (550, false)] {
        let loners = Loners { timeout: SECOND / 4, pause: HOP * pause, ..LONER };
        let counts = Rush { loners, ..STEADY }.run();
        assert_eq!(counts.served.contains_key(&STEADY.services), is_served, "{pause} {counts:?}");
    }
}

#[test]
fn a_service_that_has_most_of_the_callers_keeps_places_too() {
    let timeout = USUAL.body * 2;
    let loners = Loners { services: 200, timeout, ..LONER };
    let counts = Rush { services: 1, callers: 300, timeout, loners, ..USUAL }.run();
    assert!(counts.served[&0] < SECOND, "{counts:?}");
}

#[test]
fn a_service_that_waits_alone_is_in_no_crowd() {
    let alone = Rush { services: 1, callers: 600, stagger: HOP, timeout: SECOND / 2, ..USUAL };
    let counts = alone.run();
    assert!(counts.crowded == 0, "{counts:?}");
    assert!(Rush { loners: LONER, ..alone }.run().crowded > 0);
}
