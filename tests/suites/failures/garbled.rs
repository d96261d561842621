//! Stored lines that no release wrote, as the scripts themselves read them.

use lock_harness::{PATIENCE, Server, fuzz};
use lock_runtime::{LockError, LockService};
use lock_tests::*;

#[test]
fn fuzzed_lines_harm_only_their_own_key() {
    let server = Server::start();
    let mut redis = server.connection().unwrap();
    let locks = LockService::builder(server.url()).io_timeout(PATIENCE).build().unwrap();
    let bystander = locks.lock_blocking(&key("bystander").ttl(10 * PATIENCE), NOW).unwrap();
    let seeds = [
        "bl1 1798218000000000 0 x 5f0c2a9e11d4b7c3.1000000000000000057 4121 web-1 refund",
        "bl1 1798218000000000 4000000000000 s 5f0c2a9e11d4b7c3.1000000000000000057 4121 web-1 a\n\
         bl1 1798218000000001 4000000000000 s 00000000000000aa.57+ 7 web-2 b",
        "1798218000000000 4000000000000 p2 30000 2 5f0c2a9e11d4b7c3.1000000000000000057 877 web-2 pay",
    ];
    let mut round = 0;
    fuzz(&seeds, |input| {
        round += 1;
        let (lock, queue) = (format!("T:{round}"), format!("~bl:queue:T:{round}"));
        let garbled = if input.starts_with(b"bl1") { &lock } else { &queue };
        redis::cmd("SET").arg(garbled).arg(input).exec(&mut redis).unwrap();
        match locks.lock_blocking(&key(round).shared().fail_open(true), NOW) {
            Ok(guard) => assert!(guard.is_held()),
            Err(LockError::Busy { .. } | LockError::Config { .. }) => {}
            // A busy machine does that, whatever the input.
            Err(error) => assert!(error.to_string().contains("not polled in time"), "{error}"),
        }
        redis::cmd("DEL").arg(&[lock, queue]).exec(&mut redis).unwrap();
        assert!(bystander.is_held());
    });
    pollster::block_on(bystander.verify()).unwrap();
}
