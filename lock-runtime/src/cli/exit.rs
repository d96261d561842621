//! How `lockctl` ends.

use std::process::ExitCode;

use crate::LockError;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(unix), allow(dead_code, reason = "`run` is for Unix"))]
pub enum Exit {
    Done,
    /// Nothing went wrong with `lockctl`, but the answer is no.
    Negative,
    Busy,
    Lost,
    Failed,
    CannotStart,
    NotFound,
    Command(u8),
    Signal(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Negative => 1,
            Exit::Busy => 75,
            Exit::Lost => 76,
            Exit::Failed => 125,
            Exit::CannotStart => 126,
            Exit::NotFound => 127,
            Exit::Command(status) => status,
            Exit::Signal(number) => 128 + number,
        })
    }
}

pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: message.to_string() }
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let exit = match error {
            LockError::Busy { .. } => Exit::Busy,
            LockError::Lost { .. } => Exit::Lost,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(Exit::Failed, error)
    }
}

#[cfg(unix)]
impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        Self::new(Exit::Failed, error)
    }
}
