//! Readings of time, CPU and memory.

use std::time::Duration;

use lock_harness::Server;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).unwrap().into()
}

/// Nanoseconds on a clock that all processes share.
pub fn clock() -> u64 {
    read(ClockId::CLOCK_MONOTONIC).as_nanos() as u64
}

/// Seconds so far, of all this process's threads.
pub fn own_cpu() -> f64 {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64()
}

/// So far, of a process that need not be able to answer.
pub fn cpu_of(pid: u32) -> Duration {
    read(ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed())).unwrap())
}

/// Seconds so far.
pub fn redis_cpu(servers: &[Server]) -> f64 {
    let of = |server: &Server| {
        // With no timeout, since a server that is swamped answers late.
        let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
        let info: redis::InfoDict = redis::cmd("INFO").arg("cpu").query(&mut connection).unwrap();
        info.get::<f64>("used_cpu_sys").unwrap() + info.get::<f64>("used_cpu_user").unwrap()
    };
    servers.iter().map(of).sum()
}

pub fn resident_bytes() -> f64 {
    memory_stats::memory_stats().unwrap().physical_mem as f64
}
