use lock_harness::eventually;

use crate::support::Deployment;

fn total(deployment: &Deployment) -> i64 {
    deployment.number("SELECT sum(balance) FROM accounts")
}

#[test]
fn the_total_is_conserved_across_two_processes() {
    let deployment = Deployment::on_redis("transfer");
    // Neither can finish until both are under way: each has about 100 transfers for this account.
    let gate = deployment.hold("ACCOUNT", "0");
    let processes = deployment.spawn::<2>(&[]);
    gate.await_waiters(150);
    drop(gate);

    processes.into_iter().for_each(|mut process| assert!(process.wait().success()));

    assert_eq!(total(&deployment), 4000);
    assert!(deployment.number("SELECT count(*) FROM ledger") > 200);
    let at_odds_with_the_ledger = "
        SELECT count(*) FROM accounts WHERE balance < 0 OR balance != 1000
            + (SELECT total(amount) FROM ledger WHERE payee = id)
            - (SELECT total(amount) FROM ledger WHERE payer = id)";
    assert_eq!(deployment.number(at_odds_with_the_ledger), 0);
    deployment.expect_no_lock_keys();
}

#[test]
fn processes_that_share_no_lock_change_the_total() {
    eventually("the total changes", || {
        let deployment = Deployment::in_memory("transfer");
        for mut process in deployment.spawn::<2>(&[]) {
            assert!(process.wait().success());
        }
        total(&deployment) != 4000
    });
}
