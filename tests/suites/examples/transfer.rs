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

/// Tokens in memory follow the clock too, so this stands for holders that overlap after a pause.
#[test]
fn processes_that_share_no_lock_are_fenced_off_and_the_total_is_conserved() {
    eventually("a transfer is fenced off", || {
        let deployment = Deployment::in_memory("transfer");
        let fenced_off = deployment.spawn::<2>(&[]).map(|mut process| {
            let mut lines = std::iter::repeat_with(|| process.line());
            let summary = lines.find(|line| line.ends_with("fenced off")).unwrap();
            assert!(process.wait().success());
            !summary.ends_with(" 0 fenced off")
        });
        assert_eq!(total(&deployment), 4000);
        fenced_off.contains(&true)
    });
}
