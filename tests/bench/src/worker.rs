//! One contending process.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::contender::{Client, Contender, Patience};
use crate::meter::{clock, own_cpu};
use crate::workload::Pattern;

pub const HOT_KEY: &str = "BENCH:hot";

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub contender: Contender,
    pub url: String,
    pub pattern: Pattern,
    pub tasks: usize,
    pub length: Duration,
    pub samples: PathBuf,
}

/// One call, in nanoseconds on the clock that all processes share. A refusal enters and leaves
/// at the same moment.
#[derive(Clone, Copy)]
pub struct Sample {
    pub called: u64,
    pub entered: u64,
    pub left: u64,
}

pub fn read_samples(path: &Path) -> Vec<Sample> {
    let bytes = std::fs::read(path).unwrap();
    let numbers: Vec<_> =
        bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
    numbers
        .as_chunks()
        .0
        .iter()
        .map(|&[called, entered, left]| Sample { called, entered, left })
        .collect()
}

/// Says "ready", reads when to start, writes its samples, and prints the CPU seconds that it used.
#[tokio::main]
pub async fn work(Orders { contender, url, pattern, tasks, length, samples }: Orders) {
    let patience = if pattern == Pattern::Refusals { Patience::TryOnce } else { Patience::Wait };
    let mut client = Client::connect(contender, &url, patience).await;
    for round in 0..20 {
        client
            .with_lock(&format!("BENCH:warm-up-{}-{round}", std::process::id()), patience, || ())
            .await;
    }
    println!("ready");
    let start: u64 = std::io::stdin().lines().next().unwrap().unwrap().parse().unwrap();
    std::thread::sleep(Duration::from_nanos(start.saturating_sub(clock())));

    let (end, cpu_before) = (start + length.as_nanos() as u64, own_cpu());
    let spawn = |task| {
        let key =
            if pattern == Pattern::KeyEach { format!("BENCH:{task}") } else { HOT_KEY.to_owned() };
        tokio::spawn(repeat(client.clone(), key, pattern, patience, end))
    };
    let mut results = Vec::new();
    for task in (0..tasks).map(spawn).collect::<Vec<_>>() {
        results.push(task.await.unwrap());
    }
    let cpu = own_cpu() - cpu_before;
    client.finish().await;
    let mut file = BufWriter::new(std::fs::File::create(samples).unwrap());
    for Sample { called, entered, left } in results.into_iter().flatten() {
        file.write_all([called, entered, left].map(u64::to_le_bytes).as_flattened()).unwrap();
    }
    file.flush().unwrap();
    println!("{cpu}");
}

async fn repeat(
    mut client: Client,
    key: String,
    pattern: Pattern,
    patience: Patience,
    end: u64,
) -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut called = clock();
    while called < end {
        let mut inside = None;
        let body = || {
            let entered = clock();
            if let Pattern::OneKey(body) = pattern {
                std::thread::sleep(body);
            }
            inside = Some((entered, clock()));
        };
        let granted = client.with_lock(&key, patience, body).await;
        assert_eq!(granted, patience == Patience::Wait);
        let returned = clock();
        let (entered, left) = inside.unwrap_or((returned, returned));
        samples.push(Sample { called, entered, left });
        called = returned;
    }
    samples
}
