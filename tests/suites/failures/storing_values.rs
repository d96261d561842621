//! What a remembered value stores, and that it is stored through an outage or a full memory.

use lock_harness::Flow;
use lock_runtime::LockError;
use lock_tests::*;

use crate::{HOUR, Rig, give, reserve};

#[tokio::test]
async fn what_is_stored_and_that_a_replay_is_one_script() {
    let rig = Rig::start().await;
    give(&rig.locks, 17).await.unwrap();
    assert_eq!(rig.server.lock_keys(), ["~bl:memo:T:a"]);
    assert_eq!(rig.server.call::<String>(&["GET", "~bl:memo:T:a"]), "json 17");
    assert!((3000..=3600).contains(&rig.server.call::<i64>(&["TTL", "~bl:memo:T:a"])));
    let before = script_calls(&rig.server);
    assert_eq!(give(&rig.rival, 18).await.unwrap(), 17);
    assert_eq!(script_calls(&rig.server) - before, 1);

    let _reservation = reserve(&rig.locks).await;
    let line: String = rig.server.call(&["GET", "T:a"]);
    let ["bl1", _since, "0", "x", owner, _pid, _host, proof, "basket"] =
        line.split([' ', '\t']).collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    assert_eq!((owner, proof.len()), ("0000000000000000.1000000000000000000", 40));
}

#[tokio::test]
async fn every_waiting_service_is_told_of_a_value() {
    let rig = Rig::start().await;
    let clients: Vec<_> = (1..=600).map(|client| format!("{client:016x}")).collect();
    let mut connection = rig.server.connection().unwrap();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("~bl:wake:0000000000000*").unwrap();
    let body = |_| {
        let mut queue = redis::pipe();
        for (place, client) in (1_700_000_000_000_000_u64..).zip(&clients) {
            let owner = format!("{client}.1000000000000000001");
            let line = format!("{owner} {place} 9999999999999 x 30000 1 {owner} 1 h d");
            let members = [
                (-9_999_999_999_999, format!("@{owner}")),
                (place as i64, owner),
                (place as i64, line),
            ];
            queue.zadd_multiple("~bl:back:T:a", &members);
        }
        queue.exec(&mut rig.server.connection().unwrap()).unwrap();
        async { Ok::<_, LockError>(1) }
    };
    rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap();
    for client in &clients {
        let message = listener.get_message().unwrap();
        assert_eq!(message.get_channel_name(), format!("~bl:wake:{client}"));
        assert_eq!(message.get_payload::<String>().unwrap(), "1000000000000000001 -1 0 T:a");
    }
}

#[tokio::test]
async fn a_value_is_stored_before_the_key_is_free_even_through_an_outage() {
    let rig = Rig::start().await;
    let body = |_| {
        rig.proxy.set(Flow::Cut);
        async { Ok::<_, LockError>(1) }
    };
    assert_eq!(rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap(), 1);
    let (duplicate, ()) = tokio::join!(give(&rig.rival, 2), async {
        await_waiters(&rig.rival, &key("a"), 1).await;
        rig.proxy.set(Flow::Open);
    });
    assert_eq!(duplicate.unwrap(), 1);
    until("the key is free", async || !rig.has_lock()).await;
}

#[tokio::test]
async fn finished_work_and_reservations_are_kept_when_memory_is_full() {
    let rig = Rig::start().await;
    let guard = rig.locks.lock(&key("seat"), NOW).await.unwrap();
    let body = |_| {
        rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        async { Ok::<_, LockError>(1) }
    };
    rig.locks.once(&key("a"), NOW, HOUR, body).await.unwrap();
    assert_eq!(give(&rig.rival, 2).await.unwrap(), 1);
    let reservation = guard.detach(HOUR).await.unwrap();
    rig.rival.resume(&reservation).await.unwrap().unlock().await.unwrap();
}
