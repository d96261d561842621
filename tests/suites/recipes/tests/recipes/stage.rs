//! Two replicas on a Redis of their own.

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use lock_harness::{Flow, PATIENCE, Process, Proxy, Server};
use lock_recipes::{Journal, Version};
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

/// The replica that meets the fault.
pub const FIRST: &str = "first";
pub const SECOND: &str = "second";

pub struct Stage {
    pub first: Replica,
    pub second: Replica,
    pub world: World,
    pub redis: Server,
    _proxy: Proxy,
}

impl Stage {
    pub fn new(version: Version) -> Self {
        // Many starts at one moment would slow the running cells enough to be a second fault.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        let (redis, world) = (Server::start(), World(NamedTempFile::new().unwrap()));
        // An answer that came within one poll would hide an await.
        let proxy = Proxy::to(redis.port());
        proxy.set(Flow::Delayed(Duration::from_millis(3)));
        let version = format!("{version:?}");
        let [first, second] = [(FIRST, proxy.url()), (SECOND, redis.url())].map(|(name, url)| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_replica"));
            let process =
                Process::spawn(command.args([name, &url]).arg(world.0.path()).arg(&version));
            assert_eq!(process.line(), "ready");
            Replica { process }
        });
        Self { first, second, world, redis, _proxy: proxy }
    }
}

pub struct World(NamedTempFile);

impl World {
    pub fn journal(&self) -> Journal {
        Journal::open(self.0.path())
    }

    /// Whether the journal comes to meet `condition` within `span`.
    pub fn shows(&self, span: Duration, condition: impl Fn(&Journal) -> bool) -> bool {
        within(span, || condition(&self.journal()))
    }
}

pub fn within(span: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > span {
            return false;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    true
}

pub struct Replica {
    pub process: Process,
}

impl Replica {
    pub fn start(&mut self, call: &str) {
        self.process.say(&format!("call {call}"));
    }

    /// Starts a call, and waits until it is held at `stop`. If it never is, gives those it passed.
    pub fn run_to(&mut self, stop: &str, call: &str) -> Result<(), Vec<String>> {
        self.process.say(&format!("watch {stop}"));
        self.start(call);
        let mut passed = Vec::new();
        loop {
            let line = self.process.line();
            match line.strip_prefix("at ") {
                Some(stop) => passed.push(stop.to_owned()),
                None if line == "stopped" => return Ok(()),
                None => return Err(passed),
            }
        }
    }

    /// Lets it go on from its stop. A signal, unlike a line, is safe if it has ended.
    pub fn go(&mut self) {
        self.process.signal(Signal::SIGUSR1);
    }

    pub fn await_line(&self, prefix: &str) -> String {
        loop {
            if let Some(rest) = self.process.line().strip_prefix(prefix) {
                return rest.trim().to_owned();
            }
        }
    }

    /// `Ok` and a value, or an error's `Debug` text.
    pub fn answer(&self) -> String {
        self.await_line("done")
    }

    pub fn call(&mut self, call: &str) -> String {
        self.start(call);
        self.answer()
    }

    /// Retries as a client would, for up to `span`, and gives the last answer.
    pub fn retry_for(&mut self, span: Duration, call: &str) -> String {
        let mut answer = String::new();
        within(span, || {
            answer = self.call(call);
            !["Busy", "Unavailable", "Fenced"].iter().any(|error| answer.starts_with(error))
        });
        answer
    }

    pub fn retry(&mut self, call: &str) -> String {
        self.retry_for(PATIENCE, call)
    }

    /// The value of a call that must succeed in the end.
    pub fn value(&mut self, call: &str) -> Result<String> {
        let answer = self.retry(call);
        let Some(value) = answer.strip_prefix("Ok") else { bail!("{call} gave {answer}") };
        Ok(value.trim().to_owned())
    }

    /// After this, all that it will ever do is in the journal.
    pub fn terminate(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGTERM);
        let status = self.process.wait();
        ensure!(status.success(), "the replica ended with {status}");
        Ok(())
    }
}
