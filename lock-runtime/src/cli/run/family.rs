//! The command and all that it has started, as the keeper sees them.

use std::cell::{Cell, RefCell};
use std::io::{PipeWriter, Write};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, WaitStatus, wait};
use tokio::time::{Instant, sleep};

use super::descendants::Descendants;
use crate::cli::exit::Exit;

/// Each look reads the list of all processes, and ten a second delay a release by little.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What even KILL does not end, or is not ours to kill, must not keep `lockctl` for ever.
const KILL_WAIT: Duration = Duration::from_secs(5);

pub struct Family {
    command: Pid,
    /// Until the command is started or called off.
    opener: RefCell<Option<PipeWriter>>,
    command_exit: Cell<Option<Exit>>,
    descendants: Descendants,
}

impl Family {
    pub fn new(command: Pid, opener: PipeWriter, descendants: Descendants) -> Self {
        let descendants = descendants.in_keeper();
        Self { command, opener: Some(opener).into(), command_exit: None.into(), descendants }
    }

    pub fn start(&self, fence: i64) {
        if let Some(mut opener) = self.opener.take() {
            // It fails only if the command has died, which `exit` reports.
            let _ = opener.write_all(fence.to_string().as_bytes());
        }
    }

    /// Ends a command that has not started, and leaves any other alone.
    pub fn call_off(&self) {
        if self.opener.take().is_some() && !self.has_command_ended() {
            self.signal(Signal::SIGKILL);
            // A container's first process may never reap it.
            let _ = nix::sys::wait::waitpid(self.command, None);
            self.command_exit.set(Some(Exit::Failed));
        }
    }

    pub fn has_started(&self) -> bool {
        self.opener.borrow().is_none()
    }

    pub fn has_command_ended(&self) -> bool {
        self.command_exit.get().is_some()
    }

    /// The command's own status, if the whole family has ended.
    pub fn exit(&self) -> Option<Exit> {
        let has_children = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_nonzero().get() == self.command.as_raw() => {
                    self.command_exit.set(self.command_exit.get().or(Some(exit_of(status))))
                }
                Ok(Some(_orphan)) => {}
                outcome => break outcome.is_ok(),
            }
        };
        self.command_exit.get().filter(|_| self.descendants.have_ended(has_children))
    }

    pub fn signal(&self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        let command = Some(self.command).filter(|_| !self.has_command_ended());
        let others = self.descendants.list().into_iter().filter(|pid| Some(*pid) != command);
        for pid in command.into_iter().chain(others) {
            // It may have just ended.
            let _ = kill(pid, signal);
        }
    }

    /// Sends TERM, and KILL after `grace`. It returns when there is nothing more to try.
    pub async fn stop(&self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        // A suspended process acts on a signal only once it runs again.
        self.signal(Signal::SIGCONT);
        sleep(grace).await;
        let began = Instant::now();
        // Again and again, since a process may fork between the look and the signal.
        while began.elapsed() < KILL_WAIT {
            self.signal(Signal::SIGKILL);
            sleep(POLL_INTERVAL).await;
        }
    }
}

pub fn exit_of(status: WaitStatus) -> Exit {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => Exit::Command(code as u8),
        (_, signal) => signal.map_or(Exit::Failed, |number| Exit::Signal(number as u8)),
    }
}
