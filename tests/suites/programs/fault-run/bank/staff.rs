//! The teller processes of one run, and what they have reported.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::{Process, eventually};

use super::Plan;
use super::teller::Point;
use crate::name;

pub struct Staff {
    tellers: Vec<Process>,
    tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    /// The ids of the transfers that were acknowledged.
    pub paid: Vec<i64>,
    pub failures: BTreeMap<String, usize>,
}

impl Tally {
    fn record(&mut self, line: &str) {
        match line.split_once(' ') {
            Some(("paid", id)) => self.paid.push(id.parse().unwrap()),
            Some(("failed", reason)) => *self.failures.entry(reason.into()).or_default() += 1,
            _ => panic!("a teller said {line:?}"),
        }
    }

    fn record_until(&mut self, last: &str, teller: &Process) {
        let lines = std::iter::repeat_with(|| teller.line());
        lines.take_while(|line| line != last).for_each(|line| self.record(&line));
    }
}

impl Staff {
    pub fn hire(plan: &Plan, redis_url: &str, postgres_url: &str, rng: &mut Rng) -> Self {
        let hire = |_| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["teller", &rng.u64(..).to_string(), redis_url, postgres_url]);
            Process::spawn(command.args(plan.without_fence.then_some("--without-fence")))
        };
        Self { tellers: (0..plan.tellers).map(hire).collect(), tally: Tally::default() }
    }

    /// Up to date.
    pub fn tally(&mut self) -> &Tally {
        for line in self.tellers.iter().flat_map(Process::lines_so_far) {
            self.tally.record(&line);
        }
        &self.tally
    }

    pub fn await_payment(&mut self) {
        let before = self.tally().paid.len();
        eventually("a transfer is made", || self.tally().paid.len() > before);
    }

    /// `pick` is any number, and decides which teller.
    pub fn freeze(&mut self, pick: usize, point: Point, length: Duration) {
        let index = pick % self.tellers.len();
        let teller = &mut self.tellers[index];
        teller.say(&name(&point));
        self.tally.record_until("stopped", teller);
        teller.freeze();
        sleep(length);
        teller.thaw();
        teller.say("go on");
    }

    pub fn dismiss(mut self) -> Tally {
        self.tellers.iter_mut().for_each(|teller| teller.say(""));
        for teller in &mut self.tellers {
            self.tally.record_until("done", teller);
            assert!(teller.wait().success(), "a teller failed");
        }
        self.tally
    }
}
