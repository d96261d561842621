//! What format 2's release does with the things that came after it.

use lock_harness::Server;

use crate::Version;
use crate::values_and_reservations::Peer;

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn it_replays_a_value_with_a_fingerprint_and_leaves_several_seats_alone() {
    let server = Server::start();
    let [mut old, mut new] = Version::BOTH_WAYS[0].map(|it| Peer::start(it, &server.url()));
    new.expect("once-for new", "new");
    old.expect("once old", "new");

    let seats = new.ask("reserve-two");
    for verb in ["resume", "release"] {
        assert!(old.ask(&format!("{verb} {seats}")).contains("not a reservation"));
    }
    old.expect("try", "busy");
    new.expect(&format!("release {seats}"), "ok");
}
