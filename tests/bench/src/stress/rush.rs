//! Far more callers than there are places: how full the places stay, and who gets them.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::Server;
use lock_runtime::{LockError, LockService, MutexElement};
use tokio::task::JoinHandle;

use super::bystander::{Leases, beside};
use super::figure::Figure;
use super::stage::{Cost, RUNTIME, SECOND, key, ms, service, services};

const BODY: Duration = ms(100);

/// Callers begin over the first half of it, so that their timeouts do not come in waves.
const WARM_UP: Duration = ms(4000);

/// Calls, or grants, that are closer than this are taken to be simultaneous: the order in which
/// threads get to see them says nothing about the lock.
const SIMULTANEOUS: Duration = ms(10);

#[derive(Clone, Copy)]
struct Call {
    called: Instant,
    /// Until its grant, its error or its timeout.
    waited_until: Instant,
    is_granted: bool,
    /// With any error but `Busy`.
    has_failed: bool,
}

type Callers = Vec<JoinHandle<Vec<Call>>>;

struct Rush {
    server: Server,
    timeout: Duration,
    measured: Range<Instant>,
}

impl Rush {
    fn begin(server: Server, timeout: Duration, length: Duration) -> Self {
        let start = Instant::now() + WARM_UP;
        Self { server, timeout, measured: start..start + length }
    }

    /// Each service gets `count` callers, which call at most once in `period`.
    fn callers(
        &self,
        fleet: &[LockService],
        count: usize,
        mutex: &MutexElement,
        period: Duration,
    ) -> Callers {
        let (timeout, end) = (self.timeout, self.measured.end);
        let caller = |locks: LockService, mutex: MutexElement| async move {
            tokio::time::sleep((WARM_UP / 2).mul_f64(fastrand::f64())).await;
            let mut calls = Vec::new();
            while Instant::now() < end {
                let (called, mut entered) = (Instant::now(), None);
                let body = |_| {
                    entered = Some(Instant::now());
                    tokio::time::sleep(BODY)
                };
                let result = locks.run(&mutex, timeout, body).await;
                calls.push(Call {
                    called,
                    waited_until: entered.unwrap_or(Instant::now().min(called + timeout)),
                    is_granted: entered.is_some(),
                    has_failed: !matches!(result, Ok(()) | Err(LockError::Busy { .. })),
                });
                tokio::time::sleep_until((called + period).into()).await;
            }
            calls
        };
        let each = fleet.iter().flat_map(|locks| std::iter::repeat_n(locks, count));
        each.map(|locks| RUNTIME.spawn(caller(locks.clone(), mutex.clone()))).collect()
    }

    /// Lets the measured time pass, and says what Redis and other locks felt of it.
    fn watch(&self) -> Vec<Figure> {
        let outsider = service(&self.server.url());
        let leases = Leases::hold(&outsider, 1);
        let sleep_until = |moment: Instant| sleep(moment.saturating_duration_since(Instant::now()));
        sleep_until(self.measured.start);
        let (cost, unrelated) =
            beside(&outsider, || Cost::of(&self.server, || sleep_until(self.measured.end)));
        let cpu = Figure::new("Redis's CPU, % of a core", cost.load() * 100.0);
        [cpu].into_iter().chain(unrelated).chain([leases.lost()]).collect()
    }

    fn is_measured_grant(&self, call: &Call) -> bool {
        call.is_granted && self.measured.contains(&call.waited_until)
    }

    /// For each grant of one key, how much earlier the first caller came who went on waiting.
    fn overtakings(&self, calls: &[Call]) -> Vec<Duration> {
        let mut calls = calls.to_vec();
        calls.sort_unstable_by_key(|call| call.called);
        let last_wait_so_far =
            Vec::from_iter(calls.iter().scan(self.measured.start, |last, call| {
                *last = call.waited_until.max(*last);
                Some(*last)
            }));
        let overtaking = |grant: &Call| {
            let after = grant.waited_until + SIMULTANEOUS;
            let passed = calls.get(last_wait_so_far.partition_point(|&until| until <= after));
            passed.map_or(Duration::ZERO, |it| grant.called.saturating_duration_since(it.called))
        };
        calls.iter().filter(|call| self.is_measured_grant(call)).map(overtaking).collect()
    }

