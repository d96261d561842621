//! From what `show` prints to the request that holds the key.

use std::fs::{File, read_to_string};

use lock_harness::Server;
use lock_runtime::{LockType, MutexElement};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::support::{Exits, hold, job, lockctl, service};

#[test]
fn a_holders_id_and_key_lead_to_the_span_of_its_request() {
    let server = Server::start();
    let (locks, log) = (service(&server.url()), server.path("spans"));
    // With only a subscriber of this thread's, another test's thread could turn the spans off.
    let file = File::create(&log).unwrap();
    tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(file).init();

    // The readers of `b` have different tickets, and so have the keys of the last request.
    let several = MutexElement::many(LockType::new("JOB"), ["a", "b", "c"]);
    let requests = [job("b").shared(), job("d"), several.shared()];
    let guards = Vec::from_iter(requests.iter().enumerate().map(|(number, mutex)| {
        tracing::info_span!("request", number).in_scope(|| hold(&locks, mutex))
    }));
    let shown = [("a", 0, 2), ("b", 0, 0), ("b", 1, 2), ("c", 0, 2), ("d", 0, 1)].map(
        |(key, place, request)| {
            let lock = lockctl(&server.url(), &format!("show JOB {key} --json")).exits(0).json();
            (format!("JOB:{key}"), lock["holders"][place]["id"].clone(), request)
        },
    );
    drop(guards);

    let log = read_to_string(log).unwrap();
    for (key, id, request) in shown {
        let names_holder = |line: &&str| {
            let field = |name| line.split([' ', '}']).find_map(|word| word.strip_prefix(name));
            let keys = field("keys=").or(field("key=")).unwrap().split(',');
            keys.zip(field("id=").unwrap().split(',')).any(|pair| pair.0 == key && id == pair.1)
        };
        let holds = log.lines().filter(|line| line.contains("}:lock_hold{"));
        let found = Vec::from_iter(holds.filter(names_holder));
        let span = format!("request{{number={request}}}");
        assert!(matches!(found[..], [line] if line.contains(&span)), "{key} {id}\n{log}");
    }
}
