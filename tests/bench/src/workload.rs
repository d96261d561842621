use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pattern {
    /// Calls arrive whether or not earlier ones have ended. At an exponent of 0 no key is popular.
    Arrivals {
        zipf_exponent: f64,
    },
    /// Every task waits for the same key, and holds it for this long.
    OneKey(Duration),
    /// Every task tries once, again and again, for a key that another process holds.
    Refusals,
    KeyEach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Loopback,
    /// Through a proxy, as far away as another zone of one region.
    Distant,
    Cluster,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub pattern: Pattern,
    pub network: Network,
    pub processes: usize,
    /// In each process. Arrivals bring their own.
    pub tasks: usize,
}

const ZIPF: Workload = Workload {
    name: "zipf",
    title: "8 processes, 1,100 arrivals a second, bodies of 2 to 10 ms, 10,000 Zipf keys",
    pattern: Pattern::Arrivals { zipf_exponent: 1.0 },
    network: Network::Distant,
    processes: 8,
    tasks: 0,
};

const CONTENDED: Workload = Workload {
    name: "contended",
    title: "one key, 4 processes x 16 tasks, empty body",
    pattern: Pattern::OneKey(Duration::ZERO),
    network: Network::Loopback,
    processes: 4,
    tasks: 16,
};

const KEYS: Workload = Workload {
    name: "keys",
    title: "512 tasks, a key each",
    pattern: Pattern::KeyEach,
    processes: 1,
    tasks: 512,
    ..CONTENDED
};

pub const WORKLOADS: [Workload; 11] = [
    ZIPF,
    Workload {
        name: "uniform",
        title: "8 processes, 1,100 arrivals a second, bodies of 2 to 10 ms, 10,000 uniform keys",
        pattern: Pattern::Arrivals { zipf_exponent: 0.0 },
        ..ZIPF
    },
    Workload {
        name: "refusal",
        title: "one key held, one caller with timeout = 0, a distant Redis",
        pattern: Pattern::Refusals,
        network: Network::Distant,
        processes: 1,
        tasks: 1,
    },
    CONTENDED,
    Workload {
        name: "local",
        title: "one key, 1 process x 64 tasks",
        processes: 1,
        tasks: 64,
        ..CONTENDED
    },
    Workload {
        name: "body",
        title: "one key, 4 x 16, 1 ms body",
        pattern: Pattern::OneKey(Duration::from_millis(1)),
        ..CONTENDED
    },
    Workload {
        name: "refusals",
        title: "one key held, 1,000 callers with timeout = 0 over 4 processes",
        pattern: Pattern::Refusals,
        tasks: 250,
        ..CONTENDED
    },
    KEYS,
    Workload { name: "lone", title: "one caller", tasks: 1, ..KEYS },
    Workload {
        name: "distant",
        title: "one caller, a distant Redis",
        network: Network::Distant,
        tasks: 1,
        ..KEYS
    },
    Workload {
        name: "cluster",
        title: "512 tasks, a key each, three-primary Cluster",
        network: Network::Cluster,
        ..KEYS
    },
];
