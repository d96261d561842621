//! What the fence adds to a transaction. pgbench draws transactions with and without it in one run.

use std::process::Command;
use std::time::Duration;

use lock_harness::Postgres;
use lock_runtime::{LockService, LockType, MutexElement, postgres};
use tempfile::NamedTempFile;

const SECONDS: &str = "10";

pub fn measure() {
    let server = Postgres::start();
    server.run(postgres::SCHEMA);
    server.run("CREATE TABLE accounts (id integer PRIMARY KEY, balance bigint)");
    server.run("INSERT INTO accounts SELECT generate_series(1, 1000), 0");
    server.run("VACUUM ANALYZE");
    println!("keys  synchronous_commit  without the fence  with it  ratio");
    for (keys, durable) in [(1, "on"), (1, "off"), (2, "on"), (2, "off"), (100, "on")] {
        let mutex = MutexElement::many(LockType::new("ACCOUNT"), 1..=keys);
        let guard = LockService::in_memory().lock_blocking(&mutex, Duration::ZERO).unwrap();
        // pgbench sends what is joined by `\;` in one message, as a driver sends the fence.
        let fence = postgres::fence(&guard).replace("; ", r"\; ");
        let [plain, fenced] = latencies(&server, durable, [script("", keys), script(&fence, keys)]);
        let ratio = fenced / plain;
        println!("{keys:>4}  {durable:<18}  {plain:>14.3} ms  {fenced:.3} ms  {ratio:.2}");
    }
}

/// Reads each account, and updates it.
fn script(fence: &str, accounts: u32) -> NamedTempFile {
    let access = |id| {
        format!(
            "SELECT balance FROM accounts WHERE id = {id};\n\
             UPDATE accounts SET balance = balance + 1 WHERE id = {id};\n"
        )
    };
    let (file, body) =
        (NamedTempFile::new().unwrap(), String::from_iter((1..=accounts).map(access)));
    std::fs::write(&file, format!("BEGIN;\n{fence}\n{body}COMMIT;\n")).unwrap();
    file
}

/// Each script's mean, in milliseconds.
fn latencies(server: &Postgres, durable: &str, scripts: [NamedTempFile; 2]) -> [f64; 2] {
    let mut pgbench = Command::new(Postgres::program("pgbench"));
    pgbench.env("PGOPTIONS", format!("-c synchronous_commit={durable}"));
    for script in &scripts {
        pgbench.arg("-f").arg(script.path());
    }
    let output = pgbench.args(["-n", "-T", SECONDS, &server.url()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mean =
        |line: &str| line.strip_prefix(" - latency average = ")?.strip_suffix(" ms")?.parse().ok();
    let means: Vec<f64> =
        String::from_utf8_lossy(&output.stdout).lines().filter_map(mean).collect();
    means.try_into().expect("pgbench gives a latency for each script")
}
