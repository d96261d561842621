//! One service with more calls than there is room for.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_harness::{Flow, Proxy, Server};
use lock_runtime::LockService;

use super::bystander::{Leases, beside, beside_leases};
use super::figure::Figure;
use super::stage::{
    MEGABYTE, RUNTIME, SECOND, meanwhile, memory_growth, ms, peak_memory, service, wait_up_to,
};
use super::tally::{Answer, STEP, Tally};
use crate::meter::cpu_of;

const LEASES: usize = 100;

fn answers(tally: &Tally) -> [Figure; 6] {
    [
        Figure::new("granted", tally.total(Answer::Granted)),
        Figure::new("`Unavailable`", tally.total(Answer::Unavailable)),
        Figure::new("mean time to `Unavailable`, ms", tally.mean_refusal_millis()),
        Figure::new("`Busy`, or any other error", tally.total(Answer::Other)).at_most(0.0),
        Figure::new("still unanswered at the end", tally.live()).at_most(0.0),
        Figure::new("longest call, ms", tally.longest_millis()),
    ]
}

fn grants_in_the_worst_second(tally: &Tally, seconds: u32) -> Figure {
    let grants = |second| tally.per_second(Answer::Granted, SECOND * second..SECOND * (second + 1));
    let least = (0..seconds).map(grants).fold(f64::MAX, f64::min);
    Figure::new("grants in the worst second", least).at_least(1.0)
}

/// Has calls arrive for `length`. Returns the rate that was reached, and what memory did.
fn arrivals(tally: &'static Tally, per_second: f64, length: Duration) -> (f64, [Figure; 2]) {
    /// Halfway between memory that stays level, and memory that grows with time.
    const MOST_GROWTH: f64 = 1.5;

    let mut rate = 0.0;
    let mut half = || peak_memory(|| rate += tally.arrive_at(per_second, length / 2) / 2.0);
    let (first, second) = (half(), half());
    let figures = [
        Figure::new("peak memory, MB", first.max(second) / MEGABYTE),
        Figure::new("that of the second half, over the first's", second / first)
            .at_most(MOST_GROWTH),
    ];
    (rate, figures)
}

pub fn burst() -> Vec<Figure> {
    let server = Server::start();
    let locks = service(&server.url());
    let (leases, tally) = (Leases::hold(&locks, LEASES), Tally::start(&locks));
    (0..500_000).for_each(|_| tally.arrive(true));
    wait_up_to(20 * SECOND, || tally.live() == 0.0);
    sleep(SECOND);
    let degraded = Figure::new("degraded", tally.total(Answer::Degraded)).at_most(0.0);
    [degraded, leases.lost()].into_iter().chain(answers(tally)).collect()
}

pub fn flood() -> Vec<Figure> {
    let server = Server::start();
    let locks = service(&server.url());
    beside_leases(&locks, || flood_and_ebb(Tally::start(&locks)))
}

fn flood_and_ebb(tally: &'static Tally) -> Vec<Figure> {
    const FLOOD: Duration = ms(6000);
    const EBB: Duration = ms(4000);
    let (flood_rate, ebb_rate) = (200_000.0, 20_000.0);

    let (rate, memory) = arrivals(tally, flood_rate, FLOOD);
    tally.arrive_at(ebb_rate, EBB);
    wait_up_to(5 * SECOND, || tally.live() == 0.0);

    // Normal is when grants keep up with the arrivals, and hardly any call is refused.
    let is_normal = |&since: &Duration| {
        let per_second = |answer| tally.per_second(answer, FLOOD + since..FLOOD + since + STEP);
        per_second(Answer::Granted) > 0.8 * ebb_rate
            && per_second(Answer::Unavailable) < 0.01 * ebb_rate
    };
    let steps = (0..EBB.div_duration_f64(STEP) as u32).map(|index| STEP * index);
    let normal_from = steps.rev().take_while(is_normal).last();
    let recovery = normal_from.map_or(f64::NAN, |since| since.as_secs_f64());
    let figures = [
        Figure::new("arrivals a second in the flood", rate),
        grants_in_the_worst_second(tally, (FLOOD + EBB).as_secs() as u32),
        Figure::new("back to normal after, s", recovery),
        Figure::new("most callers at once", tally.most_live()),
    ];
    figures.into_iter().chain(memory).chain(answers(tally)).collect()
}

/// Grants a second with `callers` that each wait for their answer.
fn capacity(locks: &LockService, callers: usize) -> f64 {
    let (tally, end) = (Tally::start(locks), Instant::now() + ms(2000));
    let caller = || async move {
        while Instant::now() < end {
            tally.call(SECOND, false).await;
        }
    };
    let tasks: Vec<_> = (0..callers).map(|_| RUNTIME.spawn(caller())).collect();
    tasks.into_iter().for_each(|task| RUNTIME.block_on(task).unwrap());
    sleep(ms(500));
    tally.per_second(Answer::Granted, ms(500)..ms(2000))
}

