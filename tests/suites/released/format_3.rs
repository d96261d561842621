//! Fingerprints and reservations of several keys, made by one version and used by the other.

use lock_harness::{Server, eventually};

use crate::Version;
use crate::values_and_reservations::Peer;

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn both_versions_agree_on_a_fingerprint_and_on_several_seats() {
    for versions in Version::BOTH_WAYS {
        let server = Server::start();
        let [mut maker, mut user] = versions.map(|version| Peer::start(version, &server.url()));
        maker.expect("once-for 1", "1");
        user.expect("once-for 1", "1");
        let other = user.ask("once-for 2");
        assert!(other.contains("a different request"), "{other}");

        eventually("the key is free", || maker.ask("try") == "ok");
        let seats = maker.ask("reserve-two");
        user.expect("try", "busy");
        user.expect(&format!("resume {seats}"), "ok");
        maker.expect(&format!("release {seats}"), "busy");
        user.expect("unlock", "ok");
        maker.expect(&format!("resume {seats}"), "lost");
    }
}
