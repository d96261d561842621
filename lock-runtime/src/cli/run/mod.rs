//! `lockctl run`.

mod process_group;
mod signals;
mod terminal;

use std::time::Duration;

use nix::sys::signal::Signal;

use super::arguments::RunArguments;
use super::exit::{Exit, Failure};
use super::output;
use super::target::Target;
use crate::{Lease, MutexElement};
use process_group::ProcessGroup;
use signals::Signals;

/// While the command runs, these go to it. Before that, they end the wait for the lock.
const PASSED_ON: [Signal; 5] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// These would suspend `lockctl`, whose lease would then run out under the command.
const SUSPENDING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

impl RunArguments {
    fn mutex(&self, target: &Target) -> MutexElement {
        // Anyone who is refused sees the description, and arguments may hold secrets.
        let program = || format!("lockctl run {}", self.command[0].display());
        let mutex = target
            .mutex(self.lock.clone())
            .desc(self.desc.clone().unwrap_or_else(program))
            .ttl(self.ttl)
            .min_hold(self.min_hold.unwrap_or_default())
            .max_hold(self.max_hold.unwrap_or(Duration::MAX));
        match self.permits {
            Some(permits) => mutex.permits(permits),
            None if self.shared => mutex.shared(),
            None => mutex,
        }
    }
}

pub async fn run(target: &Target, run: RunArguments) -> Result<Exit, Failure> {
    let (mutex, mut signals) = (run.mutex(target), Signals::default());
    signals.catch(&PASSED_ON)?;
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Ok(Exit::Signal(signal as u8)),
        guard = target.service.lock(&mutex, run.timeout) => guard?,
    };
    let outcome = supervise(&run, &guard, signals).await;
    match (outcome, guard.unlock().await) {
        (Ok(Exit::Lost), Err(loss)) => {
            Err(Failure::new(Exit::Lost, format!("{loss}; the command was stopped")))
        }
        // A command that ran to its end keeps its status, as an annotated function does.
        (outcome, unlocked) => {
            unlocked.unwrap_or_else(output::note);
            outcome
        }
    }
}

/// Returns once the command and the rest of its process group have ended.
async fn supervise(
    run: &RunArguments,
    lease: &Lease,
    mut signals: Signals,
) -> Result<Exit, Failure> {
    // A signal stays caught after its listener has gone.
    Signals::default().catch(&SUSPENDING)?;
    let mut job = ProcessGroup::start(&run.command, lease.fence())?;
    // Only now, so that under `nohup` the command inherits that HUP is ignored.
    signals.catch(&[Signal::SIGHUP])?;
    loop {
        tokio::select! {
            biased;
            exit = job.wait() => return exit,
            () = lease.lost() => break,
            signal = signals.next() => job.pass_on(signal),
        }
    }
    job.stop(run.kill_after).await?;
    Ok(Exit::Lost)
}
