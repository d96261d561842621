//! Gives the contenders their turns, and works out what each turn showed.

use std::time::Duration;

use lock_harness::{Cluster, Flow, Process, Proxy, Server};
use lock_runtime::{LockService, LockType, MutexElement};

use crate::contender::Contender;
use crate::meter::{clock, redis_cpu};
use crate::program;
use crate::worker::{Orders, Sample, read_samples};
use crate::workload::{Network, Pattern, Workload};

#[derive(Clone)]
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

/// Holds the hot key from this process, for as long as the guard lives.
pub fn hold_hot_key(url: &str) -> lock_runtime::LockGuard {
    let hot = MutexElement::new(LockType::new("BENCH"), "hot");
    LockService::builder(url).build().unwrap().lock_blocking(&hot, Duration::MAX).unwrap()
}

impl Plan {
    pub fn measure(&self, workload: &Workload) -> Vec<Series> {
        let (url, servers, _proxy) = deploy(workload.network);
        let _holder = (workload.pattern == Pattern::Refusals).then(|| hold_hot_key(&url));
        let able = self.contenders.iter().filter(|contender| contender.runs(workload));
        let mut results: Vec<_> =
            able.map(|&contender| Series { contender, turns: Vec::new() }).collect();
        eprint!("{} ", workload.title);
        for _ in 0..self.turns {
            for Series { contender, turns } in &mut results {
                turns.push(self.turn(workload, *contender, &url, &servers));
                eprint!(".");
            }
        }
        eprintln!();
        results
    }

    fn turn(
        &self,
        workload: &Workload,
        contender: Contender,
        url: &str,
        servers: &[Server],
    ) -> Turn {
        let Workload { pattern, processes, tasks, .. } = *workload;
        let files: Vec<_> =
            (0..processes).map(|index| servers[0].path(&format!("samples-{index}"))).collect();
        let orders = files.iter().map(|file| Orders {
            contender,
            url: url.into(),
            pattern,
            tasks,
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

        let mut samples: Vec<_> = files.iter().flat_map(|file| read_samples(file)).collect();
        if let Pattern::OneKey(_) = pattern {
            samples.sort_unstable_by_key(|sample| sample.entered);
            let overlaps = samples.windows(2).filter(|pair| pair[1].entered < pair[0].left).count();
            assert_eq!(overlaps, 0, "{} let two bodies overlap", contender.name());
        }
        // Calls that were waiting at the end count towards the waits, but not the throughput.
        let length = self.length.as_nanos() as u64;
        let in_time = || samples.iter().filter(|sample| sample.left <= start + length);
        let mut waits: Vec<_> =
            samples.iter().map(|Sample { called, entered, .. }| entered - called).collect();
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() - 1) * percent / 100] as f64 / 1e6;
        Turn {
            per_second: in_time().count() as f64 / self.length.as_secs_f64(),
            p50: percentile(50),
            p99: percentile(99),
            max: percentile(100),
            in_bodies: in_time().map(|sample| sample.left - sample.entered).sum::<u64>() as f64
                / length as f64,
            redis_micros: (after.0 - before.0) * 1e6 / samples.len() as f64,
            client_micros: client_cpu * 1e6 / samples.len() as f64,
            commands: (after.1 - before.1) as f64 / samples.len() as f64,
        }
    }
}

fn deploy(network: Network) -> (String, Vec<Server>, Option<Proxy>) {
    if network == Network::Cluster {
        let cluster = Cluster::start();
        return (cluster.url(), cluster.servers, None);
    }
    let server = Server::start();
    let Network::Delayed(delay) = network else { return (server.url(), vec![server], None) };
    let proxy = Proxy::to(server.port());
    proxy.set(Flow::Delayed(delay));
    (proxy.url(), vec![server], Some(proxy))
}
