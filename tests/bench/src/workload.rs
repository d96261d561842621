use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pattern {
    /// Every task waits for the same key, and holds it for this long.
    OneKey(Duration),
    /// Every task tries once, again and again, for a key that another process holds.
    Refusals,
    KeyEach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Loopback,
    /// Through a proxy that adds this to each round trip.
    Delayed(Duration),
    Cluster,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub pattern: Pattern,
    pub network: Network,
    pub processes: usize,
    pub tasks: usize,
}

const MILLISECOND: Duration = Duration::from_millis(1);

pub const CONTENDED: Workload = Workload {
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

pub const WORKLOADS: [Workload; 8] = [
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
        pattern: Pattern::OneKey(MILLISECOND),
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
        title: "one caller, 1 ms added to each round trip",
        network: Network::Delayed(MILLISECOND),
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
