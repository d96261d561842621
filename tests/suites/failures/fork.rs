//! A forked child has its parent's service and guards, but not the thread behind them.

use lock_tests::*;

use crate::Rig;
use crate::puppet::Puppet;

/// The child of a process that holds `a` and `b`.
fn child(rig: &Rig) -> Puppet {
    let mut puppet = Puppet::start(&rig.server.url(), &[]);
    puppet.expect("lock a --ttl 1500", "held");
    puppet.expect("lock b --ttl 1500", "held");
    puppet.expect("fork", "done");
    puppet
}

async fn assert_the_parent_is_unharmed(rig: &Rig, mut puppet: Puppet) {
    puppet.expect("exit", "child exited");
    assert_error!(rig.rival.lock(&key("a"), ms(2000)).await, Busy);
    for order in ["verify a", "verify b", "unlock a", "annotated a"] {
        puppet.expect(order, "done");
    }
}

#[tokio::test]
async fn a_call_in_the_child_is_told_why_it_cannot_work() {
    let rig = Rig::start().await;
    let mut child = child(&rig);
    for order in ["lock c", "lock a --timeout 60000", "lock c --fail-open", "annotated c", "ping"] {
        let answer = child.ask(order);
        assert!(answer.starts_with("Config") && answer.contains("fork"), "`{order}` gave {answer}");
    }
    child.expect("shut-down", "done");
    assert_the_parent_is_unharmed(&rig, child).await;
}

#[tokio::test]
async fn a_guard_in_the_child_holds_nothing_and_releases_nothing() {
    let rig = Rig::start().await;
    let mut child = child(&rig);
    child.expect("drop a", "done");
    child.expect("status b", "lost");
    assert_ne!(child.ask("verify b"), "done");
    child.ask("unlock b");
    assert_the_parent_is_unharmed(&rig, child).await;
}

#[tokio::test]
async fn the_child_can_install_a_service_of_its_own() {
    let rig = Rig::start().await;
    let mut child = child(&rig);
    child.expect("install", "done");
    child.expect("annotated c", "done");
    child.expect("annotated a", "Busy");
    child.expect("install", "Config");
    assert_the_parent_is_unharmed(&rig, child).await;
}
