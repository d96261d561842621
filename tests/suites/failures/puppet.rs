//! The tests' end of the `puppet` program.

use std::process::Command;
use std::time::Instant;

use lock_harness::Process;

use crate::PROMPTLY;

pub struct Puppet(pub Process);

impl Puppet {
    pub fn start(url: &str, options: &[&str]) -> Self {
        Self::spawn(Self::command(url).args(options))
    }

    pub fn command(url: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_puppet"));
        command.arg(url);
        command
    }

    pub fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        assert_eq!(process.line(), "ready");
        Self(process)
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str) -> String {
        let began = Instant::now();
        self.0.say(order);
        let answer = self.0.line();
        assert!(began.elapsed() < PROMPTLY, "`{order}` hung, and then gave {answer}");
        answer
    }

    /// `answer` is a word, or the name of an error.
    #[track_caller]
    pub fn expect(&mut self, order: &str, answer: &str) {
        let given = self.ask(order);
        assert!(given.starts_with(answer), "`{order}` gave {given}, not {answer}");
    }
}
