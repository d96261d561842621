//! The fence's table does not grow for ever.

use lock_runtime::postgres::fence;
use lock_tests::{key, keys, soon};

use crate::support::{LEVELS, Session, holder, server};

const COUNT: &str = "SELECT count(*) FROM business_lock.fences";

fn age_by(days: u32) -> String {
    format!("UPDATE business_lock.fences SET used_on = used_on - {days}")
}

#[tokio::test]
async fn ordinary_fences_delete_the_rows_that_were_idle_for_a_week_and_no_others() {
    let server = server();
    let session = Session::open(&server.url()).await;
    let (stale, busy) = (holder(&key("recent")).await, holder(&key("busy")).await);
    assert!(session.admits(&busy).await);
    for batch in 0..3 {
        assert!(session.admits(&*holder(&keys(batch * 1000..(batch + 1) * 1000)).await).await);
    }
    session.run(&age_by(2)).await;
    assert!(session.admits(&*holder(&key("recent")).await).await);
    session.run(&age_by(6)).await;

    soon(async {
        while session.value(COUNT).await != "2" {
            assert!(session.admits(&busy).await);
        }
    })
    .await;
    assert!(!session.admits(&stale).await);
}

/// A lease of 64 keys always sweeps.
#[tokio::test]
async fn a_sweep_neither_waits_for_nor_fails_on_a_row_that_is_in_use() {
    let server = server();
    let url = server.url();
    let (sweeper, user) = (Session::open(&url).await, Session::open(&url).await);
    let observer = Session::open(&url).await;
    let (old, many) = (holder(&key("old")).await, holder(&keys(0..64)).await);
    for level in LEVELS {
        let sweep = format!("BEGIN ISOLATION LEVEL {level}; {} COMMIT", fence(&many));
        let age = async || {
            assert!(user.admits(&old).await);
            user.run(&age_by(30)).await;
        };

        age().await;
        user.run("BEGIN; SELECT FROM business_lock.fences WHERE key = sha256('T:old') FOR UPDATE")
            .await;
        soon(sweeper.run(&sweep)).await;
        user.run("COMMIT").await;
        assert_eq!(user.value(COUNT).await, "65");

        // The row is used between the sweeper's snapshot and its sweep.
        age().await;
        observer
            .run("BEGIN; SELECT FROM business_lock.fences WHERE key = sha256('T:0') FOR UPDATE")
            .await;
        tokio::join!(sweeper.run(&sweep), async {
            user.await_blocked(&sweeper).await;
            user.run("UPDATE business_lock.fences SET used_on = now() WHERE key = sha256('T:old')")
                .await;
            observer.run("COMMIT").await;
        });
        assert_eq!(user.value(COUNT).await, "65");
    }
}
