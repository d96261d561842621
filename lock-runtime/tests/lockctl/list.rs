//! `list` and `show`.

use std::time::Duration;

use lock_harness::{Balance, Flow, Multiplexer, PATIENCE, Proxy, Server, Twemproxy, eventually};
use lock_runtime::{LockService, LockType, MutexElement};

use crate::support::*;

#[test]
fn holders_and_waiters_are_shown_and_side_keys_are_not() {
    let server = Server::start();
    let url = server.url();
    let guard = hold(&service(&url), &job("a"));
    let rival = service(&url);
    let waiter = std::thread::spawn(move || {
        rival.lock_blocking(&job("a").desc("late report"), PATIENCE).map(drop)
    });
    eventually("the waiter shows", || shown(&url)["waiters"] == 1);

    let holder = &shown(&url)["holders"][0];
    assert_eq!(holder["description"], "nightly report");
    assert_eq!(holder["pid"], std::process::id());
    assert!((1..=30_000).contains(&holder["lease_left_ms"].as_u64().unwrap()));
    for words in ["list JOB", "show JOB a"] {
        let out = lockctl(&url, words).exits(0).out;
        assert_has(&out, "nightly report");
        assert_has(&out, &format!("pid {} on ", std::process::id()));
    }
    let out = lockctl(&url, "show JOB a").exits(0).out;
    assert_has(out.split_once("WAITED FOR").unwrap().1, "late report");
    let first = &shown(&url)["queue"][0];
    assert!(first["waited_for_ms"].as_u64().unwrap() > 0 && first["description"] == "late report");
    assert!(server.call::<usize>(&["DBSIZE"]) > 1);
    assert_eq!(listed_keys(&url, "--prefix="), ["JOB:a"]);

    drop(guard);
    waiter.join().unwrap().unwrap();
    assert_has(&lockctl(&url, "list JOB").exits(0).err, "no lock is held");
    assert!(listed_keys(&url, "").is_empty());
}

#[test]
fn glob_characters_stay_text() {
    let server = Server::start();
    let stems = ["a*", "a?", "[ab]", r"a\", "ab", "a"];
    let _guards = stems.map(|stem| {
        server.run(&["SET", &format!("p{stem}/{stem}"), "java"]);
        hold(&LockService::builder(server.url()).namespace(stem).build().unwrap(), &job(stem))
    });
    for stem in stems {
        assert_eq!(listed_keys(&server.url(), &format!("--namespace {stem}")), [stem]);
        assert_eq!(listed_keys(&server.url(), &format!("--prefix p{stem}/")), [stem]);
    }
}

#[test]
fn what_other_clients_wrote_does_not_break_it() {
    let server = Server::start();
    server.run(&["SET", "JOB:a", "java"]);
    server.run(&["HSET", "JOB:hash", "field", "value"]);
    server.run(&["SET", "JOB:huge", &"é".repeat(100_000)]);
    let binary: [(&[u8], &[u8]); 2] = [(b"JOB:\xff", b"x"), (b"JOB:bytes", b"\xac\xed\0")];
    redis::cmd("MSET").arg(&binary).exec(&mut server.connection().unwrap()).unwrap();

    assert_eq!(listed_keys(&server.url(), ""), ["a", "bytes", "hash", "huge"]);
    let Printed { out, err } = lockctl(&server.url(), "list JOB").exits(0);
    assert_has(&out, "no expiry");
    assert_has(&out, "not a string");
    assert!(out.len() < 5000);
    assert_has(&err, "not UTF-8: 1");
    assert_eq!(shown(&server.url())["holders"][0]["foreign"], true);
}

#[test]
fn text_from_redis_cannot_steer_the_terminal() {
    let server = Server::start();
    let text = "x\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\nforged";
    server.run(&["SET", &format!("JOB:{text}"), text]);
    server.run(&["SET", "JOB:a", text]);
    for (words, status) in [
        ("list JOB", 0),
        ("list JOB --json", 0),
        ("top JOB", 0),
        ("show JOB a", 0),
        ("release JOB a", 1),
        ("run JOB a -- true", 75),
        ("release JOB a --yes", 0),
    ] {
        let Printed { out, err } = lockctl(&server.url(), words).exits(status);
        let all = out + &err;
        assert_has(&all, r"\r\nforged");
        assert!(all.chars().all(|c| c.is_ascii_graphic() || " \n".contains(c)), "{all:?}");
    }
    assert_eq!(listed_keys(&server.url(), ""), [text]);
}

#[test]
fn a_list_spans_many_scans() {
    let server = Server::start();
    let locks: Vec<_> = (0..2500).map(|number| (format!("JOB:{number}"), "java")).collect();
    redis::cmd("MSET").arg(&locks).exec(&mut server.connection().unwrap()).unwrap();
    assert_eq!(listed_keys(&server.url(), "").len(), locks.len());
}

#[test]
fn a_user_who_may_not_scan_is_told() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    assert_has(&lockctl(&server.url(), "list JOB").exits(125).err, "cannot SCAN");
    let servers = [Server::start()];
    assert_has(&lockctl(&Twemproxy::over(&servers).url(), "list").exits(125).err, "cannot SCAN");
    let servers = [Server::start(), Server::start()];
    let like_envoy = Multiplexer::over(&servers, Balance::ByFirstKey);
    assert_has(&lockctl(&like_envoy.url(), "top").exits(125).err, "cannot SCAN");
}

