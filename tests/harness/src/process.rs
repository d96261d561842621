use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, mpsc};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{PATIENCE, eventually};

/// A child process that talks in lines, and is killed when this drops.
pub struct Process {
    child: Child,
    lines: Mutex<mpsc::Receiver<String>>,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines: Mutex::new(lines) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line that it prints.
    #[track_caller]
    pub fn line(&self) -> String {
        self.lines
            .lock()
            .unwrap()
            .recv_timeout(PATIENCE)
            .expect("the process printed no further line")
    }

    /// The lines that it has printed and that have not been read.
    pub fn lines_so_far(&self) -> Vec<String> {
        self.lines.lock().unwrap().try_iter().collect()
    }

    #[track_caller]
    pub fn say(&mut self, line: &str) {
        if let Err(error) = writeln!(self.child.stdin.as_mut().unwrap(), "{line}") {
            panic!("the process cannot be told {line:?} ({error}): {}", self.wait());
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.is_running() {
            kill(Pid::from_raw(self.id().try_into().unwrap()), signal).unwrap();
        }
    }

    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || !self.is_running());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
