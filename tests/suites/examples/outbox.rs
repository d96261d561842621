use lock_harness::{Process, eventually};

use crate::support::{Deployment, terminate};

fn start_replica(deployment: &Deployment) -> Process {
    let [replica] = deployment.spawn(&[]);
    while !replica.line().starts_with("Standing by") {}
    replica
}

fn await_messages_from(deployment: &Deployment, leader: &Process) {
    let sql = format!("SELECT count(*) FROM sent WHERE pid = {}", leader.id());
    eventually("it relays", || deployment.number(&sql) >= 3);
}

#[test]
fn a_standby_takes_over_after_sigterm_and_after_sigkill() {
    let deployment = Deployment::on_redis("outbox");
    let mut first = start_replica(&deployment);
    await_messages_from(&deployment, &first);
    let mut second = start_replica(&deployment);
    eventually("it waits", || deployment.redis().call(&["EXISTS", "~bl:queue:RELAY:outbox"]));

    terminate(&mut first);
    let holder: String = deployment.redis().call(&["GET", "RELAY:outbox"]);
    assert!(holder.contains(&format!(" {} ", second.id())), "it was not handed over: {holder}");
    await_messages_from(&deployment, &second);

    let mut third = start_replica(&deployment);
    second.kill();
    await_messages_from(&deployment, &third);
    terminate(&mut third);

    let sent = deployment.rows::<(i64, u32)>("SELECT message, pid FROM sent ORDER BY rowid");
    assert!(sent.iter().map(|(message, _)| *message).eq(1..=sent.len() as i64));
    let mut leaders: Vec<_> = sent.iter().map(|(_, pid)| *pid).collect();
    leaders.dedup();
    assert_eq!(leaders, [first.id(), second.id(), third.id()]);
    deployment.expect_no_lock_keys();
}