#[test]
fn with_no_type_only_locks_are_listed_and_no_value_is_fetched() {
    let server = Server::start();
    let locks = service(&server.url());
    let order = MutexElement::new(LockType::new("ORDER").prefix("order_"), 7);
    let mut guards = vec![hold(&locks, &job("a")), hold(&locks, &order)];
    guards.extend((0..40).map(|_| hold(&service(&server.url()), &job("crowd").shared())));
    server.run(&["SETRANGE", "page:home", "5000000", "x"]);
    for other in [
        &["SET", "session:1", "java", "PX", "60000"][..],
        &["SET", "almost", "bl1 nonsense"],
        &["SET", "empty", ""],
        &["HSET", "user:1", "name", "Ada"],
        &["ZADD", "scores", "1", "Ada"],
        &["RPUSH", "jobs", "one"],
    ] {
        server.run(other);
    }
    assert_eq!(all_keys(&server.url(), ""), ["JOB:a", "JOB:crowd", "order_7"]);
    assert_eq!(all_keys(&server.url(), "--prefix order_"), ["7"]);
    assert!(server.info("total_net_output_bytes").unwrap().parse::<u64>().unwrap() < 1_000_000);

    server.run(&["ACL", "SETUSER", "default", "-getrange"]);
    assert_has(&lockctl(&server.url(), "list").exits(125).err, "getrange");
}

#[test]
fn held_for_leaves_out_younger_holds() {
    let server = Server::start();
    let _young = hold(&service(&server.url()), &job("young"));
    server.run(&["SET", "JOB:foreign", "java"]);
    hold_for_years(&server, "JOB:old");
    assert_eq!(listed_keys(&server.url(), "--held-for 10m"), ["old"]);
    assert_eq!(all_keys(&server.url(), "--held-for 0"), ["JOB:old", "JOB:young"]);
    assert_has(&lockctl(&server.url(), "list --held-for 999y").exits(0).err, "for that long");
}

#[tokio::test]
async fn reservations_min_holds_and_running_bodies_are_told_apart() {
    let (server, long) = (Server::start(), Duration::from_secs(600));
    let locks = service(&server.url());
    let take = async |mutex| locks.lock(&mutex, Duration::ZERO).await.unwrap();
    let _running = take(job("a")).await;
    take(job("b").min_hold(long)).await.unlock().await.unwrap();
    let _reservation = take(job("c")).await.detach(long).await.unwrap();

    let out = lockctl(&server.url(), "list").exits(0).out;
    let rows: Vec<_> = out.lines().skip(1).collect();
    assert_eq!(rows.len(), 3);
    for (row, state) in rows.into_iter().zip(["running", "kept by min_hold", "reserved"]) {
        assert_has(row, state);
    }
}

#[test]
fn a_long_scan_shows_its_progress() {
    let server = Server::start();
    let others: Vec<_> = (0..6000).map(|number| (format!("user:{number}"), "Ada")).collect();
    redis::cmd("MSET").arg(&others).exec(&mut server.connection().unwrap()).unwrap();
    let proxy = Proxy::to(server.port());
    proxy.set(Flow::Delayed(Duration::from_millis(150)));
    let printed = lockctl(&proxy.url(), "list --json").exits(0);
    assert_has(&printed.err, "keys so far");
    assert!(keys_of(&printed.json()).is_empty());
}

#[test]
fn each_holder_has_the_id_that_redis_stores() {
    let server = Server::start();
    let locks = service(&server.url());
    let _readers = [(); 2].map(|()| hold(&locks, &job("a").shared()));
    let stored: String = server.call(&["GET", "JOB:a"]);
    let ids: Vec<_> = stored.lines().map(|line| line.split(' ').nth(4).unwrap()).collect();
    assert_ne!(ids[0], ids[1]);
    for (index, id) in ids.into_iter().enumerate() {
        assert_eq!(shown(&server.url())["holders"][index]["id"], id);
        assert_has(&lockctl(&server.url(), "show JOB a").exits(0).out, id);
    }
}

#[tokio::test]
async fn a_live_redeem_shows_its_lease_which_goes_back_up() {
    let server = Server::start();
    let (url, locks) = (server.url(), service(&server.url()));
    let guard = locks.lock(&job("a").ttl(Duration::from_secs(6)), Duration::ZERO).await.unwrap();
    let reservation = guard.detach(Duration::from_secs(600)).await.unwrap();
    let left = move || shown(&url)["holders"][0]["lease_left_ms"].as_u64().unwrap();
    assert!(left() > 500_000);

    let body = |_| async move {
        let mut last = left();
        assert!(last <= 6000, "{last}");
        eventually("it goes back up", || std::mem::replace(&mut last, left()) < last);
        Ok::<_, lock_runtime::LockError>(())
    };
    locks.redeem(&LockType::new("JOB"), &reservation, body).await.unwrap();
}

#[test]
fn a_call_that_has_one_key_and_waits_for_another_is_not_running() {
    let server = Server::start();
    let (url, locks) = (server.url(), service(&server.url()));
    let blocker = hold(&service(&url), &job("b"));
    let both = MutexElement::many(LockType::new("JOB"), ["a", "b"]).desc("transfer");
    let call = std::thread::spawn(move || locks.lock_blocking(&both, PATIENCE).unwrap());
    eventually("it shows as waiting", || shown(&url)["holders"][0]["waiting"] == true);
    assert_eq!(shown(&url)["holders"][0]["description"], "transfer");
    let out = lockctl(&url, "show JOB a").exits(0).out;
    assert!(out.contains("waiting for another key") && !out.contains("running"), "{out}");

    drop(blocker);
    let _guard = call.join().unwrap();
    eventually("it shows as running", || shown(&url)["holders"][0]["waiting"] == false);
    assert_has(&lockctl(&url, "show JOB a").exits(0).out, "running");
}
