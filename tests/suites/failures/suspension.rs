//! A machine that sleeps past its leases, while the usual monotonic clock stands still.

use std::process::Command;

use lock_runtime::LockGuard;
use lock_tests::*;

use crate::Rig;
use crate::puppet::Puppet;

fn sleeper(rig: &Rig) -> Puppet {
    let shim = rig.server.path("suspension.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/failures/suspension.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&shim).status();
    assert!(built.expect("this test needs a C compiler").success());
    let mut command = Puppet::command(&rig.server.url());
    Puppet::spawn(command.env("LD_PRELOAD", shim).env("SUSPENSION_FLAG", rig.server.path("slept")))
}

/// Meanwhile the lease on `a` runs out, and a rival takes the key.
async fn suspend(rig: &Rig) -> LockGuard {
    std::fs::write(rig.server.path("slept"), "").unwrap();
    rig.server.run(&["DEL", "T:a"]);
    rig.rival.lock(&key("a"), NOW).await.unwrap()
}

#[tokio::test]
async fn a_lease_is_lost_on_waking_and_the_service_works_on() {
    for order in ["lock a --ttl 600000", "lock a --ttl 600000 --fail-open"] {
        let rig = Rig::start().await;
        let mut sleeper = sleeper(&rig);
        sleeper.expect(order, "held");
        let successor = suspend(&rig).await;
        sleeper.expect("status a", "lost");
        sleeper.expect("unlock a", "Lost");
        sleeper.expect("lock a --fail-open --timeout 100", "Busy");
        sleeper.expect("lock b", "held");
        successor.verify().await.unwrap();
    }
}

#[tokio::test]
async fn a_body_goes_no_further_after_waking() {
    let rig = Rig::start().await;
    let mut sleeper = sleeper(&rig);
    sleeper.expect("run a --ttl 600000", "inside");
    let _successor = suspend(&rig).await;
    sleeper.expect("go on", "Lost");
}
