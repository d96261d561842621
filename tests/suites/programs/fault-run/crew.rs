//! The worker processes of one run, and their ways to Redis.

use std::process::Command;

use fastrand::Rng;
use lock_harness::{Process, Proxy};
use tempfile::NamedTempFile;

use crate::deployment::Deployment;
use crate::history::{History, JournalReader, WORKERS};
use crate::worker::Workload;

pub struct Crew {
    pub members: Vec<Member>,
    pub history: History,
}

pub struct Member {
    /// Its own proxy to each server and sentinel, in the order of [`Deployment::ports`].
    pub proxies: Vec<Proxy>,
    pub life: Life,
    recipe: Recipe,
}

/// One process, until it is killed.
pub struct Life {
    pub process: Process,
    journal: JournalReader,
    _file: NamedTempFile,
}

struct Recipe {
    index: usize,
    seeds: Rng,
    url: String,
    replica_acks: u32,
    ledger_url: String,
    workload: Workload,
}

impl Recipe {
    fn spawn(&mut self) -> Life {
        let file = NamedTempFile::new().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("worker").arg(self.index.to_string()).arg(self.seeds.u64(..).to_string());
        command.arg(&self.url).arg(self.replica_acks.to_string()).arg(&self.ledger_url);
        command.arg(file.path()).args(self.workload.arguments());
        let journal = JournalReader::open(file.path());
        Life { process: Process::spawn(&mut command), journal, _file: file }
    }
}

impl Crew {
    pub fn start(
        deployment: &Deployment,
        replica_acks: u32,
        ledger_url: &str,
        workload: Workload,
        rng: &mut Rng,
    ) -> Self {
        let member = |index| {
            let proxies = Proxy::to_all(&deployment.ports());
            let mut recipe = Recipe {
                index,
                seeds: rng.fork(),
                url: deployment.url_through(&proxies),
                replica_acks,
                ledger_url: ledger_url.to_owned(),
                workload,
            };
            Member { proxies, life: recipe.spawn(), recipe }
        };
        Self { members: (0..WORKERS).map(member).collect(), history: History::default() }
    }

    /// Kills a worker, and starts another in its place.
    pub fn replace(&mut self, index: usize) {
        let Member { life, recipe, .. } = &mut self.members[index];
        assert!(life.process.is_running(), "worker {index} died: {}", life.process.wait());
        life.process.kill();
        life.journal.read_into(&mut self.history);
        *life = recipe.spawn();
    }

    /// Brings the history up to date.
    pub fn catch_up(&mut self) {
        for member in &mut self.members {
            member.life.journal.read_into(&mut self.history);
        }
    }

    pub fn tell_all(&mut self, order: &str) {
        self.members.iter_mut().for_each(|member| member.life.process.say(order));
    }

    /// Lets the calls under way end, and leaves the services running.
    pub fn rest(&mut self) {
        self.tell_all("rest");
        self.members.iter().for_each(|member| drop(member.life.process.line()));
        self.catch_up();
    }

    pub fn dismiss(mut self) -> History {
        for Member { life, .. } in &mut self.members {
            life.process.say("shut down");
            assert!(life.process.wait().success(), "a worker failed to shut down");
        }
        self.history
    }
}
