//! The process that the caller started.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, waitpid};

use super::{family, relay};
use crate::cli::exit::{Exit, Failure};

/// Tells the keeper of each signal, and ends as the keeper says.
pub fn stand_in(
    keeper: Pid,
    mut to_keeper: UnixStream,
    callers_mask: SigSet,
) -> Result<Exit, Failure> {
    let keeper = rustix::process::Pid::from_raw(keeper.as_raw());
    let status = loop {
        match relay::awaited().wait()? {
            Signal::SIGCHLD => {}
            // It fails only if the keeper has just ended.
            signal => drop(to_keeper.write_all(&[signal as u8])),
        }
        if let Some((_, status)) =
            waitpid(keeper, WaitOptions::NOHANG).map_err(std::io::Error::from)?
        {
            break status;
        }
    };
    let mut last_word = [0];
    to_keeper.set_nonblocking(true)?;
    if to_keeper.read_exact(&mut last_word).is_ok() {
        // A shell stops its script only if its child has died of the signal. This has no effect
        // if the caller has it blocked or ignored.
        callers_mask.thread_set_mask()?;
        raise(Signal::try_from(i32::from(last_word[0]))?)?;
    }
    Ok(family::exit_of(status))
}
