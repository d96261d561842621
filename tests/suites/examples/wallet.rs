use lock_harness::{Postgres, Process, eventually};
use serde_json::json;

use crate::support::{Deployment, Service, at_once, terminate};

struct Wallet {
    deployment: Deployment,
    postgres: Postgres,
}

impl Wallet {
    fn on(deployment: Deployment) -> Self {
        Self { deployment, postgres: Postgres::start() }
    }

    fn serve<const N: usize>(&self, risk_delay: &str) -> [Service; N] {
        self.deployment.serve(&[("DATABASE_URL", &self.postgres.url()), ("RISK_DELAY", risk_delay)])
    }

    /// Stops the commit of the transfer `slow` until the result is told `COMMIT;`.
    fn stall_commit(&self) -> Process {
        self.postgres.run(
            "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON transfers INITIALLY DEFERRED
               FOR EACH ROW WHEN (NEW.id = 'slow') EXECUTE FUNCTION stall()",
        );
        let mut psql = std::process::Command::new(Postgres::program("psql"));
        let mut session = Process::spawn(psql.args(["-XqAt", &self.postgres.url()]));
        session.say("BEGIN; SELECT pg_advisory_xact_lock(1);");
        session.line();
        session
    }

    fn await_one(&self, rows: &str) {
        eventually(rows, || self.postgres.run(&format!("SELECT count(*) > 0 FROM {rows}")) == "t");
    }
}

fn order<'a>(id: &'a str, from: &'a str, to: &'a str, amount: &'a str) -> [(&'a str, &'a str); 4] {
    [("id", id), ("from", from), ("to", to), ("amount", amount)]
}

#[test]
fn two_processes_keep_to_the_daily_limit_and_lose_no_deposit() {
    let wallet = Wallet::on(Deployment::on_redis("wallet"));
    let mut servers = wallet.serve::<2>("50ms");
    let statuses = at_once(20, |n| {
        let server = &servers[n % 2];
        assert_eq!(server.post("/accounts/1/deposits", &[("amount", "5")]).status, 200);
        server.post("/transfers", &order(&n.to_string(), "1", "2", "100")).status
    });
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(200), count(403)), (5, 15), "{statuses:?}");

    for (request, status) in [
        (order("a", "3", "4", "10"), 200),
        (order("a", "3", "4", "10"), 200),
        (order("a", "3", "4", "11"), 422),
        (order("b", "3", "3", "10"), 400),
        (order("b", "3", "4", "-1"), 400),
        (order("b\0", "3", "4", "10"), 400),
        (order("b", "3", "9", "10"), 404),
        (order("b", "3", "4", "9223372036854775807"), 402),
    ] {
        assert_eq!(servers[0].post("/transfers", &request).status, status, "{request:?}");
    }
    assert_eq!(servers[1].json("/accounts"), json!({"1": 600, "2": 1500, "3": 990, "4": 1010}));
    servers.iter_mut().for_each(|server| terminate(&mut server.process));
    wallet.deployment.expect_no_lock_keys();
}

#[test]
fn a_process_that_is_frozen_during_commit_says_that_it_paid() {
    let wallet = Wallet::on(Deployment::on_redis("wallet"));
    let [mut frozen, other] = wallet.serve("0s");
    let mut stall = wallet.stall_commit();
    let answer = frozen.post_later("/transfers", &order("slow", "1", "2", "300"));
    wallet.await_one("pg_stat_activity WHERE query = 'COMMIT' AND wait_event = 'advisory'");
    frozen.process.freeze();
    stall.say("COMMIT;");

    // It gets the lock once the frozen lease has run out, and sees that transfer.
    assert_eq!(other.post("/transfers", &order("next", "1", "2", "300")).status, 403);
    frozen.process.thaw();
    assert_eq!(answer.join().unwrap().status, 200);
    assert_eq!(other.json("/accounts")["1"], 700);
}

#[test]
fn a_holder_whose_lock_redis_lost_cannot_use_its_stale_approval() {
    let wallet = Wallet::on(Deployment::on_redis("wallet"));
    let ([mut stale], [other]) = (wallet.serve("3s"), wallet.serve("0s"));
    let answer = stale.post_later("/transfers", &order("stale", "1", "2", "300"));
    wallet.await_one("business_lock.fences");
    stale.process.freeze();
    wallet.deployment.redis().run(&["FLUSHALL"]);

    assert_eq!(other.post("/transfers", &order("next", "1", "3", "300")).status, 200);
    stale.process.thaw();
    assert_eq!(answer.join().unwrap().status, 409);
    assert_eq!(other.json("/accounts"), json!({"1": 700, "2": 1000, "3": 1300, "4": 1000}));
}

#[test]
fn it_needs_no_redis_and_its_tokens_rise_across_a_restart() {
    let wallet = Wallet::on(Deployment::in_memory("wallet"));
    for id in ["before", "after"] {
        let [server] = wallet.serve("0s");
        assert_eq!(server.post("/transfers", &order(id, "1", "2", "10")).status, 200);
    }
}
