//! Formats 1 to 4, to the letter. Processes of different releases meet in Redis, so a later release
//! must still pass these tests as they stand.

use std::time::Duration;

use lock_runtime::{LockService, LockType, MutexElement};
use lock_tests::*;

use crate::Rig;

const FAR: &str = "9999999999999";

#[tokio::test]
async fn what_is_written() {
    let rig = Rig::start().await;
    let locks = LockService::builder(rig.server.url()).namespace("shop:").build().unwrap();
    let mutex =
        MutexElement::parts(LockType::new("T").prefix("p_"), ["a:b", "c\\"]).desc("two\nlines");
    let _guard = locks.lock(&mutex, NOW).await.unwrap();
    let _waiter = enqueue(&locks, &mutex.clone().permits(3)).await;

    let (lock, mut names) =
        (r"shop:p_a\:b:c\\", rig.server.call::<Vec<String>>(&["KEYS", "shop:*"]));
    names.sort();
    assert_eq!(
        names,
        [lock, "shop:~bl:epoch", "shop:~bl:fence", &format!("shop:~bl:queue:{lock}")]
    );

    let (value, queue): (String, String) = rig.server.call(&["MGET", lock, &names[3]]);
    let pid = std::process::id().to_string();
    let fields: Vec<_> = value.split(' ').collect();
    let ["bl1", since, "1", "x", owner, written_pid, _host, r"two\nlines"] = fields[..] else {
        panic!("{value}")
    };
    assert_eq!((since.len(), written_pid), (16, &*pid));
    let channel = format!("shop:~bl:wake:{}", owner.split_once('.').unwrap().0);
    assert!(rig.server.call::<Vec<String>>(&["PUBSUB", "CHANNELS"]).contains(&channel));

    let fields: Vec<_> = queue.split(' ').collect();
    let [arrived, ends, "p3", "30000", "1", _owner, _pid, _host, r"two\nlines"] = fields[..] else {
        panic!("{queue}")
    };
    assert_eq!((arrived.len(), ends.len()), (16, 13));
}

#[tokio::test]
async fn what_is_read() {
    let rig = Rig::start().await;
    let readers = format!(
        "bl1 1700000000000000 {FAR} s 00000000000000aa.1 41 old-host first reader\n\
         bl1 1700000000000000 1700000000001 s 00000000000000aa.2 41 old-host long dead"
    );
    rig.server.run(&["SET", "T:a", &readers]);
    let holders = rig.locks.inspect(&key("a")).await.unwrap().holders;
    let seen: Vec<_> =
        holders.iter().map(|holder| (holder.description(), holder.host(), holder.pid())).collect();
    assert_eq!(seen, [("first reader", Some("old-host"), Some(41))]);
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Busy);
    rig.locks.lock(&key("a").shared(), NOW).await.unwrap().unlock().await.unwrap();

    let entry = format!("1700000000000000 {FAR} x 30000 2 00000000000000bb.7 42 old-host a writer");
    rig.server.run(&["SET", "~bl:queue:T:a", &entry]);
    assert_eq!(rig.locks.inspect(&key("a")).await.unwrap().waiters, 2);

    let mut connection = rig.server.connection().unwrap();
    let mut old_client = connection.as_pubsub();
    old_client.subscribe("~bl:wake:00000000000000bb").unwrap();
    rig.server.run(&["DEL", "T:a"]);
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Busy, "a writer");
    let message: String = old_client.get_message().unwrap().get_payload().unwrap();
    let token: String = rig.server.call(&["GET", "~bl:fence"]);
    let ["7", offered, lead, "T:a"] = message.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{message}")
    };
    assert_eq!((offered, lead.parse::<u64>().is_ok()), (&*token, true));
    assert!(rig.lease_left() <= Duration::from_secs(30));

    let holders = rig.locks.inspect(&key("a")).await.unwrap().holders;
    assert!(rig.locks.force_release(&key("a"), &holders[0]).await.unwrap());
    assert_eq!(old_client.get_message().unwrap().get_payload::<String>().unwrap(), "7 0 0 T:a");
}

#[tokio::test]
async fn a_later_format_is_respected_as_a_holder() {
    let rig = Rig::start().await;
    rig.server.run(&["SET", "T:a", "bl2 whatever it will be"]);
    assert_error!(rig.locks.lock(&key("a").shared(), NOW).await, Busy);
}

/// The members of a sorted set, with their scores.
fn members(rig: &Rig, name: &str) -> Vec<(String, f64)> {
    rig.server.call(&["ZRANGE", name, "0", "-1", "WITHSCORES"])
}

