//! Beside a plain `SETNX` client.

use lock_harness::Server;
use lock_runtime::LockError;
use lock_tests::*;

use crate::{PROMPTLY, Rig};

#[tokio::test]
async fn each_excludes_the_other_in_every_mode() {
    let rig = Rig::start().await;
    let setnx = || rig.server.call::<bool>(&["SETNX", "T:a", "a Java job"]);
    for mutex in [key("a"), key("a").shared(), key("a").permits(2)] {
        let guard = rig.locks.lock(&mutex, NOW).await.unwrap();
        assert!(!setnx());
        guard.unlock().await.unwrap();

        assert!(setnx());
        assert_error!(rig.locks.lock(&mutex, NOW).await, Busy, "a Java job");
        let waiter = enqueue(&rig.locks, &mutex).await;
        assert_eq!(rig.server.call::<(String,)>(&["MGET", "T:a"]).0, "a Java job");
        rig.server.run(&["DEL", "T:a"]);
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_waiter_gets_a_key_that_expires() {
    let rig = Rig::start().await;
    rig.server.run(&["SET", "T:a", "", "PX", "300"]);
    drop(rig.locks.lock(&key("a"), PROMPTLY).await.unwrap());
}

#[tokio::test]
async fn data_under_a_locks_name_is_never_overwritten() {
    let rig = Rig::start().await;
    rig.server.run(&["HSET", "T:a", "field", "value"]);
    for mutex in [key("a"), key("a").shared()] {
        assert_error!(rig.locks.lock(&mutex, ms(20)).await, Busy, "not a string");
    }
    assert_eq!(rig.server.call::<String>(&["HGET", "T:a", "field"]), "value");
}

/// The commands that the server runs during `work`, with those inside scripts.
async fn monitor(server: &Server, work: impl Future<Output = ()>) -> Vec<String> {
    let mut connection = server.connection().unwrap();
    redis::cmd("MONITOR").exec(&mut connection).unwrap();
    work.await;
    server.run(&["ECHO", "the end"]);
    let next = || redis::from_redis_value::<String>(connection.recv_response().unwrap()).unwrap();
    std::iter::repeat_with(next).take_while(|line| !line.contains("the end")).collect()
}

#[tokio::test]
async fn a_huge_value_is_not_read_whole() {
    let rig = Rig::start().await;
    rig.server.run(&["SET", "T:a", &"report ".repeat(3_000_000)]);
    let refuse = || async {
        // Long enough for the waiter to keep its place once.
        for timeout in [NOW, ms(800)] {
            let refusal = rig.locks.lock(&key("a"), timeout).await;
            assert!(refusal.as_ref().is_err_and(|error| error.to_string().len() < 2000));
            assert_error!(refusal, Busy, "report report");
        }
        let body = async |_| Ok::<u8, LockError>(1);
        assert_error!(rig.locks.once(&key("a"), NOW, PROMPTLY, body).await, Busy);
    };
    let mut commands = monitor(&rig.server, refuse()).await;
    // Before Redis 7 only a value that never expires is spared.
    if rig.server.scripts_can_check_acl() {
        rig.server.run(&["EXPIRE", "T:a", "3600"]);
        commands.extend(monitor(&rig.server, refuse()).await);
    }
    commands.retain(|line| line.contains(r#""MGET""#));
    assert!(!commands.is_empty());
    assert_eq!(commands.iter().find(|line| line.contains(r#" "T:a""#)), None);

    let holder = rig.locks.inspect(&key("a")).await.unwrap().holders.remove(0);
    assert!(rig.locks.force_release(&key("a"), &holder).await.unwrap());
    assert!(!rig.has_lock());
}
