//! Fences leave `pg_stat_statements` to the application.

use std::time::Duration;

use lock_harness::Postgres;
use lock_runtime::postgres::SCHEMA;
use lock_tests::keys;

use crate::support::{Session, holder};

#[tokio::test]
async fn all_fences_share_one_entry() {
    let server = Postgres::with_settings(&["shared_preload_libraries=pg_stat_statements"]);
    server.run(&format!("CREATE EXTENSION pg_stat_statements; {SCHEMA}"));
    let session = Session::open(&server.url()).await;
    for track in ["top", "all"] {
        session.run(&format!("SET pg_stat_statements.track = '{track}'")).await;
        session.run("SELECT pg_stat_statements_reset()").await;
        for number in 1..=100 {
            let mutex = keys(number..number + 1 + number % 5).ttl(Duration::from_secs(60 * number));
            let mutex = if number % 2 == 0 { mutex.shared() } else { mutex };
            assert!(session.admits(&*holder(&mutex).await).await);
        }
        let calls = "SELECT calls FROM pg_stat_statements WHERE query LIKE 'SELECT business_lock%'";
        assert_eq!(server.run(calls), "100");
        let entries: u32 = server.run("SELECT count(*) FROM pg_stat_statements").parse().unwrap();
        assert!(entries < 30, "{entries} entries with track = {track}");
    }
}
