//! The process that holds the lock.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use tokio::time::sleep;

use super::family::Family;
use super::relay::Relay;
use crate::MutexElement;
use crate::cli::arguments::{Options, RunArguments};
use crate::cli::exit::{Exit, Failure};
use crate::cli::output;
use crate::cli::target::{Effect, Target};

pub async fn keep(
    options: &Options,
    run: &RunArguments,
    family: Family,
    to_front: UnixStream,
    callers_mask: SigSet,
) -> Result<Exit, Failure> {
    // Otherwise `killall lockctl` would pass for a signal to the whole group.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(c"lock-keeper")?;
    let mut relay = Relay::start(to_front)?;
    let exit = hold(options, run, &family, &mut relay, callers_mask).await;
    family.call_off();
    relay.dismiss_front(exit.as_ref().ok().copied());
    exit
}

async fn hold(
    options: &Options,
    run: &RunArguments,
    family: &Family,
    relay: &mut Relay,
    callers_mask: SigSet,
) -> Result<Exit, Failure> {
    let target = Target::new(options, Effect::Holds)?;
    let (mutex, mut ended) = (run.mutex(&target), std::pin::pin!(relay.until_ended(family)));

    // Ctrl-Z suspends a waiter, but a holder must go on renewing.
    let suspendable = Suspendable::start(callers_mask)?;
    let waited = tokio::select! {
        biased;
        exit = &mut ended => Err(Ok(exit)),
        guard = target.service.lock(&mutex, run.timeout) => guard.map_err(|error| Err(error.into())),
    };
    suspendable.end();
    let guard = match waited {
        Ok(guard) => guard,
        Err(ending) => {
            // It leaves the queue, and gives back a grant that was on its way.
            target.service.shutdown().await;
            return ending;
        }
    };

    family.start(guard.fence());
    // Not the lock's own `max_hold`, which would free the key while the command is being stopped.
    let finished = tokio::select! {
        biased;
        exit = &mut ended => Some(exit),
        () = guard.lost() => None,
        () = sleep(run.max_hold.unwrap_or(Duration::MAX)) => None,
    };
    if finished.is_none() {
        tokio::select! {
            _ = &mut ended => {}
            () = family.stop(run.kill_after) => {}
        }
    }
    match (finished, guard.unlock().await) {
        (None, Err(loss)) => {
            Err(Failure::new(Exit::Lost, format!("{loss}; the command was stopped")))
        }
        (None, Ok(())) => {
            Err(Failure::new(Exit::Lost, "--max-hold ran out; the command was stopped"))
        }
        // A command that ran to its end keeps its status, as an annotated function does.
        (Some(exit), unlocked) => {
            unlocked.unwrap_or_else(output::note);
            Ok(exit)
        }
    }
}

/// A thread that lets TSTP in. Any that the service may start threads from would hand that on.
struct Suspendable(mpsc::Sender<()>, JoinHandle<()>);

impl Suspendable {
    fn start(callers_mask: SigSet) -> io::Result<Self> {
        let (end, ended) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let ctrl_z = Signal::SIGTSTP;
            if !callers_mask.contains(ctrl_z) && SigSet::from(ctrl_z).thread_unblock().is_ok() {
                let _ = ended.recv();
            }
        })?;
        Ok(Self(end, thread))
    }

    fn end(self) {
        drop(self.0);
        let _ = self.1.join();
    }
}

impl RunArguments {
    fn mutex(&self, target: &Target) -> MutexElement {
        // Anyone who is refused sees the description, and arguments may hold secrets.
        let program = || format!("lockctl run {}", self.command[0].display());
        let mutex = target
            .mutex(self.lock.clone())
            .desc(self.desc.clone().unwrap_or_else(program))
            .ttl(self.ttl)
            .min_hold(self.min_hold.unwrap_or_default());
        match self.permits {
            Some(permits) => mutex.permits(permits),
            None if self.shared => mutex.shared(),
            None => mutex,
        }
    }
}
