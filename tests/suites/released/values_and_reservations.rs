//! Remembered values and reservations, made by one version and used by the other, and a long wait.

use std::time::Duration;

use lock_harness::{Action, Cluster, Process, Relay, Server, eventually};

use crate::Version;

pub struct Peer(Process);

impl Peer {
    pub fn start(version: Version, url: &str) -> Self {
        Self(Process::spawn(version.command("value_peer").arg(url)))
    }

    pub fn ask(&mut self, order: &str) -> String {
        self.0.say(order);
        self.0.line()
    }

    #[track_caller]
    pub fn expect(&mut self, order: &str, answer: &str) {
        assert_eq!(self.ask(order), answer, "{order}");
    }
}

fn values(maker: &mut Peer, user: &mut Peer) {
    maker.expect("once 1", "1");
    user.expect("once 2", "1");
    user.expect("forget", "ok");

    // The user waits while the maker's body runs.
    maker.expect("slowly 3", "running");
    user.expect("once 4", "3");
    assert_eq!(maker.0.line(), "3");
    // The key was handed to the user, whose replay does not wait for its release.
    eventually("the user has let go", || maker.ask("try") == "ok");
    maker.expect("forget", "ok");
}

fn reservations(maker: &mut Peer, user: &mut Peer) {
    let text = maker.ask("reserve");
    assert_ne!(text, "busy");
    let [resume, extend, release] =
        ["resume", "extend", "release"].map(|verb| format!("{verb} {text}"));
    user.expect("try", "busy");
    user.expect(&extend, "ok");
    user.expect(&resume, "ok");
    for order in [&resume, &extend, &release, "try"] {
        maker.expect(order, "busy");
    }
    user.expect("detach", &text);
    maker.expect(&resume, "ok");
    maker.expect("unlock", "ok");
    user.expect(&resume, "lost");

    let release = format!("release {}", maker.ask("reserve"));
    user.expect(&release, "ok");
    maker.expect(&release, "lost");
    maker.expect("try", "ok");
}

fn share(url: &str) {
    for versions in Version::BOTH_WAYS {
        let [mut maker, mut user] = versions.map(|version| Peer::start(version, url));
        values(&mut maker, &mut user);
        reservations(&mut maker, &mut user);
    }
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn on_one_server_a_proxy_and_a_cluster() {
    let (server, cluster) = (Server::start(), Cluster::start());
    let proxy = Relay::by_slot(server.port());
    [server.url(), proxy.url(), cluster.url()].iter().for_each(|url| share(url));
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn the_releases_value_is_replayed_once_the_endpoint_wants_one_slot() {
    let server = Server::start();
    Peer::start(Version::Released, &server.url()).expect("once 1", "1");
    let proxy = Relay::to(server.port(), Action::unless_cross_slot);
    Peer::start(Version::Current, &proxy.url()).expect("once 2", "1");
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn the_release_gives_no_seat_away_whose_resumer_has_died() {
    let server = Server::start();
    let mut old = Peer::start(Version::Released, &server.url());
    let text = old.ask("reserve");
    let [mut doomed, mut heir] = [(); 2].map(|()| Peer::start(Version::Current, &server.url()));
    doomed.expect(&format!("resume {text}"), "ok");
    doomed.0.kill();
    eventually("its owner has it back", || {
        old.expect("try", "busy");
        heir.ask(&format!("resume {text}")) == "ok"
    });
    heir.expect("detach", &text);
    old.expect(&format!("resume {text}"), "ok");
}

#[test]
#[ignore = "tests/scripts/released builds the released commit, and runs this"]
fn waiters_that_have_long_been_in_the_back_are_served_in_order() {
    for [most, few] in Version::BOTH_WAYS {
        let server = Server::start();
        let mut holder = Peer::start(most, &server.url());
        let release = format!("release {}", holder.ask("reserve"));
        let join = |place: usize| {
            let mut waiter =
                Peer::start(if (10..13).contains(&place) { few } else { most }, &server.url());
            waiter.0.say("wait");
            eventually("it is queued", || holder.ask("waiters") == (place + 1).to_string());
            waiter
        };
        let waiters: Vec<_> = (0..16).map(join).collect();
        std::thread::sleep(Duration::from_secs(3));
        holder.expect(&release, "ok");
        assert!(waiters.iter().map(|waiter| waiter.0.line().parse::<i64>().unwrap()).is_sorted());
    }
}
