use lock_harness::eventually;
use nix::sys::signal::Signal;

use crate::support::Deployment;

fn counts(deployment: &Deployment) -> (i64, i64) {
    deployment.rows("SELECT reposts, comments FROM posts")[0]
}

#[test]
fn counts_stay_exact_across_two_processes() {
    let deployment = Deployment::on_redis("reposts");
    let gate = deployment.hold("POST", "1");
    let processes = deployment.spawn::<2>(&[]);
    gate.await_waiters(16);
    drop(gate);

    processes.into_iter().for_each(|mut process| assert!(process.wait().success()));

    assert_eq!(counts(&deployment), (400, 400));
    deployment.expect_no_lock_keys();
}

#[test]
fn processes_that_share_no_lock_lose_updates() {
    eventually("an update is lost", || {
        let deployment = Deployment::in_memory("reposts");
        for mut process in deployment.spawn::<2>(&[]) {
            assert!(process.wait().success());
        }
        counts(&deployment) != (400, 400)
    });
}

#[test]
fn ctrl_c_takes_waiting_threads_out_of_the_queue() {
    let deployment = Deployment::on_redis("reposts");
    let gate = deployment.hold("POST", "1");
    let [mut process] = deployment.spawn(&[]);
    gate.await_waiters(8);

    process.signal(Signal::SIGINT);

    assert_eq!(process.wait().code(), Some(1));
    drop(gate);
    assert_eq!(counts(&deployment), (0, 0));
    deployment.expect_no_lock_keys();
}
