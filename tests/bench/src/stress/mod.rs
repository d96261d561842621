//! A fleet on a hot key, and more work than there is room for: what must hold, and how fast it is.
//!
//! A stress runs in a process of its own, in which a service stands for a process of the fleet.

mod bystander;
mod figure;
mod fleet;
mod holding;
mod idle;
mod overload;
mod rush;
mod stage;
mod tally;
mod value_floods;
mod waiting;

use std::process::Stdio;

use figure::Figure;

use crate::contender::Contender;
use crate::program;

#[derive(Clone, Copy)]
pub struct Stress {
    pub name: &'static str,
    title: &'static str,
    measure: fn() -> Vec<Figure>,
}

pub const STRESSES: [Stress; 23] = [
    Stress {
        name: "queue",
        title: "100 services wait on one key, then each is served",
        measure: fleet::queue,
    },
    Stress {
        name: "pairs",
        title: "50 services each wait on 200 keys, which are then all released",
        measure: waiting::pairs,
    },
    Stress {
        name: "standbys",
        title: "20 services stand by to lead 1,000 keys",
        measure: waiting::standbys,
    },
    Stress {
        name: "swamped",
        title: "50 services share 10 busy keys, and wait on more than Redis can carry",
        measure: waiting::swamped,
    },
    Stress {
        name: "rush-3",
        title: "3 services x 100 callers, 20 permits, 100 ms body, 2 s timeout",
        measure: rush::permits::<3, 100, 20>,
    },
    Stress {
        name: "rush-40",
        title: "40 services x 80 callers, 40 permits, 100 ms body, 2 s timeout",
        measure: rush::permits::<40, 80, 40>,
    },
    Stress {
        name: "rush-100",
        title: "100 services x 80 callers, 100 permits, 100 ms body, 2 s timeout",
        measure: rush::permits::<100, 80, 100>,
    },
    Stress {
        name: "quiet",
        title: "40 services x 80 callers beside 60 that call every 2 s, 100 permits, 100 ms body, 1 s timeout",
        measure: rush::quiet,
    },
    Stress {
        name: "ten-keys",
        title: "100 services x 10 callers over 10 keys, 100 ms body",
        measure: rush::ten_keys,
    },
    Stress {
        name: "group",
        title: "One more reader or permit beside 10,000",
        measure: holding::group,
    },
    Stress {
        name: "held",
        title: "100,000 shared locks held on distinct keys, beside 1,000 calls a second on free keys",
        measure: holding::distinct_keys,
    },
    Stress {
        name: "burst",
        title: "A burst of 500,000 fail_open calls on distinct keys, 100 ms timeout",
        measure: overload::burst,
    },
    Stress {
        name: "flood",
        title: "200,000 arrivals a second for 6 s, then a tenth of that, 100 ms timeout",
        measure: overload::flood,
    },
    Stress {
        name: "slowed",
        title: "Arrivals at 3x what a slowed Redis can serve, 100 ms timeout",
        measure: overload::slowed,
    },
    Stress {
        name: "jitter",
        title: "2,000 calls a second, with a round trip of 20 to 200 ms",
        measure: overload::jitter,
    },
    Stress {
        name: "neighbour",
        title: "2,000 calls a second, with a round trip of 30 to 80 ms and a noisy neighbour",
        measure: overload::neighbour,
    },
    Stress {
        name: "cancels",
        title: "5,000 callers that each cancel after 50 ms, in a loop, on a starved machine",
        measure: overload::cancels,
    },
    Stress {
        name: "replays",
        title: "1,000 fail_open callers at once replay one value of 250 KB",
        measure: value_floods::replays,
    },
    Stress {
        name: "many-replays",
        title: "400 callers at once replay a value of 250 KB each, over 200 Mbit/s",
        measure: value_floods::many_replays,
    },
    Stress {
        name: "fills",
        title: "400 bodies end together with 250 KB each, over 200 Mbit/s",
        measure: value_floods::fills,
    },
    Stress {
        name: "extends",
        title: "50,000 callers each extend a reservation twice a second",
        measure: value_floods::extends,
    },
    Stress {
        name: "steady",
        title: "A steady 3,000 locks a second from one caller",
        measure: idle::steady,
    },
    Stress {
        name: "dead-primary",
        title: "A dead Cluster primary, 50 services",
        measure: idle::dead_primary,
    },
];

impl Stress {
    /// Runs once for each version of this lock among `contenders`, and prints a table.
    pub fn report(&self, contenders: &[Contender]) {
        let measure = |&contender: &Contender| {
            let mut command = program::command(contender, "--stress-worker", &self.name);
            let output = command.stderr(Stdio::inherit()).output().unwrap();
            assert!(output.status.success(), "{} broke off for {}", self.name, contender.name());
            (contender, serde_json::from_slice(&output.stdout).unwrap())
        };
        let versions = contenders.iter().filter(|contender| contender.is_business_lock());
        figure::print(self.title, &versions.map(measure).collect::<Vec<_>>());
    }
}

/// Prints the figures, and ends the process with whatever calls are still under way.
pub fn work(name: String) -> ! {
    let stress = STRESSES.iter().find(|stress| stress.name == name).unwrap();
    println!("{}", serde_json::to_string(&(stress.measure)()).unwrap());
    std::process::exit(0)
}