#[tokio::test]
async fn what_a_large_group_writes() {
    let rig = Rig::start().await;
    let (mut readers, mut waiters) = (Vec::new(), Vec::new());
    for _ in 0..17 {
        assert_ne!(rig.server.call::<String>(&["TYPE", "T:a"]), "zset");
        readers.push(rig.locks.lock(&key("a").shared().desc("reader"), NOW).await.unwrap());
    }
    for _ in 0..2 {
        waiters.push(enqueue(&crate::connect(&rig.server.url()).await, &key("a").desc("w")).await);
    }
    let mut names = rig.server.call::<Vec<String>>(&["KEYS", "*"]);
    names.sort();
    assert_eq!(names, ["T:a", "~bl:back:T:a", "~bl:epoch", "~bl:fence", "~bl:queue:T:a"]);
    assert_eq!(rig.server.call::<String>(&["GET", "~bl:queue:T:a"]).lines().count(), 1);
    assert!((1..=2000).contains(&rig.server.call::<i64>(&["PTTL", "~bl:back:T:a"])));

    let group = members(&rig, "T:a");
    assert_eq!((group.len(), &group[17]), (17 * 3 + 1, &("~bl2".into(), 0.0)));
    let [.., (owner, place), (line, line_place)] = &group[..] else { panic!() };
    let [first, "bl1", _since, ends, "s", again, _pid, _host, "reader"] =
        line.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    assert_eq!((first, again, place), (&**owner, &**owner, line_place));
    assert_eq!(*place as i64, readers[16].fence() / 1024);
    assert_eq!(owner.split_once('.').map(|(client, n)| (client.len(), n.len())), Some((16, 19)));
    assert!(group.contains(&(format!("@{owner}"), -ends.parse::<f64>().unwrap())));

    let back = members(&rig, "~bl:back:T:a");
    let [(expiry, minus_ends), marker, (owner, place), (line, line_place)] = &back[..] else {
        panic!("{back:?}")
    };
    assert_eq!((expiry, marker, place), (&format!("@{owner}"), &("~bl2".into(), 1.0), line_place));
    let (ends, rest) =
        line.strip_prefix(&format!("{owner} {place} ")).unwrap().split_once(' ').unwrap();
    assert!(ends.len() == 13 && ends.parse::<f64>().unwrap() <= -minus_ends, "{line}");
    assert!(rest.starts_with(&format!("x 30000 1 {owner} ")) && line.ends_with(" w"), "{line}");
}

#[tokio::test]
async fn behind_one_holder_the_front_has_eight_lines() {
    let rig = Rig::start().await;
    let (_holder, mut waiters) = (rig.locks.lock(&key("a"), NOW).await.unwrap(), Vec::new());
    for _ in 0..9 {
        waiters.push(enqueue(&crate::connect(&rig.server.url()).await, &key("a")).await);
    }
    assert_eq!(rig.server.call::<String>(&["GET", "~bl:queue:T:a"]).lines().count(), 8);
    assert_eq!(members(&rig, "~bl:back:T:a").len(), 3 + 1);
}

#[tokio::test]
async fn what_is_read_of_a_large_group() {
    let rig = Rig::start().await;
    let write_roster = |name, total, owner: &str, line: String| {
        let (ends, place) = (format!("-{FAR}"), "1700000000000000");
        let (expiry, line) = (format!("@{owner}"), format!("{owner} {line}"));
        rig.server.run(&["ZADD", name, &ends, &expiry, total, "~bl2", place, owner, place, &line]);
    };
    let [reader, writer] = ["aa", "bb"].map(|id| format!("00000000000000{id}.1000000000000000007"));
    write_roster("T:a", "0", &reader, format!("bl1 1700000000000000 {FAR} s {reader} 41 h reader"));
    rig.locks.lock(&key("a").shared(), NOW).await.unwrap().unlock().await.unwrap();

    let entry = format!("1700000000000000 {FAR} x 30000 3 {writer} 42 h writer");
    write_roster("~bl:back:T:a", "3", &writer, entry);
    let status = rig.locks.inspect(&key("a")).await.unwrap();
    assert_eq!((status.holders[0].description(), status.holders.len()), ("reader", 1));
    assert_eq!((status.queue[0].description(), status.waiters), ("writer", 3));
    assert!(rig.locks.force_release(&key("a"), &status.holders[0]).await.unwrap());
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Busy, "writer");
}

#[tokio::test]
async fn what_a_resumed_reservation_writes_and_what_is_read_of_it() {
    let rig = Rig::start().await;
    let reservation = crate::reserve(&rig.locks).await;
    let guard = rig.locks.resume(&reservation).await.unwrap();
    let line: String = rig.server.call(&["GET", "T:a"]);
    let (holder, rest) = line.split_once('\u{b}').unwrap();
    let [lease_ends, reservation_ends, proof, "basket"] =
        rest.split([',', '\t', ' ']).collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    assert_eq!(
        (holder.split(' ').count(), lease_ends.len(), reservation_ends.len(), proof.len()),
        (7, 13, 13, 40)
    );

    let lapsed = line.replace(lease_ends, "1700000000000");
    rig.server.run(&["SET", "T:a", &lapsed, "PX", "60000"]);
    assert!(rig.rival.resume(&reservation).await.unwrap().fence() > guard.fence());
}

