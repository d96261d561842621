//! The command, in a process group of its own so that a signal reaches its children too.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::signals::Signals;
use super::terminal::Terminal;
use crate::cli::exit::{Exit, Failure};

/// No signal says that a group has emptied, or that `lockctl` has come to the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const KILL_WAIT: Duration = Duration::from_secs(5);

pub struct ProcessGroup {
    /// The command's process id, and so its group's.
    leader: Pid,
    changes: Signals,
    terminal: Option<Terminal>,
    wants_terminal: bool,
    exit: Option<Exit>,
}

impl ProcessGroup {
    pub fn start(command: &[OsString], fence: i64) -> Result<Self, Failure> {
        let mut changes = Signals::default();
        changes.catch(&[Signal::SIGCHLD])?;
        // An orphan that has ended stays in its group until it is reaped, which a container's
        // first process may never do. So `lockctl` adopts them.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
        let spawned = Command::new(&command[0])
            .args(&command[1..])
            .env("LOCK_FENCE", fence.to_string())
            .process_group(0)
            .spawn();
        let child = spawned.map_err(|error| {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let exit = if missing { Exit::NotFound } else { Exit::CannotStart };
            Failure::new(exit, format!("cannot run {}: {error}", command[0].display()))
        })?;
        Ok(Self {
            leader: Pid::from_raw(child.id().cast_signed()),
            changes,
            terminal: Terminal::open(),
            // In a pipeline a pager may need it, so there the command gets it only by using it.
            wants_terminal: io::stdin().is_terminal() && io::stdout().is_terminal(),
            exit: None,
        })
    }

    /// Waits until the whole group has ended, and gives the command's own status. It is cancel-safe.
    pub async fn wait(&mut self) -> Result<Exit, Failure> {
        loop {
            self.read_changes()?;
            match self.exit {
                // A process of another user's, as under `sudo`, gives another error.
                Some(exit) if killpg(self.leader, None) == Err(Errno::ESRCH) => return Ok(exit),
                _ => self.await_change().await,
            }
        }
    }

    fn read_changes(&mut self) -> Result<(), Failure> {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(pid, status)) if pid == self.leader => {
                    self.exit = Some(Exit::Command(status as u8))
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.leader => {
                    self.exit = Some(Exit::Signal(signal as u8))
                }
                // Ctrl-Z would leave the lock held for a command that does nothing.
                Ok(WaitStatus::Stopped(_, Signal::SIGTSTP)) => self.signal(Signal::SIGCONT),
                Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => {
                    self.wants_terminal = true
                }
                Ok(WaitStatus::StillAlive) => return Ok(()),
                Ok(_) => {}
                Err(_) if self.exit.is_some() => return Ok(()),
                Err(error) => {
                    let message = format!("cannot read the command's status: {error}");
                    return Err(Failure::new(Exit::Failed, message));
                }
            }
        }
    }

    async fn await_change(&mut self) {
        if self.wants_terminal && self.terminal.as_mut().is_some_and(|tty| tty.lend(self.leader)) {
            self.wants_terminal = false;
            self.signal(Signal::SIGCONT);
        }
        tokio::select! {
            _ = self.changes.next() => {}
            () = tokio::time::sleep(POLL_INTERVAL), if self.wants_terminal || self.exit.is_some() => {}
        }
    }

    pub fn pass_on(&self, signal: Signal) {
        self.signal(signal);
        // A suspended process acts on a signal only once it runs again.
        self.signal(Signal::SIGCONT);
    }

    /// Ends the whole group: with TERM, and with KILL if any of it is left after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> Result<(), Failure> {
        self.pass_on(Signal::SIGTERM);
        if let Ok(Ok(_)) = tokio::time::timeout(grace, self.wait()).await {
            return Ok(());
        }
        self.signal(Signal::SIGKILL);
        // What even KILL does not end, or is not ours to kill, must not keep `lockctl` for ever.
        tokio::time::timeout(KILL_WAIT, self.wait()).await.map_or(Ok(()), |it| it.map(drop))
    }

    fn signal(&self, signal: Signal) {
        // The group may have just ended, and `wait` reports that.
        let _ = killpg(self.leader, signal);
    }
}
