use lock_harness::{Server, eventually};

use crate::support::*;

const RELEASE: &str = "release JOB a";

#[test]
fn only_a_yes_releases() {
    let server = Server::start();
    let guard = hold(&service(&server.url()), &job("a"));
    for answer in ["n\n", "\n", "yesterday\n", "\u{4}"] {
        let (status, said) = answered(&server, RELEASE, answer, || {});
        assert_eq!(status, Some(1));
        assert_has(&said, "nightly report");
        assert_has(&said, "nothing released");
    }
    assert_has(&lockctl(&server.url(), "release JOB a").exits(1).err, "no terminal");
    pollster::block_on(guard.verify()).unwrap();

    assert_eq!(answered(&server, RELEASE, " Y\n", || {}).0, Some(0));
    eventually("the holder is told", || !guard.is_held());
}

#[test]
fn a_holder_that_came_during_the_question_is_spared() {
    let server = Server::start();
    let locks = service(&server.url());
    let (first, mut second) = (hold(&locks, &job("a")), None);
    let (status, said) = answered(&server, RELEASE, "y\n", || {
        drop(first);
        second = Some(hold(&locks, &job("a")));
    });
    assert_eq!(status, Some(1));
    assert_has(&said, "no longer holds");
    pollster::block_on(second.unwrap().verify()).unwrap();
}

#[test]
fn yes_releases_every_reader() {
    let server = Server::start();
    let _readers = [(); 2].map(|()| hold(&service(&server.url()), &job("a").shared()));
    let result = lockctl(&server.url(), "release JOB a --yes --json").exits(0).json();
    assert_eq!(result["released"].as_array().unwrap().len(), 2);
    assert_has(&lockctl(&server.url(), "release JOB a").exits(0).out, "already free");
}

#[test]
fn a_foreign_lock_is_released_but_other_data_is_not() {
    let server = Server::start();
    server.run(&["SET", "JOB:a", "java"]);
    server.run(&["HSET", "JOB:hash", "field", "value"]);
    assert_has(&lockctl(&server.url(), "release JOB a -y").exits(0).out, "\"java\"");
    assert_has(&lockctl(&server.url(), "release JOB hash -y").exits(1).err, "not a string");
    assert_eq!(server.lock_keys(), ["JOB:hash"]);
}
