//! The bank's tables, and what must be true of them.

use std::collections::HashSet;

use lock_harness::Postgres;
use lock_runtime::postgres::SCHEMA;

pub const ACCOUNTS: i32 = 12;
const OPENING_BALANCE: i32 = 1_000_000;

pub struct Books {
    postgres: Postgres,
}

impl Books {
    pub fn open() -> Self {
        let postgres = Postgres::start();
        postgres.run(SCHEMA);
        postgres.run(&format!(
            "CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL);
             CREATE TABLE transfers (id bigint PRIMARY KEY, payer integer, payee integer, amount integer);
             INSERT INTO accounts SELECT generate_series(0, {ACCOUNTS} - 1), {OPENING_BALANCE}"
        ));
        Self { postgres }
    }

    pub fn url(&self) -> String {
        self.postgres.url()
    }

    /// How far the total is from what it was at first.
    pub fn drift(&self) -> usize {
        let sql = format!("SELECT abs(sum(balance - {OPENING_BALANCE})) FROM accounts");
        self.postgres.run(&sql).parse().unwrap()
    }

    /// What must be zero, and what it is.
    pub fn audit(&self, acknowledged: &[i64]) -> [(&'static str, usize); 2] {
        let recorded = self.postgres.run("SELECT id FROM transfers");
        let recorded: HashSet<i64> = recorded.lines().map(|id| id.parse().unwrap()).collect();
        let unrecorded = acknowledged.iter().filter(|id| !recorded.contains(id)).count();
        let wrong = self.postgres.run(&format!(
            "SELECT count(*) FROM accounts WHERE balance != {OPENING_BALANCE}
               + (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payee = accounts.id)
               - (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payer = accounts.id)"
        ));
        [
            ("acknowledged transfers with no record", unrecorded),
            ("balances that have lost a transfer", wrong.parse().unwrap()),
        ]
    }
}
