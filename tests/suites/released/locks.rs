//! Locks in every mode, through an upgrade and a roll back.

use lock_harness::{Cluster, Process, Server, eventually};

use crate::Version;

/// What the processes of both versions do. They all want one key.
#[derive(Clone, Copy)]
struct Scenario {
    name: &'static str,
    /// The modes of the version that runs first, and of the one that joins it.
    modes: [&'static str; 2],
    services: usize,
    callers: usize,
    permits: usize,
    stay_millis: u64,
    /// The first version's holders all stay until they are this many.
    group: usize,
}

const EVERY_MODE: &str = "exclusive,shared,permit,keys,min-hold";

const fn few(name: &'static str, first: &'static str, second: &'static str) -> Scenario {
    let modes = [first, second];
    Scenario { name, modes, services: 2, callers: 3, permits: 2, stay_millis: 20, group: 1 }
}

const fn queue(name: &'static str, first: &'static str, second: &'static str) -> Scenario {
    Scenario { services: 24, callers: 1, ..few(name, first, second) }
}

const fn group(name: &'static str, first: &'static str, second: &'static str) -> Scenario {
    Scenario { callers: 16, permits: 25, stay_millis: 200, group: 21, ..few(name, first, second) }
}

const FEW: [Scenario; 9] = [
    few("writers", "exclusive", "exclusive"),
    few("readers", "shared", "shared"),
    few("permits", "permit", "permit"),
    few("keys", "keys", "keys"),
    few("min_hold", "min-hold", "min-hold"),
    few("writers join readers", "shared", "exclusive"),
    few("readers join writers", "exclusive", "shared"),
    few("permits join readers", "shared", "permit"),
    few("every mode", EVERY_MODE, EVERY_MODE),
];

const MANY: [Scenario; 7] = [
    queue("a long queue", "exclusive", "exclusive"),
    queue("a long queue in every mode", EVERY_MODE, EVERY_MODE),
    group("many readers", "shared", "shared"),
    group("many permits", "permit", "permit"),
    group("permits join many readers", "shared", "permit"),
    group("readers join many permits", "permit", "shared"),
    Scenario {
        stay_millis: 100,
        ..group(
            "writers join many readers",
            "shared",
            "shared,shared,shared,shared,shared,shared,shared,keys",
        )
    },
];

#[derive(Debug)]
struct Hold {
    version: Version,
    key: String,
    mode: String,
    entered: i64,
    left: i64,
    fence: i64,
}

struct Peer {
    version: Version,
    process: Process,
}

impl Peer {
    fn start(version: Version, place: [&str; 2], scenario: Scenario, modes: &str) -> Self {
        let Scenario { services, callers, permits, stay_millis, group, .. } = scenario;
        let options = format!(
            "--modes {modes} --services {services} --callers {callers} --permits {permits} \
             --stay {stay_millis} --group {group}"
        );
        let process = Process::spawn(version.command("peer").args(place).args(options.split(' ')));
        Self { version, process }
    }

    fn holds(self) -> Vec<Hold> {
        let hold = |line: String| {
            let fields: Vec<_> = line.split(' ').collect();
            let [entered, left, fence] = [2, 3, 4].map(|index| fields[index].parse().unwrap());
            let (key, mode) = (fields[0].to_owned(), fields[1].to_owned());
            Hold { version: self.version, key, mode, entered, left, fence }
        };
        let lines = std::iter::repeat_with(|| self.process.line());
        lines.take_while(|line| line != "end").map(hold).collect()
    }
}

/// Each peer's callers all get another turn, while the callers of both keep coming.
fn assert_nobody_starves(peers: &mut [Peer]) {
    peers.iter_mut().for_each(|peer| peer.process.say(""));
    for Peer { version, process } in peers {
        eventually(&format!("every caller of the {version:?} version is served"), || {
            assert!(process.is_running());
            process.lines_so_far() == ["served"]
        });
    }
}

/// Returns the size of the largest group.
fn assert_exclusion_and_rising_tokens(mut holds: Vec<Hold>, permits: usize) -> usize {
    holds.sort_by_key(|hold| hold.entered);
    let mut largest = 0;
    for (index, new) in holds.iter().enumerate() {
        let mut inside = 1;
        for old in holds[..index].iter().filter(|old| old.key == new.key) {
            let conflict = old.mode != new.mode || new.mode == "exclusive";
            let versions = (old.version, new.version);
            assert!(!conflict || old.left <= new.entered, "{versions:?} overlap: {old:?} {new:?}");
            assert!(!conflict || old.fence < new.fence, "a token fell: {old:?} {new:?}");
            inside += usize::from(old.left > new.entered);
        }
        assert!(new.mode != "permit" || inside <= permits, "{inside} permits at {new:?}");
        largest = largest.max(inside);
    }
    largest
}

fn deploy(url: &str, namespace: &str, scenario: Scenario, versions: [Version; 2]) {
    let mut peers = Vec::new();
    for (version, modes) in versions.into_iter().zip(scenario.modes) {
        let group = if peers.is_empty() { scenario.group } else { 1 };
        peers.push(Peer::start(version, [url, namespace], Scenario { group, ..scenario }, modes));
        assert_nobody_starves(&mut peers);
    }
    peers.iter_mut().for_each(|peer| peer.process.say("stop"));
    let holds = peers.into_iter().flat_map(Peer::holds).collect();
    let largest = assert_exclusion_and_rising_tokens(holds, scenario.permits);
    assert!(largest >= scenario.group, "no group was larger than {largest}");
}

/// Upgrades and rolls back in each scenario, all at once and each in a namespace of its own.
fn deploy_all(url: &str, servers: &[Server], scenarios: &[Scenario]) {
    std::thread::scope(|scope| {
        for (index, &scenario) in scenarios.iter().enumerate() {
            for versions in Version::BOTH_WAYS {
                let name = format!("{}, {:?} first", scenario.name, versions[0]);
                let run =
                    move || deploy(url, &format!("{:?}{index}:", versions[0]), scenario, versions);
                std::thread::Builder::new().name(name).spawn_scoped(scope, run).unwrap();
            }
        }
    });
    eventually("no key is left", || servers.iter().all(|server| server.lock_keys().is_empty()));
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn on_one_server() {
    let servers = [Server::start()];
    for scenarios in [&FEW[..], &MANY] {
        deploy_all(&servers[0].url(), &servers, scenarios);
    }
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn on_a_cluster() {
    let cluster = Cluster::start();
    for scenarios in [&FEW[..], &MANY] {
        deploy_all(&cluster.url(), &cluster.servers, scenarios);
    }
}