pub fn slowed() -> Vec<Figure> {
    const LENGTH: Duration = ms(5000);

    let server = Server::start();
    let (url, server) = (server.url(), std::sync::Mutex::new(server));
    // Redis runs for a twentieth of the time, so that the callers have the CPU to swamp it.
    let throttle = || {
        let process = &mut server.lock().unwrap().process;
        let (began, used_before) = (Instant::now(), cpu_of(process.id()));
        process.thaw();
        sleep(ms(1));
        process.freeze();
        // The sleep overruns, by more or less. A turn that Redis spends idle is lost to it.
        let used = (cpu_of(process.id()) - used_before).max(ms(1));
        sleep((20 * used).saturating_sub(began.elapsed()));
    };
    meanwhile(1, throttle, || {
        // On a shared core, a flood's callers would take a part of that. Later threads inherit this.
        rustix::process::nice(19).unwrap();
        let (locks, outsider) = (service(&url), service(&url));
        // The leases and the unrelated lock take their part of Redis in both measurements.
        let leases = Leases::hold(&locks, LEASES);
        let best = || capacity(&locks, 500).max(capacity(&locks, 2000));
        let (tally, began, mut rate) = (Tally::start(&locks), Instant::now(), 0.0);
        let (mut capacity, mut shares) = (0.0, [0.0; 3]);
        // The machine's speed drifts, so each flood is set against the turns before and after it.
        let ((), unrelated) = beside(&outsider, || {
            capacity = best();
            for share in &mut shares {
                let (start, before) = (began.elapsed(), capacity);
                rate = tally.arrive_at(3.0 * capacity, LENGTH);
                wait_up_to(5 * SECOND, || tally.live() == 0.0);
                let served = tally.per_second(Answer::Granted, start + SECOND..start + LENGTH);
                capacity = best();
                *share = served / f64::midpoint(before, capacity) * 100.0;
            }
        });
        shares.sort_by(f64::total_cmp);
        let figures = [
            Figure::new("what Redis can serve, a second", capacity),
            Figure::new("arrivals a second", rate),
            Figure::new("grants, % of what it can serve", shares[1]),
            leases.lost(),
        ];
        figures.into_iter().chain(answers(tally)).chain(unrelated).collect()
    })
}

pub fn cancels() -> Vec<Figure> {
    const SECONDS: u32 = 6;
    const SPINNERS_PER_CORE: usize = 4;

    let server = Server::start();
    let tally = Tally::start(&service(&server.url()));
    let keys = || server.call::<f64>(&["DBSIZE"]);
    let end = Instant::now() + SECONDS * SECOND;
    for _ in 0..5000 {
        RUNTIME.spawn(async move {
            while Instant::now() < end {
                let _ = tokio::time::timeout(ms(50), tally.call(10 * SECOND, false)).await;
            }
        });
    }
    let spinners = SPINNERS_PER_CORE * std::thread::available_parallelism().unwrap().get();
    let (growth, most_keys) = meanwhile(spinners, std::hint::spin_loop, || {
        sleep(2 * SECOND);
        let mut most_keys = 0.0_f64;
        let growth = memory_growth(|| {
            while Instant::now() < end {
                most_keys = most_keys.max(keys());
                sleep(STEP);
            }
        });
        (growth, most_keys)
    });
    sleep(SECOND);
    vec![
        Figure::new("calls", tally.calls()),
        Figure::new("granted", tally.total(Answer::Granted)),
        grants_in_the_worst_second(tally, SECONDS),
        Figure::new("memory grew after the first 2 s by, MB", growth / MEGABYTE).at_most(10.0),
        Figure::new("most keys in Redis", most_keys),
        Figure::new("keys held 1 s after the end", server.lock_keys().len() as f64).at_most(0.0),
    ]
}

/// No overload at all, although some replies are slow.
fn unsteady(flow: Flow, neighbour: impl Fn(&Server) + Sync) -> Vec<Figure> {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    proxy.set(flow);
    let locks = service(&proxy.url());
    beside_leases(&locks, || {
        let tally = Tally::start(&locks);
        let (_, memory) =
            meanwhile(1, || neighbour(&server), || arrivals(tally, 2000.0, 8 * SECOND));
        wait_up_to(5 * SECOND, || tally.live() == 0.0);
        let figures = [
            Figure::new("granted", tally.total(Answer::Granted)),
            Figure::new("not granted", tally.calls() - tally.total(Answer::Granted)).at_most(0.0),
            Figure::new("longest call, ms", tally.longest_millis()),
        ];
        figures.into_iter().chain(memory).collect()
    })
}

pub fn jitter() -> Vec<Figure> {
    unsteady(Flow::Varying(20, 200), |_| sleep(STEP))
}

pub fn neighbour() -> Vec<Figure> {
    const BUSY_FOR_100_MS: &str = "local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end \
        local ends = now() + 1e5 while now() < ends do end";
    unsteady(Flow::Varying(30, 80), |server| {
        server.run(&["EVAL", BUSY_FOR_100_MS, "0"]);
        sleep(STEP);
    })
}
