//! One contending process.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::arrivals::{self, Arrival};
use crate::contender::{Client, Contender, Patience};
use crate::meter::{clock, own_cpu};
use crate::workload::Pattern;

const HOT_KEY: &str = "BENCH:hot";

/// By how much tokio's sleep overruns, on average, since it counts in whole milliseconds.
const OVERSLEEP: Duration = Duration::from_millis(1);

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub contender: Contender,
    pub url: String,
    pub pattern: Pattern,
    pub processes: usize,
    pub tasks: usize,
    /// The same for every contender, so that each gets the same arrivals.
    pub seed: u64,
    pub length: Duration,
    pub samples: PathBuf,
}

/// One call, in nanoseconds on the clock that all processes share.
#[derive(Clone, Copy)]
pub struct Sample {
    pub key: u64,
    pub called: u64,
    /// When its body began and ended, unless it was refused.
    pub body: Option<(u64, u64)>,
    pub returned: u64,
}

impl Sample {
    /// Until its body began, or it was refused.
    pub fn wait(&self) -> u64 {
        self.body.map_or(self.returned, |(entered, _)| entered) - self.called
    }

    pub fn in_body(&self) -> u64 {
        self.body.map_or(0, |(entered, left)| left - entered)
    }

    /// What the call took beyond its body.
    pub fn added(&self) -> u64 {
        self.returned - self.called - self.in_body()
    }
}

fn write_samples(path: &Path, samples: impl Iterator<Item = Sample>) {
    let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
    for Sample { key, called, body, returned } in samples {
        let (entered, left) = body.unwrap_or_default();
        let numbers = [key, called, entered, left, returned];
        file.write_all(numbers.map(u64::to_le_bytes).as_flattened()).unwrap();
    }
    file.flush().unwrap();
}

pub fn read_samples(path: &Path) -> Vec<Sample> {
    let bytes = std::fs::read(path).unwrap();
    let numbers: Vec<_> =
        bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
    let sample = |&[key, called, entered, left, returned]: &[u64; 5]| Sample {
        key,
        called,
        body: (entered != 0).then_some((entered, left)),
        returned,
    };
    numbers.as_chunks().0.iter().map(sample).collect()
}

/// Says "ready", reads when to start, writes its samples, and prints the CPU seconds that it used.
#[tokio::main]
pub async fn work(orders: Orders) {
    let Orders { contender, url, pattern, processes, tasks, seed, length, samples } = orders;
    let (patience, arrivals) = match pattern {
        Pattern::Arrivals { zipf_exponent } => {
            (Patience::Limited, arrivals::draw(seed, zipf_exponent, processes, length))
        }
        Pattern::Refusals => (Patience::TryOnce, Vec::new()),
        Pattern::OneKey(_) | Pattern::KeyEach => (Patience::Wait, Vec::new()),
    };
    let mut client = Client::connect(contender, &url, patience).await;
    for round in 0..20 {
        let key = format!("BENCH:warm-up-{}-{round}", std::process::id());
        client.with_lock(&key, patience, async {}).await;
    }
    println!("ready");
    let start: u64 = std::io::stdin().lines().next().unwrap().unwrap().parse().unwrap();
    sleep_until(start);

    let (end, cpu_before) = (start + length.as_nanos() as u64, own_cpu());
    let mut callers = Vec::new();
    for task in 0..tasks as u64 {
        callers.push(tokio::spawn(repeat(client.clone(), task, pattern, patience, end)));
    }
    for arrival in arrivals {
        sleep_until(start + arrival.at.as_nanos() as u64);
        callers.push(tokio::spawn(arrive(client.clone(), arrival, patience)));
    }
    let mut results = Vec::new();
    for caller in callers {
        results.push(caller.await.unwrap());
    }
    let cpu = own_cpu() - cpu_before;
    client.finish().await;
    write_samples(&samples, results.into_iter().flatten());
    println!("{cpu}");
}

/// On the main thread, which runs no caller. Tokio's timer would bunch the arrivals.
fn sleep_until(moment: u64) {
    std::thread::sleep(Duration::from_nanos(moment.saturating_sub(clock())));
}

async fn arrive(mut client: Client, arrival: Arrival, patience: Patience) -> Vec<Sample> {
    let (key, name) = (arrival.key, format!("BENCH:{}", arrival.key));
    let (called, mut body) = (clock(), None);
    let work = async {
        let entered = clock();
        tokio::time::sleep(arrival.body - OVERSLEEP).await;
        body = Some((entered, clock()));
    };
    let granted = client.with_lock(&name, patience, work).await;
    vec![Sample { key, called, body: body.filter(|_| granted), returned: clock() }]
}

async fn repeat(
    mut client: Client,
    task: u64,
    pattern: Pattern,
    patience: Patience,
    end: u64,
) -> Vec<Sample> {
    let (key, name) = match pattern {
        Pattern::KeyEach => (task, format!("BENCH:{task}")),
        _ => (0, HOT_KEY.to_owned()),
    };
    let mut samples = Vec::new();
    let mut called = clock();
    while called < end {
        let mut body = None;
        let work = async {
            let entered = clock();
            if let Pattern::OneKey(length) = pattern {
                std::thread::sleep(length);
            }
            body = Some((entered, clock()));
        };
        let granted = client.with_lock(&name, patience, work).await;
        assert_eq!(granted, patience == Patience::Wait);
        let returned = clock();
        samples.push(Sample { key, called, body, returned });
        called = returned;
    }
    samples
}