#[tokio::test]
async fn a_key_is_kept_for_waiters_that_could_not_be_queued() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a"), NOW).await.unwrap();
    let line: String = rig.server.call(&["GET", "T:a"]);
    rig.server.run(&[
        "SET",
        "T:a",
        &line.replacen(" 0 x ", &format!(" {FAR} x "), 1),
        "PX",
        "60000",
    ]);
    guard.unlock().await.unwrap();
    let line: String = rig.server.call(&["GET", "T:a"]);
    assert!(line.contains(&format!(" {FAR} x 0000000000000000.1000000000000000000+ ")), "{line}");
}

#[tokio::test]
async fn an_entry_in_the_back_lives_by_its_score() {
    let rig = Rig::start().await;
    let (owner, place) = ("00000000000000bb.1000000000000000007", "1700000000000000");
    let line = format!("{owner} {place} 1700000000001 x 30000 1 {owner} 42 h writer");
    let (ends, expiry) = (format!("-{FAR}"), format!("@{owner}"));
    rig.server.run(&[
        "ZADD",
        "~bl:back:T:a",
        &ends,
        &expiry,
        "1",
        "~bl2",
        place,
        owner,
        place,
        &line,
    ]);
    rig.server.run(&["SET", "~bl:queue:T:a", ""]);
    assert_error!(rig.locks.lock(&key("a"), NOW).await, Busy, "writer");
}

#[tokio::test]
async fn what_a_fingerprint_writes() {
    let rig = Rig::start().await;
    let mutex =
        key("a").fingerprint(&serde_json::json!({ "cents": 100, "to": ["a", null, 1.5, true] }));
    let body = |_| async { Ok::<_, lock_runtime::LockError>(17) };
    rig.locks.once(&mutex, NOW, crate::HOUR, body).await.unwrap();
    let stored: String = rig.server.call(&["GET", "~bl:memo:T:a"]);
    let bits = stored.strip_prefix("json 17\n").unwrap().replace(' ', "0").replace('\t', "1");
    assert_eq!(
        (bits.len(), u64::from_str_radix(&bits[..64], 2).unwrap()),
        (160, 0xd1d5_dbd1_b40e_5d91)
    );
}

#[tokio::test]
async fn what_an_epoch_and_its_grace_write() {
    let rig = Rig::start().await;
    let epoch = || -> (u64, u64) {
        let value: String = rig.server.call(&["GET", "~bl:epoch"]);
        let [began, ends, "elsewhere", mark, run_id, ""] = value.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{value}")
        };
        assert_eq!((began.len(), Some(run_id)), (16, rig.server.info("run_id").as_deref()));
        let script = format!("return redis.sha1hex('return 1 -- {mark}')");
        let sha: String = rig.server.call(&["EVAL", &script, "0"]);
        assert_eq!(rig.server.call::<Vec<bool>>(&["SCRIPT", "EXISTS", &sha]), [true]);
        (began.parse().unwrap(), ends.parse().unwrap())
    };
    assert_eq!(epoch().1, 0);
    let (_, listeners): (String, u32) =
        rig.server.call(&["PUBSUB", "NUMSUB", "~bl:wake:0:~bl:epoch"]);
    assert_eq!(listeners, 2);

    let guard = rig.locks.lock(&key("a").desc("a task"), NOW).await.unwrap();
    let before: String = rig.server.call(&["GET", "T:a"]);
    rig.server.run(&["FLUSHALL"]);
    guard.verify().await.unwrap();
    let (began, ends) = epoch();
    assert_eq!(ends - began / 1000, 3000);
    let (line, counter): (String, Option<String>) = rig.server.call(&["MGET", "T:a", "~bl:fence"]);
    assert_eq!((line, counter), (before, None));
}

#[tokio::test]
async fn what_is_read_of_an_epoch_and_what_a_release_in_its_grace_writes() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("a").desc("a task"), NOW).await.unwrap();
    let line: String = rig.server.call(&["GET", "T:a"]);
    let (began, run_id) = (guard.fence() / 1024, rig.server.info("run_id").unwrap());
    rig.server.run(&[
        "SET",
        "~bl:epoch",
        &format!("{began} {FAR} copy 00000000000000aa {run_id} "),
    ]);
    assert_error!(rig.locks.lock(&key("b"), NOW).await, Unavailable, "grace");
    guard.unlock().await.unwrap();
    let owner = line.split(' ').nth(4).unwrap();
    assert_eq!(
        rig.server.call::<String>(&["GET", "T:a"]),
        line.replace(owner, &format!("{owner}+"))
    );
}

#[tokio::test]
async fn each_primary_of_a_cluster_has_its_epoch_under_the_least_tag_that_it_serves() {
    let cluster = lock_harness::Cluster::start();
    let _locks = crate::connect(&cluster.url()).await;
    for (server, tag) in cluster.servers.iter().zip([3, 1, 0]) {
        let name = format!("~bl{{{tag}}}:epoch");
        until("it has its epoch", async || server.call::<Vec<String>>(&["KEYS", "*"]) == [&*name])
            .await;
        assert!(
            server.call::<String>(&["GET", &name]).ends_with(&format!(" {}", server.address()))
        );
    }
}
