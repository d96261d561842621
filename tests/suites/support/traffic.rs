//! How much a server is asked.

use std::time::{Duration, Instant};

use lock_harness::Server;

pub fn script_calls(server: &Server) -> u64 {
    let stats: redis::InfoDict = server.call(&["INFO", "commandstats"]);
    let calls = |name| stats.get::<String>(name)?.split(['=', ',']).nth(1)?.parse::<u64>().ok();
    ["cmdstat_eval", "cmdstat_evalsha"].into_iter().filter_map(calls).sum()
}

/// Over the next `span`.
pub async fn scripts_per_second(server: &Server, span: Duration) -> f64 {
    let (began, before) = (Instant::now(), script_calls(server));
    tokio::time::sleep(span).await;
    (script_calls(server) - before) as f64 / began.elapsed().as_secs_f64()
}