    /// Of the calls for each key, on which `places` bodies in all can run at once.
    fn grants(&self, keys: &[Vec<Call>], places: usize) -> Vec<Figure> {
        let overtakings = Vec::from_iter(keys.iter().flat_map(|calls| self.overtakings(calls)));
        let grants = overtakings.len() as f64;
        let ideal =
            places as f64 * (self.measured.end - self.measured.start).div_duration_f64(BODY);
        let passed = overtakings.iter().filter(|&&by| by > SIMULTANEOUS).count() as f64;
        let worst = overtakings.iter().max().map_or(f64::NAN, Duration::as_secs_f64);
        let failed = keys.iter().flatten().filter(|call| call.has_failed).count();
        vec![
            Figure::new("grants, % of the ideal", grants / ideal * 100.0),
            Figure::new("grants that passed an earlier caller, %", passed / grants * 100.0),
            Figure::new("the worst overtaking, ms", worst * 1e3),
            Figure::new("errors other than `Busy`", failed as f64).at_most(0.0),
        ]
    }

    fn chance(&self, whose: &str, calls: &[Call]) -> Figure {
        // Later calls have fewer rivals, since nobody calls after the end.
        let counted = self.measured.start..self.measured.end - self.timeout;
        let calls = Vec::from_iter(calls.iter().filter(|call| counted.contains(&call.called)));
        let granted = calls.iter().filter(|call| call.is_granted).count();
        let what = format!("the {whose} services' calls that were granted, %");
        Figure::new(what, granted as f64 / calls.len() as f64 * 100.0)
    }
}

fn calls_of(callers: Callers) -> Vec<Call> {
    callers.into_iter().flat_map(|caller| RUNTIME.block_on(caller).unwrap()).collect()
}

/// Only so that a call which fails at once does not spin.
const BUSY: Duration = ms(1);

pub fn permits<const SERVICES: usize, const CALLERS: usize, const PERMITS: usize>() -> Vec<Figure> {
    let server = Server::start();
    let fleet = services(&server.url(), SERVICES);
    let rush = Rush::begin(server, 2 * SECOND, 6 * SECOND);
    let callers = rush.callers(&fleet, CALLERS, &key("hot").permits(PERMITS), BUSY);
    let felt = rush.watch();
    rush.grants(&[calls_of(callers)], PERMITS).into_iter().chain(felt).collect()
}

pub fn ten_keys() -> Vec<Figure> {
    const KEYS: usize = 10;

    let server = Server::start();
    let fleet = services(&server.url(), 100);
    let rush = Rush::begin(server, 60 * SECOND, 4 * SECOND);
    let callers = Vec::from_iter((0..KEYS).map(|name| rush.callers(&fleet, 1, &key(name), BUSY)));
    let felt = rush.watch();
    let calls = Vec::from_iter(callers.into_iter().map(calls_of));
    rush.grants(&calls, KEYS).into_iter().chain(felt).collect()
}

/// The quiet make about 450 calls, so their chance is known to within 4 points.
pub fn quiet() -> Vec<Figure> {
    const PERMITS: usize = 100;

    let server = Server::start();
    let [busy, quiet] = [40, 60].map(|count| services(&server.url(), count));
    let (rush, mutex) = (Rush::begin(server, SECOND, 16 * SECOND), key("hot").permits(PERMITS));
    let callers =
        [rush.callers(&busy, 80, &mutex, BUSY), rush.callers(&quiet, 1, &mutex, 2 * SECOND)];
    let felt = rush.watch();
    let [busy, quiet] = callers.map(calls_of);
    let chances = [rush.chance("busy", &busy), rush.chance("quiet", &quiet)];
    let grants = rush.grants(&[[busy, quiet].concat()], PERMITS);
    chances.into_iter().chain(grants).chain(felt).collect()
}
