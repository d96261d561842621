//! A fleet that has far more callers for one key's permits than it can serve in time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::parts::{Woken, call, client, terms};
use crate::core::{Acquired, Acquisition, ClaimId, Core};
use crate::model::{Identity, LockError, Mode, Time};
use crate::store::memory::Table;
use crate::store::{LaneId, Push, Reply, Request};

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
    /// Services with one caller each, which rests this long between its calls.
    quiet: (u64, Duration),
}

struct Service {
    identity: Identity,
    core: Core,
    rush: Rush,
    rest: Duration,
    counts: Counts,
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
    refusals: usize,
}

impl Rush {
    /// The counts of the busy services and of the quiet ones, and by how much a caller that was
    /// served came after one that was left waiting.
    fn run(self) -> ([Counts; 2], Duration) {
        let mut most_ahead = Duration::ZERO;
        let (mut store, began) = (Table::default(), Time::ZERO + SECOND);
        let busy = (0..self.services).map(|it| Service::new(self, it, HOP, began));
        let quiet = (self.services..self.services + self.quiet.0)
            .map(|it| Service::new(Self { callers: 1, ..self }, it, self.quiet.1, began));
        let (mut fleet, mut now) = (Vec::from_iter(busy.chain(quiet)), began);
        // Callers that are granted together start within a few hops of each other.
        let mut lately_served = VecDeque::from([Time::ZERO; 5]);
        while now < began + WARM_UP + LENGTH {
            lately_served.extend(fleet.iter_mut().map(|service| service.run_callers(now)).max());
            let callers = || fleet.iter().flat_map(|service| &service.callers).map(|(it, _)| it);
            let oldest = callers().filter_map(Caller::waits_since).min().unwrap_or(now);
            let running = callers().filter(|it| matches!(it, Caller::Running { .. })).count();
            assert!(running <= self.permits as usize);
            most_ahead = most_ahead.max(lately_served.pop_front().unwrap() - oldest);
            let mut pushes = Vec::new();
            for service in &mut fleet {
                service.talk_to(&mut store, &mut pushes, now);
                if now == began + WARM_UP {
                    service.counts = Counts::default();
                }
            }
            now = now + HOP;
            for (client, push) in pushes {
                fleet[client as usize].core.on_push(push, now);
            }
        }
        let counts = <[_; 2]>::from(fleet.split_at(self.services as usize)).map(|services| {
            let counts = || services.iter().map(|service| &service.counts);
            Counts {
                grants: counts().map(|it| it.grants).sum(),
                refusals: counts().map(|it| it.refusals).sum(),
            }
        });
        (counts, most_ahead)
    }
}

impl Caller {
    fn waits_since(&self) -> Option<Time> {
        if let Self::Waiting { since, .. } = self { Some(*since) } else { None }
    }
}

impl Service {
    fn new(rush: Rush, number: u64, rest: Duration, began: Time) -> Self {
        let (identity, core) = client(number);
        let until = |caller| began + HOP * 3 * number as u32 + rush.stagger * caller as u32;
        let callers =
            (0..rush.callers).map(|it| (Caller::Resting { until: until(it) }, Arc::default()));
        let (counts, sent, answered) = Default::default();
        Self { identity, core, rush, rest, counts, callers: callers.collect(), sent, answered }
    }

    /// Returns the latest arrival among those that were served.
    fn run_callers(&mut self, now: Time) -> Time {
        let (core, rush, counts) = (&mut self.core, self.rush, &mut self.counts);
        let mut latest = Time::ZERO;
        while core.tick(now) {}
        core.effects.wakers.drain(..).for_each(Waker::wake);
        for (caller, woken) in &mut self.callers {
            match *caller {
                Caller::Running { claim, until } if until <= now => {
                    core.close_unawaited(claim, now);
                    // The service's thread does not wait for the other callers.
                    self.sent.extend(core.next_request(now));
                    *caller = Caller::Resting { until: now + self.rest };
                }
                Caller::Resting { until } if until <= now => {
                    let call = call("key", terms(Mode::Permits(rush.permits)), rush.timeout);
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
                        (counts.grants, latest) = (counts.grants + 1, latest.max(*since));
                        Caller::Running { claim: keys[0].claim, until: now + rush.body }
                    }
                    Err(LockError::Busy { .. }) => {
                        counts.refusals += 1;
                        Caller::Resting { until: now + self.rest }
                    }
                    other => panic!("{:?}", other.err()),
                };
            }
            core.review(now);
        }
        latest
    }

    fn talk_to(&mut self, store: &mut Table, pushes: &mut Vec<(u64, Push)>, now: Time) {
        for (lane, request, reply) in self.answered.drain(..) {
            self.core.on_reply(lane, &request, Ok(reply), now);
        }
        self.sent.extend(std::iter::from_fn(|| self.core.next_request(now)));
        for (lane, request) in self.sent.drain(..) {
            let reply = store.apply(now, &self.identity, &request, pushes);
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
    quiet: (0, SECOND),
};

#[test]
fn its_permits_stay_busy_and_go_in_order_of_arrival() {
    for rush in [
        Rush { timeout: Duration::MAX, ..USUAL },
        Rush { stagger: HOP * 12, timeout: SECOND, ..USUAL },
        Rush { services: 3, callers: 100, permits: 20, timeout: Duration::MAX, ..USUAL },
        Rush { services: 3, callers: 150, permits: 100, timeout: Duration::MAX, ..USUAL },
        Rush { services: 10, permits: 100, stagger: HOP, timeout: Duration::MAX, ..USUAL },
        Rush { services: 100, callers: 40, permits: 100, stagger: HOP * 25, ..USUAL },
    ] {
        let ([counts, _], most_ahead) = rush.run();
        let ideal = f64::from(rush.permits) * LENGTH.div_duration_f64(rush.body);
        assert!(counts.grants as f64 > 0.95 * ideal, "{rush:?} {counts:?}");
        assert!(most_ahead < HOP * 5, "{rush:?} {most_ahead:?}");
    }
}

/// Each service's callers come and time out together, and it has tickets for only its share.
#[test]
fn a_burst_beyond_its_tickets_is_passed_by_one_round_at_most() {
    let (_, most_ahead) = USUAL.run();
    assert!(most_ahead < USUAL.body + HOP * 5, "{most_ahead:?}");
}

#[test]
fn a_quiet_service_has_the_chance_of_a_busy_one() {
    let rush =
        Rush { permits: 100, timeout: SECOND, stagger: HOP * 12, quiet: (100, HOP * 77), ..USUAL };
    let [busy, quiet] = rush.run().0.map(|it| it.grants as f64 / (it.grants + it.refusals) as f64);
    assert!((0.7..1.4).contains(&(quiet / busy)), "{quiet} against {busy}");
}
