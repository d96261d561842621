//! A process for tests to race, kill and freeze. It uses the lock `T:a`.

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use lock_runtime::{LockError, LockService, business_lock};
use lock_tests::{NOW, key, ms};

#[derive(Parser)]
struct Arguments {
    url: String,
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// When told to on stdin, adds one to the number in a file, many times.
    Count {
        file: PathBuf,
        times: u32,
        #[arg(long)]
        unlocked: bool,
    },
    /// Waits for the lock, says "held", and says "lost" if that happens.
    Hold {
        #[arg(long, default_value_t = 30_000)]
        ttl: u64,
        #[arg(long, default_value_t = 0)]
        min_hold: u64,
        #[arg(long)]
        shared: bool,
        #[arg(long)]
        permits: Option<usize>,
    },
    /// When told to, ends the process by a panic under the lock.
    Panic,
    /// When told to, ends the process by returning, with a guard that was only dropped.
    Return,
}

/// Goes on at the next line of stdin, or at its end.
fn say_and_wait(line: &str) {
    println!("{line}");
    std::io::stdin().lines().next();
}

async fn add_one(file: &Path) {
    let number: u32 = std::fs::read_to_string(file).unwrap().parse().unwrap_or(0);
    tokio::time::sleep(ms(1)).await;
    std::fs::write(file, (number + 1).to_string()).unwrap();
}

#[business_lock(type = "T", key = "a", timeout = 60)]
async fn add_one_locked(file: &Path) -> Result<(), LockError> {
    add_one(file).await;
    Ok(())
}

#[business_lock(type = "T", key = "a")]
async fn panic_locked() -> Result<(), LockError> {
    say_and_wait("held");
    std::panic::resume_unwind(Box::new("on purpose"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    let Arguments { url, job } = Arguments::parse();
    let locks = LockService::connect(url).await?;
    locks.install()?;
    match job {
        Job::Count { file, times, unlocked } => {
            say_and_wait("ready");
            for _ in 0..times {
                if unlocked { add_one(&file).await } else { add_one_locked(&file).await? }
            }
        }
        Job::Hold { ttl, min_hold, shared, permits } => {
            let mutex = key("a").ttl(ms(ttl)).min_hold(ms(min_hold));
            let mutex = match permits {
                Some(permits) => mutex.permits(permits),
                None if shared => mutex.shared(),
                None => mutex,
            };
            let guard = locks.lock(&mutex, lock_harness::PATIENCE).await?;
            println!("held");
            guard.lost().await;
            if guard.unlock().await.is_err() {
                println!("lost");
            }
        }
        Job::Panic => panic_locked().await?,
        Job::Return => {
            let _guard = locks.lock(&key("a"), NOW).await?;
            say_and_wait("held");
        }
    }
    Ok(())
}
