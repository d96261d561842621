//! Gives the contenders their turns, and works out what each turn showed.

use std::time::{Duration, Instant};

use lock_harness::{Cluster, Flow, Process, Proxy, Server};
use lock_runtime::{LockService, LockType, MutexElement};

use crate::contender::Contender;
use crate::meter::{clock, redis_cpu};
use crate::program;
use crate::worker::{Orders, Sample, read_samples};
use crate::workload::{Network, Pattern, Workload};

/// With the proxy's own time, a round trip then takes about 0.9 ms.
const DISTANCE: Duration = Duration::from_micros(750);

pub struct Plan {
    pub contenders: Vec<Contender>,
    pub turns: u32,
    pub length: Duration,
}

/// The figures of one turn. Times are in milliseconds.
pub struct Turn {
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
    /// The share of the time in which a body ran.
    pub in_bodies: f64,
    pub redis_micros: f64,
    pub client_micros: f64,
    pub commands: f64,
    /// Kept only for arrivals, where one turn has too few for a p99.9.
    pub samples: Vec<Sample>,
}

pub struct Results {
    /// The median of a bare `PING`, to a distant Redis.
    pub round_trip: Option<Duration>,
    pub series: Vec<Series>,
}

pub struct Series {
    pub contender: Contender,
    pub turns: Vec<Turn>,
}

impl Series {
    /// The least, the median and the greatest.
    pub fn spread(&self, figure: impl Fn(&Turn) -> f64) -> [f64; 3] {
        spread(self.turns.iter().map(figure))
    }

    pub fn median(&self, figure: impl Fn(&Turn) -> f64) -> f64 {
        self.spread(figure)[1]
    }

    /// The median over neighbouring turns, since a machine's speed drifts during a run.
    pub fn ratio_to(&self, other: &Self, figure: impl Fn(&Turn) -> f64) -> f64 {
        let pairs = self.turns.iter().zip(&other.turns);
        spread(pairs.map(|(ours, theirs)| figure(ours) / figure(theirs)))[1]
    }
}

fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

/// In milliseconds, of nanoseconds. Each of `thousandths` names one, so 500 is the median.
pub fn quantiles<const N: usize>(
    times: impl Iterator<Item = u64>,
    thousandths: [usize; N],
) -> [f64; N] {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    thousandths.map(|rank| times[(times.len() - 1) * rank / 1000] as f64 / 1e6)
}

/// Holds the hot key from this process, for as long as the guard lives.
pub fn hold_hot_key(url: &str) -> lock_runtime::LockGuard {
    let hot = MutexElement::new(LockType::new("BENCH"), "hot");
    LockService::builder(url).build().unwrap().lock_blocking(&hot, Duration::MAX).unwrap()
}

impl Plan {
    pub fn measure(&self, workload: &Workload) -> Results {
        let (url, servers, _proxy) = deploy(workload.network);
        let _holder = (workload.pattern == Pattern::Refusals).then(|| hold_hot_key(&url));
        let able = self.contenders.iter().filter(|contender| contender.runs(workload));
        let mut results: Vec<_> =
            able.map(|&contender| Series { contender, turns: Vec::new() }).collect();
        eprint!("{} ", workload.title);
        for round in 0..self.turns {
            for Series { contender, turns } in &mut results {
                turns.push(self.turn(workload, *contender, round, &url, &servers));
                eprint!(".");
            }
        }
        eprintln!();
        let round_trip = (workload.network == Network::Distant).then(|| round_trip(&url));
        Results { round_trip, series: results }
    }

    fn turn(
        &self,
        workload: &Workload,
        contender: Contender,
        round: u32,
        url: &str,
        servers: &[Server],
    ) -> Turn {
        let Workload { pattern, processes, tasks, .. } = *workload;
        let files: Vec<_> =
            (0..processes).map(|index| servers[0].path(&format!("samples-{index}"))).collect();
        let orders =
            files.iter().zip(u64::from(round) * processes as u64..).map(|(file, seed)| Orders {
                contender,
                url: url.into(),
                pattern,
                processes,
                tasks,
                seed,
                length: self.length,
                samples: file.clone(),
            });
        let mut workers: Vec<_> = orders
            .map(|orders| Process::spawn(&mut program::command(contender, "--worker", &orders)))
            .collect();
        workers.iter().for_each(|worker| assert_eq!(worker.line(), "ready"));

        let redis_use = || (redis_cpu(servers), servers.iter().map(Server::commands).sum::<u64>());
        let (before, start) = (redis_use(), clock() + 10_000_000 + 200_000 * processes as u64);
        workers.iter_mut().for_each(|worker| worker.say(&start.to_string()));
        let client_cpu: f64 =
            workers.iter().map(|worker| worker.line().parse::<f64>().unwrap()).sum();
        let after = redis_use();

        let samples: Vec<_> = files.iter().flat_map(|file| read_samples(file)).collect();
        assert_eq!(overlaps(&samples), 0, "{} let two bodies overlap", contender.name());
        // Calls that were waiting at the end count towards the waits, but not the throughput.
        let length = self.length.as_nanos() as u64;
        let in_time = || samples.iter().filter(|sample| sample.returned <= start + length);
        let [p50, p99, max] = quantiles(samples.iter().map(Sample::wait), [500, 990, 1000]);
        Turn {
            per_second: in_time().count() as f64 / self.length.as_secs_f64(),
            p50,
            p99,
            max,
            in_bodies: in_time().map(Sample::in_body).sum::<u64>() as f64 / length as f64,
            redis_micros: (after.0 - before.0) * 1e6 / samples.len() as f64,
            client_micros: client_cpu * 1e6 / samples.len() as f64,
            commands: (after.1 - before.1) as f64 / samples.len() as f64,
            samples: if matches!(pattern, Pattern::Arrivals { .. }) { samples } else { Vec::new() },
        }
    }
}

fn overlaps(samples: &[Sample]) -> usize {
    let mut bodies = Vec::from_iter(samples.iter().filter_map(|it| Some((it.key, it.body?))));
    bodies.sort_unstable();
    let pairs = bodies.iter().zip(bodies.iter().skip(1));
    pairs.filter(|((key, (_, left)), (next, (entered, _)))| key == next && entered < left).count()
}

fn round_trip(url: &str) -> Duration {
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    let ping = |_| {
        let began = Instant::now();
        redis::cmd("PING").exec(&mut connection).unwrap();
        began.elapsed().as_secs_f64()
    };
    Duration::from_secs_f64(spread((0..101).map(ping))[1])
}

fn deploy(network: Network) -> (String, Vec<Server>, Option<Proxy>) {
    if network == Network::Cluster {
        let cluster = Cluster::start();
        return (cluster.url(), cluster.servers, None);
    }
    let server = Server::start();
    if network == Network::Loopback {
        return (server.url(), vec![server], None);
    }
    let proxy = Proxy::to(server.port());
    proxy.set(Flow::Delayed(DISTANCE));
    (proxy.url(), vec![server], Some(proxy))
}
