//! Beside a plain `SETNX` client.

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
