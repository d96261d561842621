//! `lockctl run`. It is three processes, all in the caller's process group.
//!
//! | Process | Job |
//! |---|---|
//! | the front | is what the caller started: it is suspended and killed as `flock` would be |
//! | the keeper, its child | holds the lock, and blocks every signal so that it outlasts the command |
//! | the command, the keeper's child | is forked before the wait, and starts when it gets the token |
//!
//! So the terminal needs no handling, and the command has the caller's signal mask and
//! dispositions, which also decide whether a signal ends the wait.

mod command;
#[cfg_attr(not(target_os = "linux"), path = "descendants_by_pipe.rs")]
mod descendants;
mod family;
mod front;
mod keeper;
mod relay;

use std::io;
use std::os::unix::net::UnixStream;

use fork::{Fork, fork};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use super::arguments::{Options, RunArguments};
use super::exit::{Exit, Failure};
use super::runtime::block_on;
use descendants::Descendants;
use family::Family;

/// It forks, so no thread may have been started yet. It returns in each of the processes.
pub fn run(options: &Options, run: RunArguments) -> Result<Exit, Failure> {
    keep_statuses()?;
    let callers_mask = relay::awaited().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let (to_keeper, to_front) = UnixStream::pair()?;
    if let Fork::Parent(keeper) = fork()? {
        drop(to_front);
        return front::stand_in(Pid::from_raw(keeper), to_keeper, callers_mask);
    }
    drop(to_keeper);

    let (descendants, (gate, opener)) = (Descendants::adopt()?, io::pipe()?);
    let Fork::Parent(command) = fork()? else {
        drop((to_front, opener));
        return command::start_when_told(&run.command, gate, callers_mask);
    };
    drop(gate);

    // Its threads inherit this.
    SigSet::all().thread_block()?;
    let family = Family::new(Pid::from_raw(command), opener, descendants);
    block_on(keeper::keep(options, &run, family, to_front, callers_mask))
}

/// The children of a process that ignores CHLD leave no status. Any handler undoes that.
fn keep_statuses() -> Result<(), Failure> {
    block_on(async { Ok(signal(SignalKind::child()).map(drop)?) })
}
