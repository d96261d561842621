//! The process that becomes the command.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;

use crate::cli::exit::{Exit, Failure};

/// The keeper writes the token to `gate` once it has the lock, or closes it to give up.
pub fn start_when_told(
    command: &[OsString],
    gate: PipeReader,
    callers_mask: SigSet,
) -> Result<Exit, Failure> {
    callers_mask.thread_set_mask()?;
    let fence = io::read_to_string(gate)?;
    if fence.is_empty() {
        return Ok(Exit::Failed);
    }
    let error = Command::new(&command[0]).args(&command[1..]).env("LOCK_FENCE", fence).exec();
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let exit = if is_missing { Exit::NotFound } else { Exit::CannotStart };
    Err(Failure::new(exit, format!("cannot run {}: {error}", command[0].display())))
}
