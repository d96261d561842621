//! Passes a signal that was sent to `lockctl` alone on to each of the command's processes.
//!
//! One that both the front and the keeper get was sent to their whole group, as Ctrl-C is. It has
//! reached the same processes as under `flock`, so it is left at that.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::family::{Family, POLL_INTERVAL};
use crate::cli::exit::Exit;

const PASSED_ON: [Signal; 6] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
};

/// How long the second report of a signal may take: many time slices, and too short to notice.
const REPORT_WAIT: Duration = Duration::from_millis(100);

/// The front and the keeper block these and wait for them, which changes no disposition.
pub fn awaited() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect()
}

/// Linux, unlike other systems, keeps a signal that is both blocked and ignored, as HUP is under `nohup`.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}

#[derive(PartialEq)]
enum Event {
    FrontGot(Signal),
    KeeperGot(Signal),
    FrontDied,
}

pub struct Relay {
    to_front: UnixStream,
    events: UnboundedReceiver<Event>,
    passed_on: SigSet,
    has_had_ctrl_c: bool,
}

impl Relay {
    pub fn start(to_front: UnixStream) -> io::Result<Self> {
        let (sender, events) = unbounded_channel();
        let (own, mut reports) = (sender.clone(), to_front.try_clone()?);
        thread::Builder::new().spawn(move || {
            while awaited().wait().is_ok_and(|it| own.send(Event::KeeperGot(it)).is_ok()) {}
        })?;
        thread::Builder::new().spawn(move || {
            let mut number = [0];
            while reports.read_exact(&mut number).is_ok() {
                let signal = Signal::try_from(i32::from(number[0]));
                let _ = signal.map(|signal| sender.send(Event::FrontGot(signal)));
            }
            sender.send(Event::FrontDied)
        })?;
        Ok(Self { to_front, events, passed_on: SigSet::empty(), has_had_ctrl_c: false })
    }

    /// Gives the command's status once the whole family has ended.
    pub async fn until_ended(&mut self, family: &Family) -> Exit {
        loop {
            // No signal says that a daemon has left.
            let patience = if family.has_command_ended() { POLL_INTERVAL } else { Duration::MAX };
            match timeout(patience, self.events.recv()).await.ok().flatten() {
                Some(Event::KeeperGot(Signal::SIGCHLD)) | None => {}
                Some(first) => self.pass_on(first, family).await,
            }
            // The signal that ended the command may not have been reported yet.
            if let Some(exit) = family.exit().filter(|_| self.events.is_empty()) {
                return exit;
            }
        }
    }

    async fn pass_on(&mut self, first: Event, family: &Family) {
        let mut events = vec![first];
        // A command that has not started has no handler that a second signal could upset.
        if family.has_started() {
            sleep(REPORT_WAIT).await;
        }
        events.extend(std::iter::from_fn(|| self.events.try_recv().ok()));
        if events.contains(&Event::FrontDied) {
            family.call_off();
        }
        for signal in PASSED_ON {
            let [front, keeper] =
                [Event::FrontGot(signal), Event::KeeperGot(signal)].map(|it| events.contains(&it));
            if !front && !keeper || is_ignored(signal) {
                continue;
            }
            self.has_had_ctrl_c |= front && keeper && signal == Signal::SIGINT;
            if front != keeper {
                family.signal(signal);
            }
            self.passed_on.add(signal);
        }
    }

    /// Has the front die of Ctrl-C, or of a signal that came for it and ended the command.
    pub fn dismiss_front(mut self, exit: Option<Exit>) {
        let was_fatal = |signal: &Signal| exit == Some(Exit::Signal(*signal as u8));
        let ctrl_c = self.has_had_ctrl_c.then_some(Signal::SIGINT);
        if let Some(signal) = ctrl_c.or(self.passed_on.iter().find(was_fatal)) {
            // It fails only if the front is dead already.
            let _ = self.to_front.write_all(&[signal as u8]);
        }
    }
}
